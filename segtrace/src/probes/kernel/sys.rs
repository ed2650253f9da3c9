//! The `bpf` and `perf_event_open` system calls, for what aya does not offer.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::generated::{PERF_FLAG_FD_CLOEXEC, bpf_attr, bpf_cmd, perf_event_attr};

/// The number of a kind of perf event, such as `uprobe`.
pub(crate) fn event_source(name: &str) -> io::Result<u32> {
    let path = format!("/sys/bus/event_source/devices/{name}/type");
    let number = std::fs::read_to_string(&path)
        .map_err(|error| io::Error::other(format!("{path}: {error}")))?;
    number.trim().parse().map_err(io::Error::other)
}

/// A perf event at `offset` in a file or a kernel function. With no `pid` it is for every process.
pub(crate) fn open_probe(
    source: u32,
    config: u64,
    place: &CStr,
    offset: u64,
    pid: Option<u32>,
) -> io::Result<OwnedFd> {
    // SAFETY: the struct is plain numbers.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    (event.type_, event.size) = (source, size_of::<perf_event_attr>() as u32);
    event.config = config;
    event.__bindgen_anon_3.config1 = place.as_ptr() as u64;
    event.__bindgen_anon_4.config2 = offset;
    let (pid, cpu) = pid.map_or((-1, 0), |pid| (pid.cast_signed(), -1));
    let flags = libc::c_ulong::from(PERF_FLAG_FD_CLOEXEC);
    // SAFETY: the event points only at `place`, and the call gives a new descriptor.
    unsafe {
        owned(libc::syscall(libc::SYS_perf_event_open, &raw const event, pid, cpu, -1, flags))
    }
}

/// Runs a program of a raw tracepoint once, on this thread.
pub(crate) fn run_once(program: &OwnedFd) -> io::Result<()> {
    let mut attributes = blank();
    attributes.test.prog_fd = program.as_raw_fd() as u32;
    let command = bpf_cmd::BPF_PROG_TEST_RUN as u32;
    // SAFETY: the attributes hold no pointer, and the kernel writes only within them.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(crate) fn blank() -> bpf_attr {
    // SAFETY: the union is plain numbers, and the kernel wants the unused ones to be zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// What `attributes` points at must be readable, and the command must give a descriptor.
pub(crate) unsafe fn bpf(command: bpf_cmd, attributes: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe {
        owned(libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>()))
    }
}

/// # Safety
/// `result` must be negative, or a descriptor that nothing else owns.
unsafe fn owned(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}
