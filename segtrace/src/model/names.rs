//! The names of the kernel's numbers.

use nix::errno::Errno;
use nix::sys::signal::Signal;
use segtrace_common::SignalInfo;

pub(crate) fn signal(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}

pub(crate) fn errno(number: i32) -> String {
    match Errno::from_raw(number) {
        Errno::UnknownErrno => format!("errno {number}"),
        known => format!("{known:?}"),
    }
}

/// The name of `si_code`, whose small positive values depend on the signal.
pub(crate) fn signal_code(info: &SignalInfo) -> String {
    let (prefix, names): (&str, &[&str]) = match info.signal {
        libc::SIGSEGV => (
            "SEGV",
            &[
                "MAPERR", "ACCERR", "BNDERR", "PKUERR", "ACCADI", "ADIDERR", "ADIPERR", "MTEAERR",
                "MTESERR", "CPERR",
            ],
        ),
        libc::SIGBUS => ("BUS", &["ADRALN", "ADRERR", "OBJERR", "MCEERR_AR", "MCEERR_AO"]),
        libc::SIGILL => (
            "ILL",
            &["ILLOPC", "ILLOPN", "ILLADR", "ILLTRP", "PRVOPC", "PRVREG", "COPROC", "BADSTK"],
        ),
        libc::SIGFPE => (
            "FPE",
            &["INTDIV", "INTOVF", "FLTDIV", "FLTOVF", "FLTUND", "FLTRES", "FLTINV", "FLTSUB"],
        ),
        libc::SIGTRAP => ("TRAP", &["BRKPT", "TRACE", "BRANCH", "HWBKPT"]),
        libc::SIGSYS => ("SYS", &["SECCOMP", "USER_DISPATCH"]),
        _ => ("", &[]),
    };
    match info.code {
        libc::SI_USER => "SI_USER".into(),
        libc::SI_KERNEL => "SI_KERNEL".into(),
        libc::SI_QUEUE => "SI_QUEUE".into(),
        libc::SI_TIMER => "SI_TIMER".into(),
        libc::SI_TKILL => "SI_TKILL".into(),
        code => usize::try_from(code)
            .ok()
            .and_then(|code| names.get(code - 1))
            .map_or_else(|| format!("code {code}"), |name| format!("{prefix}_{name}")),
    }
}

/// The address that a signal carries: only faults that the processor located have one.
pub(crate) fn fault_address(info: &SignalInfo) -> Option<u64> {
    let is_fault = matches!(
        info.signal,
        libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP | libc::SIGSYS
    );
    (is_fault && info.code > 0 && info.code != libc::SI_KERNEL).then_some(info.address)
}

/// What people call a piece of shared memory, from the kernel's path for it.
pub(crate) fn shared_memory(path: &std::ffi::OsStr) -> String {
    let path = path.to_string_lossy();
    match path.strip_prefix('/') {
        Some("dev/zero" | "anon_hugepage") => "anonymous".into(),
        Some(name) if name.starts_with("memfd:") || name.starts_with("SYSV") => name.into(),
        _ => path.into_owned(),
    }
}

/// The text before the first zero.
pub(crate) fn c_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
