//! Finds out whether a program's copy of user memory takes a lock in this kernel.
//!
//! From Linux 5.19, `CONFIG_HARDENED_USERCOPY` looks up a copy's destination under `vmap_area_lock`,
//! unless that is the thread's own stack. With interrupts off, as in the sampler and at a death, that
//! can stop the host. 6.5 has the fix, but vendors backport both, so older kernels are tried out.

use std::ffi::CStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya::util::KernelVersion;
use aya_obj::generated::bpf_cmd::{BPF_MAP_CREATE, BPF_PROG_LOAD};
use aya_obj::generated::bpf_func_id::BPF_FUNC_probe_read_user;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_ARRAY;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT;
use aya_obj::generated::{BPF_F_MMAPABLE, BPF_PSEUDO_MAP_VALUE};

use super::btf::Btf;
use super::sys;

/// Fails, saying why, unless copies are known to take no lock.
pub(super) fn check(btf: &Btf) -> Result<()> {
    let may_lock =
        ["__check_object_size", "find_vmap_area"].iter().all(|name| btf.function(name).is_some());
    if !may_lock || KernelVersion::current().is_ok_and(|own| own >= KernelVersion::new(6, 5, 0)) {
        return Ok(());
    }
    let lookups =
        count_lookups().context("cannot tell whether this kernel's copies take a lock")?;
    ensure!(lookups == 0, "this kernel's copies take a lock");
    Ok(())
}

/// Makes one such copy on this thread, where the lock does no harm.
fn count_lookups() -> Result<u64> {
    let program = copying_program()?;
    let (copies, lookups) = (counter(c"copy_from_user_nofault")?, counter(c"find_vmap_area")?);
    sys::run_once(&program)?;
    let counts = (count(&copies)?, count(&lookups)?);
    // The kernel is slow to close them.
    _ = std::thread::Builder::new().spawn(move || drop((copies, lookups)));
    ensure!(counts.0 != 0, "kprobes do not fire");
    Ok(counts.1)
}

/// Counts this thread's calls of a function of the kernel.
fn counter(function: &CStr) -> Result<File> {
    Ok(sys::open_probe(sys::event_source("kprobe")?, 0, function, 0, Some(0))?.into())
}

fn count(mut counter: &File) -> Result<u64> {
    let mut count = [0; 8];
    counter.read_exact(&mut count)?;
    Ok(u64::from_ne_bytes(count))
}

/// Copies from address 0 into a map that is vmapped, as a ring buffer is.
fn copying_program() -> Result<OwnedFd> {
    const LOAD_WIDE: u64 = 0x18;
    const MOVE: u64 = 0xb7;
    const CALL: u64 = 0x85;
    const EXIT: u64 = 0x95;
    const BYTES: u32 = 8;

    let mut attributes = sys::blank();
    // SAFETY: zeros are a valid value of every variant.
    let map = unsafe { &mut attributes.__bindgen_anon_1 };
    (map.map_type, map.map_flags) = (BPF_MAP_TYPE_ARRAY as u32, BPF_F_MMAPABLE);
    (map.key_size, map.value_size, map.max_entries) = (4, BYTES, 1);
    // SAFETY: the attributes hold no pointer.
    let map = unsafe { sys::bpf(BPF_MAP_CREATE, &attributes) }?;

    let instruction = |code: u64, to: u64, from: u32, number: u32| {
        code | to << 8 | u64::from(from) << 12 | u64::from(number) << 32
    };
    let instructions = [
        instruction(LOAD_WIDE, 1, BPF_PSEUDO_MAP_VALUE, map.as_raw_fd() as u32),
        0,
        instruction(MOVE, 2, 0, BYTES),
        instruction(MOVE, 3, 0, 0),
        instruction(CALL, 0, 0, BPF_FUNC_probe_read_user as u32),
        instruction(MOVE, 0, 0, 0),
        EXIT,
    ];
    let mut attributes = sys::blank();
    // SAFETY: as above.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
    (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
    load.license = c"Dual MIT/GPL".as_ptr() as u64;
    // SAFETY: the attributes point only at the instructions, with their length, and the licence.
    Ok(unsafe { sys::bpf(BPF_PROG_LOAD, &attributes) }?)
}
