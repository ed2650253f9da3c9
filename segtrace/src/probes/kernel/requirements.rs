//! What segtrace needs of the host, each with the remedy for its lack.

use std::{fs, io};

use segtrace_common::{ABSENT, KernelOffsets, Need};

use super::btf::Btf;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
/// The newest things that the programs use. Both came with 5.15, and BTF lists helpers by name.
const HELPERS: [&str; 2] = ["BPF_FUNC_task_pt_regs", "BPF_FUNC_get_attach_cookie"];
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unmet {
    #[error("no privilege to load eBPF programs: run it with sudo")]
    Privilege,
    #[error(
        "the kernel does not let segtrace load eBPF programs ({0}): run it as the host's root, \
         outside any unprivileged container, and check the kernel's lockdown mode"
    )]
    Refused(String),
    #[error(
        "this kernel has no BTF (cannot read {BTF_PATH}: {0}): use one built with \
         CONFIG_DEBUG_INFO_BTF=y, or in a container mount the host's /sys"
    )]
    NoBtf(io::Error),
    #[error("cannot use the kernel's BTF in {BTF_PATH}, because {0}: try a newer segtrace")]
    BadBtf(String),
    #[error("this kernel is too old (it lacks {0}): use Linux 5.15 or later")]
    TooOld(&'static str),
    #[error("this kernel's BTF has no {0}: try a newer segtrace")]
    UnknownLayout(String),
    #[error(
        "/proc is not that of segtrace's PID namespace: mount one (`mount -t proc proc /proc`)"
    )]
    ForeignProc,
}

pub(crate) fn check_privilege() -> Result<(), Unmet> {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    let capabilities = status.map_or(0, |status| status.capeff);
    let enough = capabilities & CAP_SYS_ADMIN != 0
        || capabilities & CAP_PERFMON_AND_BPF == CAP_PERFMON_AND_BPF;
    enough.then_some(()).ok_or(Unmet::Privilege)
}

/// Records name processes as segtrace's namespace does, and those numbers are looked up in `/proc`.
pub(crate) fn check_proc() -> Result<(), Unmet> {
    let own = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse().ok());
    (own == Some(std::process::id())).then_some(()).ok_or(Unmet::ForeignProc)
}

pub(crate) fn read_btf() -> Result<Vec<u8>, Unmet> {
    fs::read(BTF_PATH).map_err(Unmet::NoBtf)
}

pub(crate) fn parse_btf(btf: &[u8]) -> Result<Btf<'_>, Unmet> {
    Btf::parse(btf).map_err(|error| Unmet::BadBtf(error.to_string()))
}

/// Also proves that the kernel is new enough.
pub(crate) fn kernel_offsets(btf: &Btf) -> Result<KernelOffsets, Unmet> {
    if let Some(helper) =
        HELPERS.iter().find(|name| btf.evaluate(&format!("enum {name}")).is_none())
    {
        return Err(Unmet::TooOld(helper));
    }
    let offsets = KernelOffsets::collect(|places, need| {
        match (places.iter().find_map(|place| btf.evaluate(place)), need) {
            (Some(value), _) => Ok(value),
            (None, Need::Optional) => Ok(ABSENT),
            (None, Need::Required) => Err(Unmet::UnknownLayout(places.join(" or "))),
        }
    })?;
    let maple_tree = [
        offsets.maple_range_pivots,
        offsets.maple_range_slots,
        offsets.maple_gap_range_slots,
        offsets.maple_leaf_type,
        offsets.maple_gap_range_type,
    ];
    // The search takes a node's 15 or 9 pivots as given.
    let pivots = |slots: u32| slots.wrapping_sub(offsets.maple_range_pivots) / 8;
    let known_maple_tree = !maple_tree.contains(&ABSENT)
        && (pivots(offsets.maple_range_slots), pivots(offsets.maple_gap_range_slots)) == (15, 9);
    if offsets.vma_rb_node == ABSENT && !known_maple_tree {
        return Err(Unmet::UnknownLayout("tree of mappings of a known shape".into()));
    }
    Ok(offsets)
}
