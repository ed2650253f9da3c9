//! The hottest Python lines and native functions of a profile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::report::{Frame, FrameKind, Profile};
use crate::views::{names, sampled, units};

const ROWS: usize = 10;
/// Further rows for the user's own lines, whose time is mostly spent in libraries.
const CALLER_ROWS: usize = 5;
/// A job that uses less of one CPU is waiting for something.
const HARDLY_BUSY: f64 = 0.1;

/// `190 samples of 3 threads in 10 s at 19 Hz: 1.00 CPUs busy on average`
pub(crate) fn summary(profile: &Profile) -> String {
    let threads: HashSet<_> = profile.samples.iter().map(|it| (it.pid, it.tid)).collect();
    format!(
        "{} of {} in {} at {} Hz: {:.2} CPUs busy on average",
        units::counted(profile.samples.len(), "sample"),
        units::counted(threads.len(), "thread"),
        units::duration(profile.span_ns()),
        profile.frequency,
        busy_cpus(profile),
    )
}

/// Why there is so little to see, if there is.
pub(crate) fn idleness(profile: &Profile) -> Option<&'static str> {
    (busy_cpus(profile) < HARDLY_BUSY).then_some(
        "The job was hardly on a CPU. Only running threads are sampled, so its time went to \
         waiting: for a GPU, for input, for a lock or for another process.",
    )
}

fn busy_cpus(profile: &Profile) -> f64 {
    profile.cpu_ns(profile.samples.len()) as f64 / profile.span_ns().max(1) as f64
}

/// A Python line or a native function.
pub(crate) struct Row<'a> {
    pub frame: &'a Frame,
    /// Samples in which it is innermost; a Python line's include the native code that it called.
    pub own: usize,
    /// Samples in which it occurs.
    pub total: usize,
}

impl Row<'_> {
    /// Its file and line, or its module.
    pub(crate) fn place(&self) -> String {
        match (self.frame.kind, &self.frame.module) {
            (FrameKind::Python, _) => sampled::source_line(self.frame),
            (FrameKind::Native, Some(module)) if self.frame.function.is_some() => {
                names::short_module(module)
            }
            (FrameKind::Native, _) => "no symbols".to_owned(),
        }
    }
}

pub(crate) fn title(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Python => "Hottest Python lines",
        FrameKind::Native => "Hottest native functions",
    }
}

pub(crate) fn rows(profile: &Profile, kind: FrameKind) -> Vec<Row<'_>> {
    choose(rank(profile, kind), kind)
}

/// By falling `own`.
fn rank(profile: &Profile, kind: FrameKind) -> Vec<Row<'_>> {
    let mut rows = BTreeMap::new();
    for (stack, count) in sampled::count_by(profile, |sample| sample.stack) {
        let mut seen = BTreeSet::new();
        let frames = profile.frames_of(stack).enumerate();
        for (depth, frame) in frames.filter(|(_, frame)| frame.kind == kind) {
            let (place, is_own) = match kind {
                FrameKind::Python => ((&frame.file, frame.line), seen.is_empty()),
                FrameKind::Native => ((&frame.module, None), depth == 0),
            };
            let key = (&frame.function, place);
            if seen.insert(key) {
                let row = rows.entry(key).or_insert(Row { frame, own: 0, total: 0 });
                row.own += if is_own { count } else { 0 };
                row.total += count;
            }
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| Reverse((row.own, row.total)));
    rows
}

fn choose(mut rows: Vec<Row<'_>>, kind: FrameKind) -> Vec<Row<'_>> {
    let hottest = rows.iter().take(ROWS).take_while(|row| row.own > 0).count();
    let mut callers = rows.split_off(hottest);
    if kind == FrameKind::Python {
        callers.retain(|row| !names::is_installed(row.frame));
        callers.sort_by_key(|row| Reverse(row.total));
        rows.extend(callers.into_iter().take(CALLER_ROWS));
    }
    rows
}
