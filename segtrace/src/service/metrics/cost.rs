//! What segtrace's processes take of the host.

use procfs::process::{Process, Stat};
use procfs::{ProcResult, page_size, ticks_per_second};

#[derive(Default)]
pub(crate) struct Cost {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
}

/// The collector's, and its children's. Their CPU time includes that of those that have ended.
pub(crate) fn measure() -> ProcResult<(Cost, Cost)> {
    let myself = Process::myself()?;
    // First, so that a child that is reaped meanwhile is missed rather than counted twice.
    let own = myself.stat()?;
    let pids = myself.tasks()?.flatten().flat_map(|thread| thread.children().unwrap_or_default());
    let children: Vec<Stat> =
        pids.filter_map(|pid| Process::new(pid.cast_signed()).ok()?.stat().ok()).collect();
    let alive = |stat: &Stat| stat.utime + stat.stime;
    let reaped = |stat: &Stat| (stat.cutime + stat.cstime).unsigned_abs();
    let cost = |ticks: u64, pages: u64| Cost {
        cpu_seconds: ticks as f64 / ticks_per_second() as f64,
        resident_bytes: pages * page_size(),
    };
    let ticks = children.iter().map(|child| alive(child) + reaped(child)).sum::<u64>();
    let pages = children.iter().map(|child| child.rss).sum();
    Ok((cost(alive(&own), own.rss), cost(reaped(&own) + ticks, pages)))
}
