//! What only `/proc` can tell about processes that were running before they were watched.

mod stragglers;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use procfs::process::{FDTarget, Process};

use crate::model::User;
use crate::model::event::{Event, Identity, Program, What};
use crate::model::program::{self, Block};

/// `PF_KTHREAD`.
const KERNEL_THREAD: u32 = 0x0020_0000;

/// The process that a pid or a thread id belongs to, if it is one that can be watched.
pub fn process_of(id: u32) -> Result<u32> {
    let found = i32::try_from(id).ok().and_then(|id| Process::new(id).ok());
    let Some((Ok(status), Ok(stat))) = found.map(|process| (process.status(), process.stat()))
    else {
        bail!("no process has pid {id}: look it up with `ps` or `pgrep`");
    };
    if stat.flags & KERNEL_THREAD != 0 {
        bail!("pid {id} is a kernel thread: name a process of the job");
    }
    if status.tgid as u32 == std::process::id() {
        bail!("pid {id} is segtrace itself: name a process of the job");
    }
    Ok(status.tgid as u32)
}

pub fn program(pid: u32) -> Program {
    // Empty for a process that has just ended.
    let read = |name: &str| {
        let filled = |path: &Path| fs::read(path).ok().filter(|bytes| !bytes.is_empty());
        through_any_thread(pid, name, filled).unwrap_or_default()
    };
    program::parse(Block::whole(&read("cmdline")), Block::whole(&read("environ")))
}

/// Opens `/proc/PID/name`, or else another thread's: a main thread that has exited shows nothing.
pub fn through_any_thread<T>(pid: u32, name: &str, open: impl Fn(&Path) -> Option<T>) -> Option<T> {
    open(Path::new(&format!("/proc/{pid}/{name}"))).or_else(|| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?;
        // The main thread comes first, and one of the next few is as good as any.
        threads.flatten().skip(1).take(4).find_map(|thread| open(&thread.path().join(name)))
    })
}

/// Has no supplementary groups if the process has ended.
pub fn user(pid: u32, identity: &Identity) -> User {
    let status = Process::new(pid as i32).and_then(|process| process.status()).ok();
    let groups = status.filter(|status| status.euid == identity.uid).map(|status| status.groups);
    User { uid: identity.uid, gid: identity.gid, groups: groups.unwrap_or_default() }
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    Some(Process::new(pid as i32).ok()?.statm().ok()?.resident * segtrace_common::PAGE_SIZE)
}

/// A [`What::Bound`] for each named unix socket that the adopted processes hold.
pub fn bound_sockets(events: &[Event]) -> Vec<Event> {
    let mut adopted: Vec<_> = events
        .iter()
        .filter_map(|event| match &event.what {
            What::Adopted(identity, _) => Some((identity.started, event)),
            _ => None,
        })
        .collect();
    // Children inherit their parent's sockets, so the oldest holder is the owner.
    adopted.sort_by_key(|&(started, _)| started);
    let (mut tables, mut seen, mut bound) = (HashMap::new(), HashSet::new(), Vec::new());
    for (_, event) in adopted {
        let Ok(process) = Process::new(event.pid as i32) else { continue };
        let network = fs::read_link(format!("/proc/{}/ns/net", event.pid)).ok();
        let names = tables.entry(network).or_insert_with(|| socket_names(&process));
        for descriptor in process.fd().into_iter().flatten().flatten() {
            if let FDTarget::Socket(inode) = descriptor.target
                && let Some(name) = names.get(&inode)
                && seen.insert(name.clone())
            {
                bound.push(Event { what: What::Bound(name.clone()), ..*event });
            }
        }
    }
    bound
}

fn socket_names(process: &Process) -> HashMap<u64, String> {
    let sockets = process.unix().unwrap_or_default().into_iter();
    sockets
        .filter_map(|socket| Some((socket.inode, socket.path?.to_string_lossy().into_owned())))
        .collect()
}

/// Its path in each hierarchy.
pub fn cgroups(pid: u32) -> Vec<String> {
    let cgroups = Process::new(pid as i32).and_then(|process| process.cgroups());
    cgroups.into_iter().flatten().map(|cgroup| cgroup.pathname).collect()
}
