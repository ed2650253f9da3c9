//! A process's last lines, failed calls and limits.

use std::time::Duration;

use segtrace_common::DescriptorKind;

use super::compose::Subject;
use crate::model::capture::Capture;
use crate::model::evidence::{FailedCall, LastLines, Resources, Shortage};
use crate::model::stderr::python_exception_in;
use crate::model::{BootTime, names, secrets};
use crate::report::{self, Limit, PythonException, Resource};

const MOST_FAILED_CALLS: usize = 16;
/// A shortage can be behind an exit this much later: Python takes seconds to shut down.
const SHORTAGE_WITHIN: Duration = Duration::from_secs(10);
/// Printing a traceback takes no longer.
const AT_ONCE: Duration = Duration::from_secs(1);
/// For a process that gives up without a word.
pub(super) const SHUTS_DOWN_WITHIN: Duration = Duration::from_secs(3);
const LAST_WORDS: usize = 3;
const NO_LIMIT: u64 = u64::MAX;

#[derive(Clone, Debug, Default)]
pub(crate) struct Evidence {
    pub stderr: Option<LastLines>,
    /// In order of time.
    failed_calls: Vec<FailedCall>,
    at_failed_call: Option<Box<Resources>>,
    at_death: Option<Box<Resources>>,
    /// When it last got the shared memory that it had been refused.
    made_good_at: Option<BootTime>,
}

impl Evidence {
    pub(crate) fn add_failed_call(&mut self, mut call: FailedCall) {
        let kind = |call: &FailedCall| (call.name, call.errno, call.inode);
        let alike = self.failed_calls.iter().position(|known| kind(known) == kind(&call));
        if let Some(known) = alike.map(|at| self.failed_calls.remove(at)) {
            call.count = call.count.saturating_add(known.count);
            call.bytes = call.bytes.or(known.bytes);
            (call.path, call.file) = (call.path.or(known.path), call.file.or(known.file));
        }
        self.failed_calls.push(call);
        self.drop_what_was_made_good();
        self.failed_calls.sort_by_key(|call| call.time);
        self.failed_calls.drain(..self.failed_calls.len().saturating_sub(MOST_FAILED_CALLS));
    }

    pub(crate) fn note_made_good(&mut self, time: BootTime) {
        self.made_good_at = Some(time);
        self.drop_what_was_made_good();
    }

    fn drop_what_was_made_good(&mut self) {
        // A repeat comes without its file, which only an entry that was kept can lend it.
        let is_reservation = |call: &FailedCall| match call.name {
            "fallocate" => call.file.is_none_or(|file| file.in_memory != 0),
            name => name == "shmget",
        };
        self.failed_calls.retain(|it| !is_reservation(it) || Some(it.time) > self.made_good_at);
    }

    pub(crate) fn add_resources(&mut self, resources: Box<Resources>) {
        match resources.at_failed_call {
            true => self.at_failed_call = Some(resources),
            false => self.at_death = Some(resources),
        }
    }

    fn shortages(&self, time: BootTime) -> impl Iterator<Item = (&FailedCall, Shortage)> {
        let recent =
            self.failed_calls.iter().filter(move |it| time.since(it.time) <= SHORTAGE_WITHIN);
        recent.filter_map(|call| Some((call, Shortage::of(call.name, &names::errno(call.errno))?)))
    }

    pub(crate) fn has_met_shortage(&self, time: BootTime) -> bool {
        self.shortages(time).next().is_some()
    }

