//! What segtrace writes to stderr: its own lines, and the texts of reports.
//!
//! After [`start`] a thread does the writing, so that a reader who stalls holds up nobody.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;

use crate::report::units;
use crate::views::inert;

/// Starts each line of a text that may quote a job, so that it cannot pass for one of segtrace's.
pub(crate) const MARGIN: &str = "| ";
/// How long to wait for a slow reader where nothing else is pressing.
pub(crate) const FLUSH_WITHIN: Duration = Duration::from_secs(5);
const QUEUE_BYTES: usize = 2 << 20;
/// Texts may fill only this much of the queue, which leaves room for the incidents' lines.
const QUEUE_BYTES_FOR_TEXTS: usize = QUEUE_BYTES / 2;
/// Docker splits a line at 16 KiB and journald at 48, and a job could choose how the rest starts.
const LINE_BYTES: usize = 12 << 10;

static QUEUE: Mutex<Queue> = Mutex::new(Queue { entries: VecDeque::new(), bytes: 0 });
static QUEUE_CHANGED: Condvar = Condvar::new();
/// Set once the thread runs.
static REPORT_MARGIN: OnceLock<&str> = OnceLock::new();

/// Starts the writing thread. From here on each line of a report's text starts with `margin`.
pub(crate) fn start(margin: &'static str) -> io::Result<()> {
    thread::Builder::new().name("log".into()).spawn(write_queued)?;
    REPORT_MARGIN.get_or_init(|| margin);
    Ok(())
}

/// Waits until all that was said is written, or for `within`.
pub(crate) fn flush(within: Duration) {
    drop(QUEUE_CHANGED.wait_timeout_while(queue(), within, |queue| queue.bytes != 0));
}

/// One line of segtrace's own. It may quote a job's text, but must not start with it.
pub(crate) fn say(message: impl Display) {
    send(with_margin(&format!("segtrace: {}", inert(&message.to_string())), ""), QUEUE_BYTES);
}

/// A report's text, or a part of it. It is written at once, so that the job's own output does not
/// land in the middle.
pub(crate) fn print_report(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
    let mut text =
        anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&io::stderr()));
    // Writing to memory does not fail.
    _ = write(&mut text);
    let margin = REPORT_MARGIN.get().unwrap_or(&"");
    send(with_margin(&String::from_utf8_lossy(&text.into_inner()), margin), QUEUE_BYTES_FOR_TEXTS);
}

/// Takes the records of `--verbose`, one in each write.
pub(crate) struct Diagnostics;

impl Write for Diagnostics {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(record);
        let lines: Vec<_> = text.lines().map(inert).collect();
        send(with_margin(&lines.join(&format!("\n{MARGIN}")), ""), QUEUE_BYTES_FOR_TEXTS);
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line that is too long goes on in the next, after [`MARGIN`].
fn with_margin(text: &str, margin: &str) -> String {
    let mut lines = String::new();
    for mut rest in text.lines() {
        lines += if rest.is_empty() { margin.trim_end() } else { margin };
        while rest.len() > LINE_BYTES {
            let (part, after) = rest.split_at(rest.floor_char_boundary(LINE_BYTES));
            lines.extend([part, "\n", MARGIN]);
            rest = after;
        }
        lines.extend([rest, "\n"]);
    }
    lines
}

fn send(text: String, budget: usize) {
    if REPORT_MARGIN.get().is_none() {
        write_out(&text);
    } else if !text.is_empty() {
        queue().push(text, budget);
        QUEUE_CHANGED.notify_all();
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_queued() {
    // With SIGTTOU blocked, a write to the terminal from the background stops nothing either.
    _ = SigSet::all().thread_block();
    loop {
        let waited = QUEUE_CHANGED.wait_while(queue(), |queue| queue.entries.is_empty());
        let Some(entry) = waited.unwrap_or_else(PoisonError::into_inner).entries.pop_front() else {
            continue;
        };
        match &entry {
            Entry::Text(text) => write_out(text),
            Entry::Dropped { lines } => write_out(&format!(
                "segtrace: warning: dropped {} here, as stderr was read too slowly\n",
                units::counted(*lines, "line")
            )),
        }
        queue().bytes -= entry.bytes();
        QUEUE_CHANGED.notify_all();
    }
}

/// Not through `io::Stderr`, whose lock a stalled write would keep from the other threads.
fn write_out(text: &str) {
    let (stderr, mut rest) = (io::stderr(), text.as_bytes());
    while !rest.is_empty() {
        match nix::unistd::write(&stderr, rest).map_err(|errno| io::Error::from(errno).kind()) {
            Ok(written @ 1..) => rest = &rest[written..],
            // A job that shares stderr can make it non-blocking.
            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                _ = poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            // With stderr gone there is nobody to tell.
            _ => return,
        }
    }
}

struct Queue {
    entries: VecDeque<Entry>,
    /// Of the entries, and of the one that is being written.
    bytes: usize,
}

#[derive(Debug, PartialEq)]
enum Entry {
    Text(String),
    Dropped { lines: usize },
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Text(text) = self { text.capacity() } else { 0 }
    }
}

impl Queue {
    /// Drops `text` if `budget` is used up.
    fn push(&mut self, text: String, budget: usize) {
        let entry = match self.entries.back_mut() {
            _ if self.bytes < budget => Entry::Text(text),
            Some(Entry::Dropped { lines }) => return *lines += text.lines().count(),
            _ => Entry::Dropped { lines: text.lines().count() },
        };
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is over its budget is counted in its place, and what has a larger one still gets in.
    #[test]
    fn counts_what_it_drops() {
        let mut queue = Queue { entries: VecDeque::new(), bytes: 0 };
        for (text, budget) in [("a\n", 1), ("b\nc\n", 1), ("d\n", 1), ("e\n", 1000), ("f\n", 1)] {
            queue.push(text.into(), budget);
        }
        let (text, dropped) = (|it: &str| Entry::Text(it.into()), |lines| Entry::Dropped { lines });
        assert_eq!(queue.entries, [text("a\n"), dropped(3), text("e\n"), dropped(1)]);
    }

    /// No line is so long that a log would split it, and every part has the margin.
    #[test]
    fn every_line_has_the_margin() {
        let text = with_margin(&format!("<0>a\n\n{}\n", "€".repeat(10_000)), MARGIN);
        assert!(text.starts_with("| <0>a\n|\n| €"));
        assert!(text.lines().all(|line| line.starts_with('|') && line.len() < 16 << 10));
        assert_eq!(text.matches('€').count(), 10_000);
    }
}
