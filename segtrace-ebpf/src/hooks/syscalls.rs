//! The two system-call tracepoints. They run for every call on the host, so they decide by the
//! call's number before they touch a map.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use segtrace_common::Registers;

use super::sockets::{ECONNRESET, EPIPE};
use super::{endings, exceptions, lifecycle, mappings, reservations, sockets};
use crate::capture::{self, handled};
use crate::evidence::{failed_calls, stderr};
use crate::kernel::errno::{EAGAIN, EINTR, ERESTARTSYS};
use crate::kernel::task::Task;
use crate::kernel::x86_64::syscall::*;
use crate::kernel::x86_64::{is_native, syscall_arguments, user_registers};
use crate::kernel::{now, opaque};
use crate::watched::Process;

const MOST_ERRNO: i64 = 4095;
const STDERR: u32 = 2;

#[btf_tracepoint(function = "sys_enter")]
pub fn sys_enter(context: BtfTracePointContext) -> i32 {
    let number: i64 = context.arg(1);
    if !matches!(number, MUNMAP | SHMDT | CONNECT | EXIT_GROUP) {
        return 0;
    }
    let registers = registers_of(&context);
    let Some(process) = Process::current().filter(|_| is_native(registers)) else { return 0 };
    let [first, second, ..] = syscall_arguments(registers);
    if number != EXIT_GROUP && !process.is_followed() {
        return 0;
    }
    match number {
        CONNECT => sockets::before_connect(),
        EXIT_GROUP => {
            let trigger = endings::trigger_of_exit(first);
            if process.dying == 0 && trigger != endings::NO_CAPTURE {
                process.dying = 1;
                capture::begin_capture(trigger);
                capture::faulting_thread(0, now());
            }
        }
        _ => mappings::before_unmapping(process, first, (number == MUNMAP).then_some(second)),
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> i32 {
    let registers = registers_of(&context);
    let (number, result) = (opaque(&registers.orig_rax) as i64, context.arg::<i64>(1));
    if matches!(number, WRITE | WRITEV | SENDTO | RT_SIGACTION | STAT | FSTATAT)
        && Task::is_main_thread()
    {
        let trigger = exceptions::trigger_after_call(number);
        if trigger != endings::NO_CAPTURE {
            capture::exception(trigger, exceptions::main_state());
        }
    }
    if matches!(number, WRITE | WRITEV) && opaque(&registers.rdi) as u32 == STDERR {
        after_stderr(number, result);
    }
    if result < 0 && failed_calls::may_be_shortage(number, result.unsigned_abs()) {
        after_shortage(number, result.unsigned_abs());
    }
    let wanted = matches!(
        number,
        MMAP | SHMAT | SHMGET | FALLOCATE | CONNECT | BIND | SETSID | RETURNED_FROM_HANDLER
    ) || matches!(number, CHROOT | PIVOT_ROOT | UNSHARE | SETNS);
    if !wanted && result != -ECONNRESET && result != -EPIPE {
        return 0;
    }
    let arguments = syscall_arguments(registers);
    if number == MMAP && !mappings::may_be_of_interest(arguments) {
        return 0;
    }
    let Some(process) = Process::current().filter(|_| is_native(registers)) else { return 0 };
    let errno = if (-MOST_ERRNO..0).contains(&result) { -result as u32 } else { 0 };
    match number {
        MMAP if errno == 0 => mappings::after_mmap(process, arguments, result as u64),
        SETSID if errno == 0 => lifecycle::after_setsid(process),
        // A mapping's record names the root folder, and has user space take hold of a new one.
        CHROOT | PIVOT_ROOT | UNSHARE | SETNS if errno == 0 => {
            mappings::after_mapping(process, opaque(&registers.rip));
        }
        RETURNED_FROM_HANDLER => handled::mark_return(opaque(&registers.rsp)),
        _ if !process.is_followed() => {}
        SHMAT if errno == 0 => mappings::after_mapping(process, result as u64),
        BIND if errno == 0 => sockets::after_bind(arguments),
        MMAP | SHMAT | BIND | SETSID => {}
        SHMGET => reservations::after_shmget(process, arguments, errno),
        FALLOCATE => reservations::after_fallocate(process, arguments, errno),
        CONNECT => sockets::after_connect(arguments, errno),
        _ => sockets::after_reset(process, errno),
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn after_stderr(number: i64, result: i64) -> i32 {
    let registers = user_registers();
    if !stderr::is_kept() || Process::followed().is_none() || !is_native(registers) {
        return 0;
    }
    let length = match result.unsigned_abs() {
        length if result >= 0 => length,
        EINTR | EAGAIN | ERESTARTSYS.. => return 0,
        // What a full disk or a dead reader has refused is found nowhere else.
        _ => u64::MAX,
    };
    let [_, address, count, _] = syscall_arguments(registers);
    match number {
        WRITE => stderr::keep_stderr(address, count.min(length)),
        _ => stderr::keep_stderr_vectors(address, count, length),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn after_shortage(number: i64, errno: u64) -> i32 {
    if Process::followed().is_some() && is_native(user_registers()) {
        failed_calls::note_failed_call(number, errno);
    }
    0
}

#[inline(always)]
fn registers_of(context: &BtfTracePointContext) -> &Registers {
    // SAFETY: the first argument of both tracepoints is the thread's `pt_regs`.
    unsafe { &*context.arg::<*const Registers>(0) }
}
