//! What each thread was running in the seconds before the failure.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;

use super::fit::keep_start;
use super::who::Names;
use crate::report::{Frame, FrameKind, Profile, Report, Sample};
use crate::views::sampled::{self, ThreadNames};
use crate::views::{group_by, names, units};

/// The samples of threads that are alike, or with `everyone` of each: the failing thread's first,
/// then the busiest.
pub(crate) fn groups<'a>(
    report: &Report,
    profile: &'a Profile,
    names: &Names,
    thread_names: &ThreadNames,
    everyone: bool,
) -> Vec<Vec<&'a Sample>> {
    let origin = &report.origin;
    let failing = (origin.pid, origin.threads.first().map_or(origin.pid, |thread| thread.tid));
    // The threads of a pool, and the workers of a loader, share a row.
    let before = profile.samples.iter().filter(|sample| sample.time_ns <= 0);
    let mut groups = group_by(before, |&&Sample { pid, tid, .. }| {
        let alone = (everyone || (pid, tid) == failing).then_some((pid, tid));
        let name = thread_names.thread(pid, tid).unwrap_or_default();
        (alone, names.group(pid), pid == tid, name.trim_end_matches(char::is_numeric))
    });
    groups.sort_by_key(|(key, samples)| (key.0 != Some(failing), Reverse(samples.len())));
    groups.into_iter().map(|(_, samples)| samples).collect()
}

pub(crate) fn threads_of(samples: &[&Sample]) -> BTreeSet<(u32, u32)> {
    samples.iter().map(|sample| (sample.pid, sample.tid)).collect()
}

/// `python 4242`, `16 × pt_data_worker`, `thread 4250 (pt_autograd)` or `8 threads of python 4242`
pub(crate) fn label(samples: &[&Sample], names: &Names, thread_names: &ThreadNames) -> String {
    let threads = threads_of(samples);
    let processes = names.several(&threads.iter().map(|&(pid, _)| pid).collect());
    let text = match threads.first() {
        Some(&(pid, tid)) if pid != tid && threads.len() == 1 => {
            let name = thread_names.thread(pid, tid).unwrap_or(thread_names.process(pid));
            format!("thread {tid} ({name})")
        }
        Some(&(pid, tid)) if pid != tid => {
            format!("{} of {processes}", units::counted(threads.len(), "thread"))
        }
        _ => processes,
    };
    keep_start(&text, 34)
}

/// Where most of some samples were.
pub(crate) struct Place<'a> {
    pub percent: usize,
    /// The commonest Python line, the user's own if there is one.
    pub python: Option<&'a Frame>,
    /// The commonest function below it.
    pub function: Option<String>,
}

pub(crate) fn place<'a>(profile: &'a Profile, samples: &[&Sample]) -> Place<'a> {
    let python = |sample: &Sample| {
        let mut frames = profile.frames_of(sample.stack).filter(|f| f.kind == FrameKind::Python);
        frames.clone().find(|frame| !names::is_installed(frame)).or_else(|| frames.next())
    };
    let native = |sample: &Sample| {
        let is_telling = |frame: &&Frame| frame.kind == FrameKind::Native && !frame.interpreter;
        profile.frames_of(sample.stack).next().filter(is_telling)
    };
    let share = |part: &[_]| (200 * part.len() / samples.len().max(1)).div_ceil(2);

    let (caller, there) = commonest(samples, |it| python(it).map(|f| (&f.file, f.line)));
    let (callee, inside) = commonest(&there, |it| native(it).map(|f| (&f.module, &f.function)));
    let function = callee.and(inside.first()).and_then(|it| native(it)).map(sampled::function);
    if let python @ Some(_) = caller.and(there.first()).and_then(|it| python(it)) {
        return Place { percent: share(&there), python, function };
    }
    let innermost = || profile.frames_of(inside.first()?.stack).next().map(sampled::function);
    let function = function.or_else(innermost).unwrap_or(sampled::NO_STACK.into());
    Place { percent: share(&inside), python: None, function: Some(function) }
}

/// The key that most samples have, and those samples. Of equals, the one that turned up last.
fn commonest<'a, K: Eq + Hash>(
    samples: &[&'a Sample],
    key: impl Fn(&Sample) -> Option<K>,
) -> (Option<K>, Vec<&'a Sample>) {
    let groups = group_by(samples.iter().copied(), |sample| key(sample));
    groups.into_iter().max_by_key(|(_, samples)| samples.len()).unwrap_or_default()
}
