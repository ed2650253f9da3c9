//! The threads of a dying process that have not sent themselves. Their process is still in `/proc`.

use std::fs;

use crate::model::capture::Capture;
use crate::report::StuckThread;

impl Capture {
    /// Whether one is only waiting for a CPU.
    pub fn has_runnable_straggler(&self) -> bool {
        self.stragglers().any(|(_, state)| state == 'R')
    }

    pub fn find_stuck_threads(&mut self) {
        if self.threads.len() < self.expected_threads as usize {
            let describe = |(tid, _)| StuckThread {
                tid,
                name: self.thread_file(tid, "comm").trim_end_matches('\n').to_owned(),
                waiting_in: Some(self.thread_file(tid, "wchan")).filter(|name| name.len() > 1),
            };
            self.stuck_threads = self.stragglers().map(describe).collect();
        }
    }

    /// With the letters of their states.
    fn stragglers(&self) -> impl Iterator<Item = (u32, char)> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|&tid| self.threads.iter().all(|thread| thread.tid != tid))
            .filter_map(|tid| {
                // Unlike `stat`, this file takes no lock that a stuck thread may hold.
                let status = self.thread_file(tid, "status");
                Some((tid, status.split_once("\nState:\t")?.1.chars().next()?))
            })
            .filter(|(_, state)| !matches!(state, 'Z' | 'X'))
    }

    /// Empty for a thread that has just ended.
    fn thread_file(&self, tid: u32, name: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/task/{tid}/{name}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
