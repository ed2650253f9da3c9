//! Measures now and then how much of a forked process's memory is its own.
//!
//! The kernel walks every page for that, so it is done off the loop and within a budget.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::live::{self, PrivatePages};
use crate::model::BootTime;
use crate::recorder::{Process, ProcessId, Recorder};

/// Measuring takes one part in this many of one CPU's time.
const SHARE: u32 = 1000;
/// What has not been used of that share can be used for this long.
const SAVED_FOR: Duration = Duration::from_secs(100);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A process is measured this often in the time that it has lived so far.
const TIMES_IN_A_LIFE: u32 = 16;
/// One may wait for a process whose memory is locked.
const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct MemoryMeter {
    running: Vec<(ProcessId, BootTime, JoinHandle<Option<PrivatePages>>)>,
    /// When the measurements so far will have been paid for.
    paid_at: BootTime,
}

impl MemoryMeter {
    /// Called for a process that is running, since only that one can have changed.
    pub(crate) fn consider(&mut self, process: &Process, now: BootTime) {
        let pause = (now.since(process.identity.started) / TIMES_IN_A_LIFE).max(LEAST_PAUSE);
        if process.identity.forked
            && self.paid_at <= now
            && now.since(process.memory.measured_at) >= pause
            && self.running.len() < MOST_AT_ONCE
            && self.running.iter().all(|(id, ..)| *id != process.id)
        {
            let pid = process.pid;
            let thread = thread::Builder::new().name("memory".into());
            let started = thread.spawn(move || live::private_pages(pid));
            self.running.extend(started.map(|thread| (process.id, now, thread)));
        }
    }

    pub(crate) fn deliver(&mut self, recorder: &mut Recorder, now: BootTime) {
        for (id, began, thread) in self.running.extract_if(.., |(.., it)| it.is_finished()) {
            let pages = thread.join().ok().flatten();
            let cost = pages.map_or(LEAST_PAUSE / SHARE, |pages| pages.cpu_time);
            self.paid_at = self.paid_at.max(now.back(SAVED_FOR)) + cost.saturating_mul(SHARE);
            if let Some(PrivatePages { anonymous, private, .. }) = pages {
                recorder.note_private_memory(id, began, anonymous, private);
            }
        }
    }
}
