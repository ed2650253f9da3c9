//! Finds out whether return probes are safe on this kernel.
//!
//! On some kernels a return probe makes a system call that Docker's and systemd's seccomp filters
//! refuse, and the probed process dies (CVE-2025-21834). Vendors backport both the flaw and its
//! fix, so the version says nothing. A throwaway worker tries it under such a filter.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use segtrace_common::CallCookie;

use super::uprobes::{Probes, Program};
use crate::sandbox::{OwnRights, Service, Worker};

const SYS_URETPROBE: u32 = 335;
/// `mov rax, [rsp]; ret`: a function that gives the address to which it returns.
const PROBED: [u8; 5] = [0x48, 0x8b, 0x04, 0x24, 0xc3];

pub(crate) fn check(program: &Program) -> Result<()> {
    // Not segtrace's own file: that may lie on a mount that hangs, and so may a worker that maps it.
    let mut code = File::from(memfd_create("probed", MFdFlags::MFD_CLOEXEC)?);
    code.write_all(&PROBED)?;
    let mut worker = Worker::<TryReturnProbe>::start(&OwnRights)?;
    let cookie = CallCookie { flags: CallCookie::AT_RETURN, ..CallCookie::default() };
    let probes = Probes {
        path: &CString::new(format!("/proc/self/fd/{}", code.as_raw_fd()))?,
        offsets: &[0],
        cookies: &[bytemuck::cast(cookie)],
        at_return: true,
        pid: Some(worker.pid()),
    };
    let mut links = program.no_links();
    program.attach(&probes, &mut links)?;
    let has_fired = worker.call(&(), &[code.as_fd()]);
    ensure!(has_fired.context("they kill a process under a seccomp filter")?, "they do not fire");
    Ok(())
}

#[derive(Default)]
pub(crate) struct TryReturnProbe;

impl Service for TryReturnProbe {
    const NAME: &str = "return-probe";
    const DEADLINE: Duration = Duration::from_secs(5);
    const LONGEST_ANSWER: u64 = 4096;
    type Rights = OwnRights;
    type Request = ();
    /// Whether the probe has replaced the return address.
    type Answer = bool;

    fn answer(&mut self, (): (), code: Vec<OwnedFd>) -> io::Result<bool> {
        let code = code.first().ok_or(io::ErrorKind::InvalidInput)?.as_raw_fd();
        let (nowhere, protection) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_EXEC);
        // SAFETY: a new mapping changes no other. The kernel probes only private ones.
        let start =
            unsafe { libc::mmap(nowhere, PROBED.len(), protection, libc::MAP_PRIVATE, code, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        refuse_the_probes_call()?;
        // SAFETY: the mapping holds `PROBED`, which is such a function.
        let probed =
            unsafe { std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> usize>(start) };
        // The kernel's trampoline starts a page.
        Ok(probed().is_multiple_of(segtrace_common::PAGE_SIZE as usize))
    }
}

fn refuse_the_probes_call() -> io::Result<()> {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, SYS_URETPROBE, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: `filter` points at its steps, which the kernel copies during the call.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
