//! A process's private memory over its whole life, in a bounded number of points.

use std::time::Duration;

use segtrace_common::PAGE_SIZE;

use crate::model::BootTime;

const MOST_POINTS: usize = 64;
const LEAST_SPACING: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryHistory {
    /// The anonymous pages that it still shares with the process that forked it.
    shared_pages: u64,
    /// When that was last known exactly.
    pub measured_at: BootTime,
    awaits_measurement: bool,
    /// Becomes the first point. Most forks never get a second.
    forked_at: Option<BootTime>,
    /// In pages. The last is the latest, however soon after the one before it.
    points: Vec<(BootTime, u64)>,
}

impl MemoryHistory {
    pub(crate) fn of_fork(time: BootTime, anonymous_pages: u64) -> Self {
        Self {
            shared_pages: anonymous_pages,
            forked_at: Some(time),
            measured_at: time,
            ..Self::default()
        }
    }

    /// How much of its memory it shares is not known until it is measured.
    pub(crate) fn of_adopted_fork() -> Self {
        Self { awaits_measurement: true, ..Self::default() }
    }

    pub(crate) fn note(&mut self, time: BootTime, anonymous_pages: u64) {
        if self.awaits_measurement {
            return;
        }
        self.points.extend(self.forked_at.take().map(|time| (time, 0)));
        // A measurement may have overtaken the samples before it.
        let time = self.points.last().map_or(time, |&(last, _)| last.max(time));
        // A page that it has freed is shared no more.
        self.shared_pages = self.shared_pages.min(anonymous_pages);
        if let [(first, _), .., (before, _), (last, _)] = self.points[..]
            && last.since(before) < (time.since(first) / MOST_POINTS as u32).max(LEAST_SPACING)
        {
            self.points.pop();
        }
        self.points.push((time, anonymous_pages - self.shared_pages));
        if self.points.len() > MOST_POINTS {
            let gap = |&at: &usize| self.points[at + 1].0.since(self.points[at - 1].0);
            let densest = (1..self.points.len() - 1).min_by_key(gap);
            densest.map(|at| self.points.remove(at));
        }
    }

    /// A page that is copied on a write changes no counter, so only a walk through them tells.
    pub(crate) fn note_measurement(&mut self, time: BootTime, anonymous: u64, private: u64) {
        (self.shared_pages, self.awaits_measurement) = (anonymous.saturating_sub(private), false);
        self.note(time, anonymous);
        self.measured_at = time;
    }

    /// In bytes.
    pub(crate) fn points(&self) -> impl Iterator<Item = (BootTime, u64)> {
        self.points.iter().map(|&(time, pages)| (time, pages.saturating_mul(PAGE_SIZE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// A week of samples leaves points all over that week, and the very last.
    #[test]
    fn covers_the_whole_life() {
        let (mut history, week) = (MemoryHistory::default(), 7 * 24 * 3600);
        (1..=week).for_each(|second| history.note(BootTime(second * SECOND), second));
        let seconds: Vec<u64> = history.points().map(|(time, _)| time.0 / SECOND).collect();
        assert!(seconds.len() <= MOST_POINTS);
        assert_eq!((seconds[0], seconds[seconds.len() - 1]), (1, week));
        assert!(seconds.windows(2).all(|pair| pair[1] - pair[0] < week / 20), "{seconds:?}");
    }

    /// A child owns what it has allocated or copied, and not what it inherited.
    #[test]
    fn leaves_out_what_is_shared() {
        let mut history = MemoryHistory::of_fork(BootTime(SECOND), 1000);
        history.note(BootTime(2 * SECOND), 1010);
        history.note_measurement(BootTime(3 * SECOND), 1010, 400);
        history.note(BootTime(4 * SECOND), 1020);
        let pages = history.points().map(|(_, bytes)| bytes / PAGE_SIZE);
        assert_eq!(Vec::from_iter(pages), [0, 10, 400, 410]);
    }
}
