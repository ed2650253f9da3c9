//! Whose memory grew before it ran out, how fast, and where.

use std::collections::HashMap;

use super::{Case, frames};
use crate::report::{Frame, PrivateMemory, Process, units};

const LEAST_BYTES: u64 = 16 << 20;
/// With fewer rises than this among its samples, they say nothing of where it grew.
const LEAST_RISES: usize = 8;

/// The rise of one process's private memory that ended at the failure.
#[derive(Clone, Copy)]
pub(crate) struct Growth<'a> {
    pub process: &'a Process,
    from: PrivateMemory,
    to: PrivateMemory,
    /// It came in the last moments, after a life without.
    pub is_sudden: bool,
}

impl<'a> Growth<'a> {
    /// The first half of a life is left out, since every process grows as it starts.
    pub(crate) fn of(process: &'a Process) -> Option<Self> {
        let points =
            &process.memory_history[..process.memory_history.partition_point(|it| it.time_ns <= 0)];
        let (first, &to) = (points.first()?, points.last()?);
        let life = to.time_ns.saturating_sub(first.time_ns);
        let before = |span: i64| {
            let from = *points.iter().rfind(|it| it.time_ns <= to.time_ns.saturating_sub(span))?;
            Some(Self { process, from, to, is_sudden: false })
        };
        let (steady, late) = (before(life / 2)?, before(life / 10)?);
        let is_sudden =
            late.bytes() >= steady.bytes() / 10 * 8 && late.from.time_ns > steady.from.time_ns;
        let growth = if is_sudden { Self { is_sudden, ..late } } else { steady };
        let has_stopped = before(life / 4)?.bytes() < growth.bytes() / 8;
        (!has_stopped && growth.bytes() >= LEAST_BYTES.max(to.private_bytes.get() / 20))
            .then_some(growth)
    }

    /// A process that sleeps is not sampled, so a rise across a gap may have come at its very start.
    pub(crate) fn was_seen(&self) -> bool {
        let between = self.from.time_ns.saturating_add(1)..self.to.time_ns;
        self.process.memory_history.iter().any(|point| between.contains(&point.time_ns))
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.to.private_bytes.get().saturating_sub(self.from.private_bytes.get())
    }

    /// `grew from 310 MiB to 640 MiB in the last 14 s, by 24 MiB a second`
    pub(crate) fn told(&self) -> String {
        let span = self.to.time_ns.abs_diff(self.from.time_ns).max(1);
        let [from, to] = [self.from, self.to].map(|it| units::bytes(it.private_bytes.get()));
        let per_second = self.bytes() as f64 * 1e9 / span as f64;
        let (seconds, unit) = match per_second {
            1e6.. => (1.0, "a second"),
            2e4.. => (60.0, "a minute"),
            _ => (3600.0, "an hour"),
        };
        let rate = units::bytes((per_second * seconds) as u64);
        format!("grew from {from} to {to} in the last {}, by {rate} {unit}", units::duration(span))
    }

    /// A sentence on the line at which it grew.
    pub(crate) fn place(&self, case: &Case) -> Option<String> {
        let last = self.process.threads.first().and_then(|it| frames::python_line(&it.frames));
        let Some(line) = self.most_rising_line(case) else {
            return Some(format!("When memory ran out it was in {}.", frames::with_source(last?)));
        };
        // A sample has no source line.
        let quoted = last.filter(|last| (&last.file, last.line) == (&line.file, line.line));
        Some(format!("It rose most in {}.", frames::with_source(quoted.unwrap_or(line))))
    }

    /// Each new peak of its memory counts for the line that was sampled then.
    fn most_rising_line<'b>(&self, case: &Case<'b>) -> Option<&'b Frame> {
        let (profile, pid) = (case.report.profile.as_ref()?, self.process.pid);
        let samples = profile.samples.iter().filter(|sample| sample.pid == pid);
        let stacks: HashMap<i64, u32> =
            samples.map(|sample| (sample.time_ns, sample.stack)).collect();
        let mut points =
            profile.memory.iter().filter(|it| it.pid == pid && it.time_ns >= self.from.time_ns);
        let (mut peak, mut rises) = (points.next()?.resident_bytes.get(), Vec::new());
        for point in points {
            let rise = point.resident_bytes.get().saturating_sub(peak);
            peak += rise;
            let stack = stacks.get(&point.time_ns).filter(|_| rise != 0);
            rises.extend(
                stack.and_then(|&it| Some((frames::python_line_of(profile.frames_of(it))?, rise))),
            );
        }
        let mut by_line: HashMap<_, (u64, &Frame)> = HashMap::new();
        for &(line, rise) in &rises {
            by_line.entry((&line.file, line.line)).or_insert((0, line)).0 += rise;
        }
        let total: u64 = rises.iter().map(|(_, rise)| rise).sum();
        let (_, line) = by_line.into_values().find(|(rise, _)| *rise > total / 2)?;
        (rises.len() >= LEAST_RISES).then_some(line)
    }
}
