//! Signals, and what the kernel says of their cause.

use segtrace_common::SignalInfo;

use super::{read, word};

pub const SIGABRT: i32 = 6;
pub const SIGKILL: i32 = 9;

/// What the kernel passes in place of a `siginfo`, for the current process and for itself.
const SEND_SIG_NOINFO: u64 = 0;
const SEND_SIG_PRIV: u64 = 1;
pub const SI_USER: i32 = 0;
pub const SI_QUEUE: i32 = -1;
pub const SI_TKILL: i32 = -6;
pub const SI_KERNEL: i32 = 0x80;

/// Reads a `kernel_siginfo`.
#[inline(always)]
pub fn signal_info(signal: i32, info: u64) -> SignalInfo {
    match info {
        SEND_SIG_NOINFO => SignalInfo { signal, code: SI_USER, address: 0 },
        SEND_SIG_PRIV => SignalInfo { signal, code: SI_KERNEL, address: 0 },
        _ => SignalInfo { signal, code: read(info + 8), address: word(info + 16) },
    }
}