    /// Whether a shortage is why it raised or exited: it said so, or gave up at once.
    pub(crate) fn was_short_before(
        &self,
        time: BootTime,
        raised: Option<&PythonException>,
    ) -> bool {
        let is_own_mistake =
            |line: &&str| python_exception_in(line).is_some_and(report::is_own_mistake);
        let is_of_memory = |limit: &Limit| limit.resource.is_of_memory();
        self.shortages(time).any(|(call, shortage)| {
            // Allocators ask for more than they need, and make do with less.
            let is_telling = shortage != Shortage::Memory || self.limits().iter().any(is_of_memory);
            if let Some(raised) = raised {
                let is_at_once = call.time <= time && time.since(call.time) <= AT_ONCE;
                return raised.reasons().any(|it| shortage.is_named_in(&it.told()))
                    || is_telling && is_at_once && !raised.is_own_mistake();
            }
            let words = self.last_words(call.time.back(AT_ONCE));
            let is_at_once = match self.stderr.as_ref().filter(|it| it.written_at >= call.time) {
                Some(stderr) => stderr.written_at.since(call.time) <= AT_ONCE,
                None => time.since(call.time) <= SHUTS_DOWN_WITHIN,
            };
            words.iter().any(|line| shortage.is_named_in(line))
                || is_telling && is_at_once && !words.iter().any(is_own_mistake)
        })
    }

    /// Python's last exception, or else the last few lines. None if it wrote nothing from `since` on.
    pub(crate) fn last_words(&self, since: BootTime) -> Vec<&str> {
        let stderr = self.stderr.as_ref().filter(|it| it.written_at >= since);
        let mut lines = stderr.map(LastLines::final_lines).unwrap_or_default();
        let raised = lines.iter().rposition(|line| python_exception_in(line).is_some());
        lines.split_off(raised.unwrap_or(lines.len().saturating_sub(LAST_WORDS)))
    }

    /// Adds the files that a worker is to look at.
    pub(crate) fn name_files(&self, capture: &mut Capture, time: BootTime) {
        let refused = self.shortages(time).filter(|(_, shortage)| *shortage == Shortage::Disk);
        capture.refused_files = refused.filter_map(|(call, _)| call.path.clone()).collect();
        capture.refused_files.reverse();
        let mut paths = self.at_death.iter().flat_map(|it| &it.writing).map(|file| &file.path);
        capture.notebook_history = paths.find(|path| path.ends_with("/history.sqlite")).cloned();
    }

    /// Those that it had used nine tenths of, or that a failed call would have taken it past.
    fn limits(&self) -> Vec<Limit> {
        let asked = self.failed_calls.iter().filter_map(|call| call.bytes).max().unwrap_or(0);
        let if_refused = |errno| match self.failed_calls.iter().any(|call| call.errno == errno) {
            true => u64::MAX,
            false => 0,
        };
        let mut limits: Vec<Limit> = Vec::new();
        for resources in self.at_failed_call.iter().chain(&self.at_death) {
            for (resource, [used, limit]) in uses(resources) {
                let wanted = used.saturating_add(match resource {
                    Resource::AddressSpace | Resource::Data => asked,
                    Resource::Descriptors => if_refused(libc::EMFILE),
                    Resource::FileSize => if_refused(libc::EFBIG),
                    // The kernel adds a second to the limit with each SIGXCPU.
                    Resource::CpuTime => 2,
                    _ => 0,
                });
                let is_near = limit != NO_LIMIT && wanted >= limit - limit / 10;
                if is_near && limits.iter().all(|known| known.resource != resource) {
                    limits.push(limit_of(resource, used, limit, resources));
                }
            }
        }
        limits
    }

