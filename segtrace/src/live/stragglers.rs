//! The threads of a dying process that have not sent themselves. Their process is still in `/proc`.

use std::collections::HashSet;
use std::fs;

use super::Reader;
use crate::model::capture::Capture;
use crate::report::StuckThread;

impl Reader {
    /// Whether one is only waiting for a CPU.
    pub(crate) fn has_runnable_straggler(&self, capture: &Capture) -> bool {
        let (pid, sent) = (capture.pid, sent(capture));
        let look = move || stragglers(pid, sent).any(|(_, state)| state == 'R');
        self.read(capture.user.uid, pid, look).unwrap_or(false)
    }

    pub(crate) fn stuck_threads(&self, capture: &Capture) -> Vec<StuckThread> {
        if capture.threads.len() >= capture.expected_threads as usize {
            return Vec::new();
        }
        let (pid, sent) = (capture.pid, sent(capture));
        let describe = move |(tid, _)| StuckThread {
            tid,
            name: thread_file(pid, tid, "comm").trim_end_matches('\n').to_owned(),
            waiting_in: Some(thread_file(pid, tid, "wchan")).filter(|name| name.len() > 1),
        };
        let look = move || stragglers(pid, sent).map(describe).collect();
        self.read(capture.user.uid, pid, look).unwrap_or_default()
    }
}

fn sent(capture: &Capture) -> HashSet<u32> {
    capture.threads.iter().map(|thread| thread.tid).collect()
}

/// With the letters of their states.
fn stragglers(pid: u32, sent: HashSet<u32>) -> impl Iterator<Item = (u32, char)> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(move |tid| !sent.contains(tid))
        .filter_map(move |tid| {
            // Unlike `stat`, this file takes no lock that a stuck thread may hold.
            let status = thread_file(pid, tid, "status");
            Some((tid, status.split_once("\nState:\t")?.1.chars().next()?))
        })
        .filter(|(_, state)| !matches!(state, 'Z' | 'X'))
}

/// Empty for a thread that has just ended.
fn thread_file(pid: u32, tid: u32, name: &str) -> String {
    let bytes = fs::read(format!("/proc/{pid}/task/{tid}/{name}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
