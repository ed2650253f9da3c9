//! Decides whether a process that ends itself is captured.

use segtrace_common::Trigger;

use crate::capture::handled;
use crate::evidence::failed_calls;
use crate::kernel::task::Task;
use crate::output::Priority;
use crate::python::{capture::is_running, search::find_interpreter};
use crate::watched::Process;

pub const NO_CAPTURE: u32 = u32::MAX;

/// Gives a [`Trigger`] or [`NO_CAPTURE`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn trigger_of_exit(status: u64) -> u32 {
    if handled::may_be_in_handler() {
        Trigger::ExitAfterFault as u32
    } else if may_have_failed(status as u8 as u32) != 0 {
        Trigger::Exit as u32
    } else {
        NO_CAPTURE
    }
}

/// A script that has run to its end has shut its interpreter down. Such captures yield to crashes.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn may_have_failed(status: u32) -> u32 {
    let Some(process) = Process::followed() else { return 0 };
    // A forked worker always ends without shutting down.
    if Priority::Capture.is_over_eighths(2) || status == 0 && Task::current().is_forked() {
        return 0;
    }
    find_interpreter(process);
    (is_running(&process.python) || status != 0 && failed_calls::has_any(Task::current())).into()
}