    /// Adds to `process` what its reader may see of what happened from `since` on.
    pub(crate) fn describe(
        &self,
        process: &mut report::Process,
        since: BootTime,
        subject: &Subject,
    ) {
        let may_read =
            |it: &&LastLines| subject.reader == 0 || it.uid == subject.reader && !it.not_dumpable;
        if let Some(stderr) =
            self.stderr.as_ref().filter(may_read).filter(|it| !it.lines.is_empty())
        {
            process.last_lines = stderr.lines.clone();
            process.earlier_errors = stderr.earlier_errors.clone();
            process.final_line_count = Some(stderr.final_count as u32);
            process.last_lines_ns = Some(subject.offset(stderr.written_at));
        }
        let calls = self.failed_calls.iter().filter(|call| call.time >= since);
        process.failed_calls = Vec::from_iter(calls.map(|call| report::FailedCall {
            call: call.name.into(),
            errno: names::errno(call.errno),
            path: call.path.as_ref().map(|path| secrets::mask_text(&path.to_string_lossy())),
            count: call.count.into(),
            time_ns: subject.offset(call.time),
            bytes: call.bytes.map(Into::into),
            file_system_type: call.file.map(|file| names::c_text(&file.file_system_type)),
        }));
        process.limits = self.limits();
        if process.failed_calls.len() < self.failed_calls.len() {
            process.limits.iter_mut().for_each(|limit| limit.last_file = None);
        }
        let booted = subject.booted.as_nanosecond();
        let writing = self.at_death.iter().flat_map(|resources| &resources.writing);
        process.writing = Vec::from_iter(writing.map(|file| {
            let modified = (i128::from(file.info.modified) - booted).clamp(0, u64::MAX.into());
            report::WrittenFile {
                path: secrets::mask_text(&file.path),
                size_bytes: file.info.size.into(),
                modified_ns: subject.offset(BootTime(modified as u64)),
                appending: file.appending,
            }
        }));
    }
}

/// Each with its use and its limit.
fn uses(Resources { counts, most_mappings, writing, .. }: &Resources) -> [(Resource, [u64; 2]); 8] {
    let largest_file = writing.iter().map(|file| file.info.size).max().unwrap_or(0);
    let descriptors = counts.descriptors.iter().copied().map(u64::from).sum();
    let most_pids = Some(counts.cgroup_tasks.limit).filter(|&limit| limit != 0);
    [
        (Resource::AddressSpace, counts.address_bytes),
        (Resource::Data, counts.data_bytes),
        (Resource::Processes, counts.user_tasks),
        (Resource::CgroupPids, [counts.cgroup_tasks.used, most_pids.unwrap_or(NO_LIMIT)]),
        (Resource::Descriptors, [descriptors, counts.descriptor_limit]),
        (Resource::Mappings, [counts.mappings, most_mappings.unwrap_or(NO_LIMIT)]),
        (Resource::CpuTime, counts.cpu_seconds),
        (Resource::FileSize, [largest_file, counts.file_size_limit]),
    ]
}

fn limit_of(resource: Resource, used: u64, limit: u64, resources: &Resources) -> Limit {
    let mut limit = Limit { resource, used: used.into(), limit: limit.into(), ..Limit::default() };
    match resource {
        Resource::Processes | Resource::CgroupPids => {
            limit.own_threads = Some(resources.counts.threads.into());
        }
        Resource::Descriptors => {
            let kinds = DescriptorKind::ALL.into_iter().zip(resources.counts.descriptors);
            let used = kinds.filter(|(_, count)| *count != 0);
            limit.kinds =
                used.map(|(it, count)| (name_of(it).into(), u64::from(count).into())).collect();
            limit.last_file = resources.last_file.as_deref().map(secrets::mask_text);
        }
        _ => {}
    }
    limit
}

fn name_of(kind: DescriptorKind) -> &'static str {
    match kind {
        DescriptorKind::File => "file",
        DescriptorKind::SharedMemory => "shared memory",
        DescriptorKind::Socket => "socket",
        DescriptorKind::Pipe => "pipe",
        DescriptorKind::Device => "device",
        DescriptorKind::Other => "other",
    }
}

#[cfg(test)]
mod tests {
    use segtrace_common::FileInfo;

    use super::*;

    #[test]
    fn getting_shared_memory_does_not_make_good_a_full_disk() {
        let refused = |inode, in_memory| FailedCall {
            name: "fallocate",
            errno: libc::ENOSPC,
            inode,
            file: Some(FileInfo { in_memory, ..FileInfo::default() }),
            ..FailedCall::default()
        };
        let (on_disk, in_memory) = (refused(1, 0), refused(2, 1));
        let mut evidence = Evidence::default();
        evidence.add_failed_call(on_disk.clone());
        evidence.add_failed_call(in_memory);
        evidence.note_made_good(BootTime::default());
        assert_eq!(evidence.failed_calls, [on_disk]);
    }
}
