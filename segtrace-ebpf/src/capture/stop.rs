//! Describes the current thread as a signal, a call or a timer found it.

use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use segtrace_common::{SignalInfo, Stop};

use crate::kernel::signal::signal_info;
use crate::kernel::task::Task;
use crate::kernel::x86_64::user_registers;
use crate::kernel::{read, read_into};

/// Stands in for a `siginfo` where SIGKILL, which has none, ends the thread.
pub const KILLED: u64 = 9;

#[inline(always)]
pub fn stop_signal(info: u64) -> SignalInfo {
    match info {
        0 | KILLED => SignalInfo { signal: info as i32, code: 0, address: 0 },
        _ => signal_info(read(info), info),
    }
}

#[inline(always)]
pub fn describe_stop(stop: &mut Stop, info: u64, time: u64) {
    let task = Task::current();
    stop.time = time;
    stop.info = stop_signal(info);
    stop.trap_number = member!(task.0, task_trap_number);
    stop.error_code = member!(task.0, task_error_code);
    // SAFETY: the helper takes no arguments.
    stop.cpu = unsafe { bpf_get_smp_processor_id() };
    stop.returned = 0;
    read_into(&mut stop.registers, &raw const *user_registers() as u64);
}
