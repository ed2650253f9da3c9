//! Shares the workers among crashes, so that one that repeats in a loop holds up no other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use segtrace_common::FileKey;
use tokio::sync::Semaphore;

use crate::model::capture::Capture;

/// Each can take a hundred megabytes.
const WORKERS_AT_ONCE: usize = 2;
/// Each holds its capture while it waits.
const MOST_ALIKE: usize = 64;

/// What tells crashes apart before their stacks are read.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Site {
    uid: u32,
    thread_name: String,
    /// The file and offset of the instruction.
    code: Option<(FileKey, u64)>,
}

impl Site {
    pub fn of(capture: &Capture) -> Self {
        let Some(thread) = capture.threads.first() else { return Self::default() };
        let address = thread.handled.first().unwrap_or(&thread.stop).registers.rip;
        let region = capture.regions.iter().find(|region| region.range.contains(&address));
        let code = region.and_then(|region| {
            Some((region.key?, region.offset.wrapping_add(address - region.range.start)))
        });
        Self { uid: capture.user.uid, thread_name: thread.name.clone(), code }
    }
}

/// Semaphores are fair, so the first failure has its stacks first.
pub struct Queue {
    workers: Arc<Semaphore>,
    /// A crash queues behind its like, and only then for a worker.
    queues: HashMap<Site, Weak<Semaphore>>,
}

pub struct Ticket {
    queue: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

impl Queue {
    pub fn new() -> Self {
        Self { workers: Arc::new(Semaphore::new(WORKERS_AT_ONCE)), queues: HashMap::new() }
    }

    /// None if too many of its like are waiting.
    pub fn ticket(&mut self, site: Site) -> Option<Ticket> {
        self.queues.retain(|_, queue| queue.strong_count() != 0);
        let known = self.queues.entry(site).or_default();
        if known.strong_count() >= MOST_ALIKE {
            return None;
        }
        let queue = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(WORKERS_AT_ONCE)));
        *known = Arc::downgrade(&queue);
        Some(Ticket { queue, workers: Arc::clone(&self.workers) })
    }
}

impl Ticket {
    pub async fn in_turn<T>(self, work: impl Future<Output = T>) -> T {
        let _place = self.queue.acquire().await;
        let _worker = self.workers.acquire().await;
        work.await
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    /// A crash that comes after a loop's waits only for those at work, and the loop's are bounded.
    #[test]
    fn a_crash_loop_holds_up_no_other_crash() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (mut queue, mut running) = (Queue::new(), JoinSet::new());
        for uid in std::iter::repeat_n(1, 1000).chain([2]) {
            if let Some(ticket) = queue.ticket(Site { uid, ..Site::default() }) {
                let work = async move {
                    for _ in 0..10 {
                        yield_now().await;
                    }
                    uid
                };
                running.spawn_on(ticket.in_turn(work), runtime.handle());
            }
        }
        let served = runtime.block_on(running.join_all());
        assert_eq!(served.len(), MOST_ALIKE + 1);
        assert!(served[..2 * WORKERS_AT_ONCE].contains(&2), "{served:?}");
        assert!(queue.ticket(Site { uid: 1, ..Site::default() }).is_some());
    }
}
