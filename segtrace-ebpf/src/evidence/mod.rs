//! What went wrong before a death. It stays in the kernel, small, until something fails.

pub mod failed_calls;
pub mod resources;
pub mod stderr;

use crate::kernel::task::Task;

/// Sends what has been kept for a process.
#[inline(always)]
pub fn send(task: Task) {
    stderr::send_stderr(task.0);
    failed_calls::send_failed_counts(task.0);
}

/// At an exit, and at an exec, whose program may be another user's.
#[inline(always)]
pub fn forget(task: Task) {
    let key = task.process_key();
    stderr::forget(&key);
    failed_calls::forget(&key);
}
