//! Finds out whether return probes are safe on this kernel.
//!
//! On some kernels a return probe makes a system call that Docker's and systemd's seccomp filters
//! refuse, and the probed process dies (CVE-2025-21834). Vendors backport both the flaw and its
//! fix, so the version says nothing. A throwaway worker tries it under such a filter.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::process::Process;
use segtrace_common::CallCookie;

use super::uprobes::{Probes, Program};
use crate::sandbox::{OwnRights, Service, Worker};

const SYS_URETPROBE: u32 = 335;

pub fn check(program: &Program) -> Result<()> {
    let mut worker = Worker::<TryReturnProbe>::start(&OwnRights)?;
    let cookie = CallCookie { flags: CallCookie::AT_RETURN, ..CallCookie::default() };
    let probes = Probes {
        path: c"/proc/self/exe",
        offsets: &[offset_in_own_file(probed as *const () as u64)?],
        cookies: &[bytemuck::cast(cookie)],
        at_return: true,
        pid: Some(worker.pid()),
    };
    let mut links = program.no_links();
    program.attach(&probes, &mut links)?;
    let answer = worker.call(&20, &[]);
    anyhow::ensure!(answer.ok() == Some(probed(20)), "they kill a process under a seccomp filter");
    Ok(())
}

fn offset_in_own_file(address: u64) -> Result<u64> {
    let maps = Process::myself()?.maps()?;
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address));
    map.map(|map| address - map.address.0 + map.offset).context("segtrace's own code is not mapped")
}

#[inline(never)]
extern "C" fn probed(number: u64) -> u64 {
    std::hint::black_box(number) * 2 + 1
}

#[derive(Default)]
pub(crate) struct TryReturnProbe;

impl Service for TryReturnProbe {
    const NAME: &str = "return-probe";
    const DEADLINE: Duration = Duration::from_secs(5);
    const LONGEST_ANSWER: u64 = 4096;
    type Rights = OwnRights;
    type Request = u64;
    type Answer = u64;

    fn answer(&mut self, number: u64, _: Vec<OwnedFd>) -> io::Result<u64> {
        refuse_the_probes_call()?;
        Ok(std::hint::black_box(probed as extern "C" fn(u64) -> u64)(number))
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
