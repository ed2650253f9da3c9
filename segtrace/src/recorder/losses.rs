//! What was dropped of each process's records, and when.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::Recorder;
use super::process::ProcessId;
use crate::model::BootTime;
use crate::model::event::Loss;

/// Beyond this many counts, the oldest go before their time.
const MOST_COUNTS: usize = 65_536;

#[derive(Default)]
pub struct Losses(VecDeque<(ProcessId, Loss)>);

impl Losses {
    pub fn prune(&mut self, cutoff: BootTime) {
        self.0.retain(|(_, loss)| loss.time >= cutoff);
    }

    /// By what was lost.
    pub fn sum(
        &self,
        since: BootTime,
        is_wanted: impl Fn(ProcessId) -> bool,
    ) -> BTreeMap<&'static str, u64> {
        let mut sums = BTreeMap::new();
        for (_, loss) in self.0.iter().filter(|(id, loss)| loss.time >= since && is_wanted(*id)) {
            *sums.entry(loss.what).or_default() += loss.count;
        }
        sums
    }
}

impl Recorder {
    /// Their processes may have ended since.
    pub fn note_losses(&mut self, losses: Vec<Loss>) {
        if losses.is_empty() {
            return;
        }
        let latest: HashMap<_, _> =
            self.tracker.processes.all().map(|it| (it.pid, it.id)).collect();
        let Losses(counts) = &mut self.tracker.losses;
        counts.extend(losses.into_iter().filter_map(|loss| Some((*latest.get(&loss.pid)?, loss))));
        counts.drain(..counts.len().saturating_sub(MOST_COUNTS));
    }
}
