//! The captures of caught exceptions and of calls of `sys.exit`. Nobody reads one until its job fails.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::model::BootTime;
use crate::model::capture::{Capture, Region};
use crate::recorder::process::ProcessId;

const MOST_BYTES: usize = 8 << 20;
const MOST_OF_A_PROCESS: usize = 4;
/// That one failure has read.
const MOST_TAKEN: usize = 24;
/// For a region's path, and for what the allocator adds to a piece of memory.
const OVERHEAD_BYTES: usize = 128;

struct Entry {
    process: ProcessId,
    uid: u32,
    time: BootTime,
    capture: Arc<Capture>,
    bytes: usize,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Held(VecDeque<Entry>);

impl Held {
    pub(super) fn add(
        &mut self,
        process: ProcessId,
        uid: u32,
        time: BootTime,
        mut capture: Capture,
    ) {
        if capture.trigger.is_of_exception() {
            // With no stack to unwind, only its files of code are needed.
            let code = capture.regions.iter().filter(|region| region.file.is_some());
            let code: HashSet<_> = code.filter_map(|region| region.key).collect();
            capture.regions.retain(|region| region.key.is_some_and(|key| code.contains(&key)));
            capture.regions.shrink_to_fit();
        }
        let bytes = capture.regions.len() * (size_of::<Region>() + OVERHEAD_BYTES / 4)
            + capture.memory.sizes().map(|size| size + OVERHEAD_BYTES).sum::<usize>();
        self.0.push_back(Entry { process, uid, time, capture: Arc::new(capture), bytes });
        if self.0.iter().filter(|entry| entry.process == process).count() > MOST_OF_A_PROCESS {
            self.drop_oldest(|entry| entry.process == process);
        }
        while self.0.iter().map(|entry| entry.bytes).sum::<usize>() > MOST_BYTES {
            let mut by_user: HashMap<u32, usize> = HashMap::new();
            self.0.iter().for_each(|entry| *by_user.entry(entry.uid).or_default() += entry.bytes);
            let heaviest = by_user.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(uid, _)| uid);
            self.drop_oldest(|entry| Some(entry.uid) == heaviest);
        }
    }

    fn drop_oldest(&mut self, among: impl Fn(&Entry) -> bool) {
        self.0.iter().position(among).and_then(|at| self.0.remove(at));
    }

    /// They stay: the job may get over this failure, and meet one of them later.
    pub(super) fn latest(
        &self,
        since: BootTime,
        is_wanted: impl Fn(ProcessId) -> bool,
    ) -> impl Iterator<Item = (ProcessId, BootTime, Arc<Capture>)> {
        let wanted =
            self.0.iter().rev().filter(move |it| it.time >= since && is_wanted(it.process));
        wanted.take(MOST_TAKEN).map(|it| (it.process, it.time, Arc::clone(&it.capture)))
    }

    pub(crate) fn prune(&mut self, now: BootTime) {
        self.0.retain(|entry| now.since(entry.time) <= super::LEADS_TO_END_WITHIN);
    }

    /// A process that runs another program has left those behind, and may be another user's.
    pub(crate) fn forget(&mut self, process: ProcessId) {
        self.0.retain(|entry| entry.process != process);
    }
}
