//! What a process, its descendants and its BPF objects use.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::libc;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::background::Background;
use super::empty_hooks::bpf;

/// The unit of the times in `/proc`, on every architecture.
const TICK: Duration = Duration::from_millis(10);

/// The kernel times BPF programs for as long as this is open.
pub fn time_bpf_programs() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: libc::c_int = 32;
    const RUN_TIME: u64 = 0;
    bpf(BPF_ENABLE_STATS, &[RUN_TIME]).context("BPF_ENABLE_STATS")
}

/// The time of the programs that a process holds, while [`time_bpf_programs`] counted it.
pub fn bpf_time(pid: u32) -> Duration {
    Duration::from_nanos(sum_of_bpf_objects(pid, "prog_id", "run_time_ns"))
}

#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub processes: Duration,
    pub bpf: Duration,
}

impl Cpu {
    /// Since its start, with the descendants that have ended.
    pub fn of(root: &Background) -> Self {
        let own = |pid: u32| {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed())).ok()?;
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            // cutime and cstime, which are fields 16 and 17.
            let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
            let ticks: u32 = ticks.filter_map(|ticks| ticks.parse::<u32>().ok()).sum();
            Some(Duration::from(clock.now().ok()?) + TICK * ticks)
        };
        Self {
            processes: family(root.pid()).into_iter().filter_map(own).sum(),
            bpf: bpf_time(root.pid()),
        }
    }

    /// What each of `roots` uses during the next `span`.
    pub fn during<const N: usize>(
        span: Duration,
        mut roots: [&mut Background; N],
    ) -> Result<[Self; N]> {
        let mut used = roots.each_ref().map(|root| Self::of(root));
        thread::sleep(span);
        for (root, used) in roots.iter_mut().zip(&mut used) {
            let now = Self::of(root);
            used.processes = now.processes.saturating_sub(used.processes);
            used.bpf = now.bpf.saturating_sub(used.bpf);
            root.ensure_alive()?;
        }
        Ok(used)
    }

    pub fn total(self) -> Duration {
        self.processes + self.bpf
    }

    pub fn percent_of(self, whole: Duration) -> f64 {
        100.0 * self.total().div_duration_f64(whole)
    }
}

impl std::ops::AddAssign for Cpu {
    fn add_assign(&mut self, other: Self) {
        self.processes += other.processes;
        self.bpf += other.bpf;
    }
}

impl std::fmt::Display for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [processes, bpf] = [self.processes, self.bpf].map(|time| time.as_secs_f64() * 1e3);
        write!(f, "{processes:.1} ms in processes + {bpf:.1} ms in BPF programs")
    }
}

/// The anonymous resident memory of `root` and its descendants, in MB.
pub fn anonymous_mb(root: &Background) -> f64 {
    let kib = |pid| field(&fs::read_to_string(format!("/proc/{pid}/status")).ok()?, "RssAnon");
    // Until its exec, a worker that is being started shows the memory of `root` as its own.
    let words = |pid| fs::read(format!("/proc/{pid}/cmdline")).ok();
    let is_own = |&pid: &u32| pid == root.pid() || words(pid) != words(root.pid());
    family(root.pid()).into_iter().filter(is_own).filter_map(kib).sum::<u64>() as f64 * 1024.0 / 1e6
}

/// The memory of the BPF maps that `root` holds, in MB.
pub fn maps_mb(root: &Background) -> f64 {
    sum_of_bpf_objects(root.pid(), "map_id", "memlock") as f64 / 1e6
}

pub fn descriptors(root: &Background) -> usize {
    let count = |pid| Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count());
    family(root.pid()).into_iter().filter_map(count).sum()
}

pub fn family(root: u32) -> Vec<u32> {
    let children = read_each(&format!("/proc/{root}/task"), "/children");
    let children: Vec<u32> =
        children.iter().flat_map(|it| it.split(' ')).filter_map(|pid| pid.parse().ok()).collect();
    children.into_iter().flat_map(family).chain([root]).collect()
}

/// Counts each object once, however many descriptors lead to it.
fn sum_of_bpf_objects(pid: u32, id: &str, value: &str) -> u64 {
    let infos = read_each(&format!("/proc/{pid}/fdinfo"), "");
    let objects = infos.iter().filter_map(|info| field(info, id).zip(field(info, value)));
    objects.collect::<HashMap<_, _>>().values().sum()
}

/// Reads the file at each path in `folder`, with `suffix` added.
fn read_each(folder: &str, suffix: &str) -> Vec<String> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(|it| fs::read_to_string(format!("{}{suffix}", it.display())).ok()).collect()
}

/// The number in the line `name:  123 kB`.
fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}
