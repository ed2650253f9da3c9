//! Counts what is dropped in user space, for the host's metrics and for each job's report.

use std::collections::HashMap;

use super::BootTime;
use super::event::Loss;

/// Of one kind of record.
pub struct LossCounter {
    what: &'static str,
    total: u64,
    /// By pid, since they were last taken.
    recent: HashMap<u32, Loss>,
}

impl LossCounter {
    pub fn new(what: &'static str) -> Self {
        Self { what, total: 0, recent: HashMap::new() }
    }

    pub fn add(&mut self, pid: u32, time: BootTime, count: u64) {
        self.total += count;
        let loss = self.recent.entry(pid).or_insert(Loss { pid, time, what: self.what, count: 0 });
        (loss.time, loss.count) = (loss.time.max(time), loss.count + count);
    }

    pub fn take_recent(&mut self) -> impl Iterator<Item = Loss> + use<> {
        std::mem::take(&mut self.recent).into_values()
    }

    /// Its name, and the count since the start.
    pub fn total(&self) -> (&'static str, u64) {
        (self.what, self.total)
    }
}
