//! How near the current process is to its limits, and what its descriptors are.

use bytemuck::Zeroable;
use segtrace_common::{
    DescriptorKind, Kind, OpenFileRecord, PAGE_SIZE, PageUsage, ResourcesRecord, limits,
};

use crate::kernel::file::File;
use crate::kernel::path::{self, Place};
use crate::kernel::task::{Limit, Task};
use crate::kernel::{iterate, opaque, read, word};
use crate::output::{Priority, WithTail, emit};
use crate::watched::Process;

const BATCH: u32 = limits::DESCRIPTORS.isqrt();
const CGROUP_DEPTH: u32 = 16;
/// A cgroup without a limit has this one.
const MOST_PIDS: u64 = 4 << 20;
const FMODE_WRITE: u32 = 2;
const O_APPEND: u32 = 0o2000;
const STDERR: u32 = 2;

#[repr(C)]
#[derive(Zeroable)]
pub struct Descriptors {
    last_file: u64,
    counts: [u32; DescriptorKind::ALL.len()],
    written: u32,
    table_size: u32,
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_resources(at_failed_call: u32) -> i32 {
    let Some(process) = Process::current() else { return 0 };
    let task = Task::current();
    let mut found = Descriptors::zeroed();
    found.table_size = member!(task.0, task_files, files_table, table_size);
    iterate::<BATCH>(0, |first| count_descriptors(&mut found, first));
    if found.last_file != 0 && at_failed_call != 0 {
        send_open_file(found.last_file, OpenFileRecord::EXAMPLE);
    }
    emit(Priority::Capture, |record: &mut ResourcesRecord| {
        let (resources, memory) = (&mut record.resources, task.memory());
        let bytes = |pages: u64| pages * PAGE_SIZE;
        record.header = process.header(Kind::Resources, task);
        record.at_failed_call = at_failed_call.into();
        resources.address_bytes =
            [bytes(member!(memory, mm_total_pages)), task.limit(Limit::AddressSpace)];
        resources.data_bytes = [bytes(member!(memory, mm_data_pages)), task.limit(Limit::Data)];
        resources.user_tasks = [user_tasks(task), task.limit(Limit::Processes)];
        resources.cpu_seconds = [cpu_ns(task) / 1_000_000_000, task.limit(Limit::Cpu)];
        resources.descriptor_limit = task.limit(Limit::Descriptors);
        resources.file_size_limit = task.limit(Limit::FileSize);
        resources.mappings = read::<u32>(memory + offset!(mm_mappings)).into();
        resources.threads = task.live_threads().into();
        resources.cgroup_tasks = tasks_of(tightest_pids_cgroup());
        resources.descriptors = found.counts;
    });
    0
}

#[inline(always)]
fn user_tasks(task: Task) -> u64 {
    if !has!(counts_tasks_index) {
        return 0;
    }
    let counts: u64 = member!(task.0, task_cred, cred_counts);
    word(counts + offset!(counts_values) + 8 * offset!(counts_tasks_index))
}

#[inline(always)]
fn cpu_ns(task: Task) -> u64 {
    if !has!(signal_user_time) {
        return 0;
    }
    let signal: u64 = member!(task.0, task_signal);
    word(signal + offset!(signal_user_time)) + word(signal + offset!(signal_system_time))
}

#[inline(always)]
fn tasks_of(cgroup: u64) -> PageUsage {
    PageUsage { used: member!(cgroup, pids_count), limit: member!(cgroup, pids_limit) }
}

/// Of the task's cgroup and its ancestors, the one with room for the fewest; 0 if none is limited.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tightest_pids_cgroup() -> u64 {
    if !has!(pids_limit) {
        return 0;
    }
    let states = word(Task::current().0 + offset!(task_cgroups)) + offset!(css_set_states);
    let mut cgroup = word(states + 8 * offset!(pids_controller));
    let mut tightest = 0;
    for _ in 0..CGROUP_DEPTH {
        if cgroup == 0 {
            break;
        }
        tightest = tighter_pids_cgroup(cgroup, tightest);
        cgroup = member!(cgroup, pids_parent);
    }
    tightest
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tighter_pids_cgroup(cgroup: u64, so_far: u64) -> u64 {
    let room = |tasks: PageUsage| tasks.limit.saturating_sub(tasks.used);
    let tasks = tasks_of(cgroup);
    let is_limited = (1..=MOST_PIDS).contains(&tasks.limit);
    if is_limited && (so_far == 0 || room(tasks) < room(tasks_of(so_far))) {
        cgroup
    } else {
        so_far
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_descriptors(found: *mut Descriptors, first: u64) -> u64 {
    iterate::<BATCH>(first, |descriptor| count_descriptor(found, descriptor as u32))
}

/// Gives the next descriptor, or 0 after the last.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_descriptor(found: *mut Descriptors, descriptor: u32) -> u64 {
    let (found, file) = (argument!(mut found), File(Task::current().file(descriptor)));
    if file.0 != 0 {
        let kind = file.kind();
        if let Some(count) = found.counts.get_mut(opaque(&(kind as usize))) {
            *count += 1;
        }
        if kind == DescriptorKind::File && descriptor > STDERR {
            found.last_file = file.0;
            let (mode, flags): (u32, u32) =
                (member!(file.0, file_mode), member!(file.0, file_flags));
            if mode & FMODE_WRITE != 0
                && !file.is_deleted()
                && found.written < limits::WRITTEN_FILES
            {
                found.written += 1;
                let appending = u64::from(flags & O_APPEND != 0) * OpenFileRecord::APPENDING;
                send_open_file(file.0, OpenFileRecord::WRITING | appending);
            }
        }
    }
    let next = descriptor.wrapping_add(1);
    if next < found.table_size { next.into() } else { 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_open_file(file: u64, flags: u64) -> i32 {
    let Some(process) = Process::current() else { return 0 };
    let (task, file) = (Task::current(), File(file));
    emit(
        Priority::Capture,
        |WithTail { record, tail }: &mut WithTail<OpenFileRecord, { path::SHORT }>| {
            (record.header, record.flags) = (process.header(Kind::OpenFile, task), flags);
            file.describe(task, &mut record.file);
            file.place().write(Place::root_of(task), &mut record.path, tail);
        },
    );
    0
}
