//! The captures that wait for a worker, within a budget that users and crashes share fairly.

use segtrace_common::FileKey;

use crate::model::capture::Capture;
use crate::model::{BootTime, largest_user};

/// Packed, this holds some hundreds of PyTorch's processes.
const BUDGET_BYTES: usize = 24 << 20;
/// What the recorder keeps of a failure while its capture waits.
const OVERHEAD_BYTES: usize = 12 << 10;

/// What tells crashes apart before their stacks are read.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub uid: u32,
    thread_name: String,
    /// The file and offset of the instruction.
    code: Option<(FileKey, u64)>,
}

impl Site {
    /// Whether a worker that has read one will know most frames of the other.
    pub(crate) fn is_near(&self, other: &Self) -> bool {
        let file = |site: &Self| site.code.map(|(file, _)| file);
        (self.uid, &self.thread_name, file(self)) == (other.uid, &other.thread_name, file(other))
    }

    pub(crate) fn of(capture: &Capture) -> Self {
        let thread_name = capture.threads.first().map(|it| it.name.clone()).unwrap_or_default();
        Self { uid: capture.user.uid, thread_name, code: capture.instruction() }
    }
}

pub(crate) struct Entry<T> {
    pub site: Site,
    pub bytes: usize,
    /// For one that has been tried before.
    pub retry_at: Option<BootTime>,
    pub task: T,
}

pub(crate) struct Queue<T> {
    /// Oldest first, each with its round. A round takes one capture of each site.
    entries: Vec<(u64, Entry<T>)>,
    round: u64,
    bytes: usize,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        Self { entries: Vec::new(), round: 0, bytes: 0 }
    }

    /// Gives those that had to make room.
    pub(crate) fn push(&mut self, entry: Entry<T>) -> Vec<T> {
        let last_alike = self.entries.iter().rfind(|(_, it)| it.site == entry.site);
        let round = last_alike.map_or(0, |(round, _)| round + 1).max(self.round);
        self.bytes += entry.bytes + OVERHEAD_BYTES;
        self.entries.push((round, entry));
        std::iter::from_fn(|| self.take_excess()).collect()
    }

    /// The next of those for which `workers_of` their user gives a number. The user with the
    /// fewest goes first, and a retry last.
    pub(crate) fn pop(
        &mut self,
        workers_of: impl Fn(&Entry<T>) -> Option<usize>,
    ) -> Option<Entry<T>> {
        let ranks = self.entries.iter().enumerate().filter_map(|(index, (round, entry))| {
            Some((entry.retry_at.is_some(), workers_of(entry)?, *round, index))
        });
        let (_, _, round, index) = ranks.min()?;
        self.round = self.round.max(round);
        Some(self.remove(index))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.bytes = 0;
        self.entries.drain(..).map(|(_, entry)| entry.task)
    }

    /// Of the user who holds most, a retry, or else the last of the longest line. Their last stays.
    fn take_excess(&mut self) -> Option<T> {
        if self.bytes <= BUDGET_BYTES {
            return None;
        }
        let sizes = self.iter().map(|entry| (entry.site.uid, entry.bytes + OVERHEAD_BYTES));
        let (uid, _) = largest_user(sizes).filter(|&(_, count)| count > 1)?;
        let theirs = self.entries.iter().enumerate().filter(|(_, (_, it))| it.site.uid == uid);
        let (index, _) = theirs.max_by_key(|(_, (round, it))| (it.retry_at.is_some(), *round))?;
        Some(self.remove(index).task)
    }

    fn remove(&mut self, index: usize) -> Entry<T> {
        let (_, entry) = self.entries.remove(index);
        self.bytes -= entry.bytes + OVERHEAD_BYTES;
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(uid: u32, name: &'static str, bytes: usize) -> Entry<&'static str> {
        let site = Site { uid, thread_name: name.into(), code: None };
        Entry { site, bytes, retry_at: None, task: name }
    }

    /// A crash loop is bounded, and neither holds up nor pushes out another crash, of any user.
    #[test]
    fn a_crash_loop_holds_up_no_other_crash() {
        let mut queue = Queue::new();
        let looping = (0..1000).map(|_| entry(1, "loop", 1 << 20));
        let others = [entry(1, "own", 1 << 20), entry(2, "another's", 4 << 20)];
        let dropped: Vec<_> = looping.chain(others).flat_map(|entry| queue.push(entry)).collect();
        assert!(dropped.len() > 950 && dropped.iter().all(|name| *name == "loop"));
        assert!(queue.bytes <= BUDGET_BYTES);
        let served = [(); 4].map(|()| queue.pop(|_| Some(0)).unwrap().task);
        assert_eq!(served, ["loop", "own", "another's", "loop"]);
    }

    /// Small captures are not limited by their number, and one that is over the budget is kept.
    #[test]
    fn the_budget_is_in_bytes() {
        let mut queue = Queue::new();
        assert!((0..500).all(|_| queue.push(entry(1, "rank", 20 << 10)).is_empty()));
        assert!(queue.push(entry(2, "huge", 2 * BUDGET_BYTES)).is_empty());
    }
}
