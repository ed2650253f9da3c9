//! Shortens recursion: a cycle appears once, and what has no cycle is cut in the middle.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::unwind::Gap;
use super::{Entry, NamedStack};
use crate::report::Frame;

/// In entries: inlined calls do not count.
pub(crate) const LONGEST_CYCLE: usize = 512;
/// Two turns are as often a coincidence as a recursion.
pub(crate) const MIN_REPEATS: usize = 3;
/// How many entries of a thread are kept after folding, half at each end.
const MAX_ENTRIES: usize = 4000;

/// `length` entries from `start` on, which occur `repeat` times in a row.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    length: usize,
    repeat: usize,
}

impl Run {
    fn covered(&self) -> Range<usize> {
        self.start..self.start + self.length * self.repeat
    }
}

/// The frames and notes of a thread as the report has them.
pub(crate) fn fold(stack: NamedStack) -> (Vec<Frame>, Vec<String>) {
    let NamedStack { entries, mut notes } = stack;
    let mut ids = identify(&entries);
    let end_of = |runs: &[Run]| runs.last().map_or(0, |run| run.covered().end);

    let mut runs = find_runs(&ids, MAX_ENTRIES);
    if end_of(&runs) < entries.len() {
        runs = find_runs(&ids, MAX_ENTRIES / 2);
        let mut outer_end = ids.split_off(end_of(&runs));
        outer_end.reverse();
        let outer_runs = find_runs(&outer_end, MAX_ENTRIES / 2).into_iter().rev();
        runs.extend(outer_runs.map(|run| Run { start: entries.len() - run.covered().end, ..run }));
    }

    let mut frames = Vec::new();
    let mut shown_to = 0;
    for run in runs {
        let first = frames.len();
        append(&mut frames, &entries[run.covered()], run.length);
        if run.start > shown_to
            && let Some(frame) = frames.get_mut(first)
        {
            frame.after_gap = true;
            let cut: usize =
                entries[shown_to..run.start].iter().map(|entry| entry.frames.len()).sum();
            notes.push(format!(
                "{cut} frames in the middle are left out: they form no cycle, and a stack keeps \
                 {MAX_ENTRIES} frames besides inlined calls."
            ));
        }
        shown_to = run.covered().end;
    }
    (frames, notes)
}

/// Appends the first turn of `entries`, which has `length` of them.
fn append(frames: &mut Vec<Frame>, entries: &[Entry], length: usize) {
    let first = frames.len();
    let turn = &entries[..length];
    for entry in turn {
        frames.extend(entry.frames.iter().cloned());
        if let (Some(physical), Some(frame)) = (entry.physical, frames.last_mut()) {
            frame.found_by = Some(physical.found_by);
        }
    }
    let cycle_length = frames.len() - first;
    let Some(frame) = frames.get_mut(first) else { return };
    if entries.len() == length {
        frame.after_gap |= turn.iter().any(|entry| gap(entry).is_some());
        return;
    }
    let skipped = entries.iter().map(|entry| match gap(entry) {
        Some(Gap::Recursion { frames }) => frames as usize,
        _ => 0,
    });
    let physical_frames = turn.iter().filter(|entry| entry.physical.is_some()).count();
    let repeat = entries.len() / length + skipped.sum::<usize>() / physical_frames.max(1);
    frame.repeat = Some(repeat.try_into().unwrap_or(u32::MAX));
    frame.cycle_length = Some(cycle_length.try_into().unwrap_or(u32::MAX));
}

fn gap(entry: &Entry) -> Option<Gap> {
    entry.physical?.gap
}

/// A number for each entry, the same for those that read the same.
fn identify(entries: &[Entry]) -> Vec<usize> {
    let mut by_pointer = HashMap::new();
    let mut by_content = HashMap::new();
    let ids = entries.iter().enumerate().map(|(index, entry)| {
        // No cycle spans frames that are unknown.
        if gap(entry) == Some(Gap::Unknown) || entry.frames.iter().any(|frame| frame.after_gap) {
            return index;
        }
        *by_pointer.entry(Rc::as_ptr(&entry.frames).cast::<Frame>()).or_insert_with(|| {
            let content = entry
                .frames
                .iter()
                .map(|frame| (frame.kind, frame.address, &frame.function, &frame.file, frame.line));
            *by_content.entry(content.collect::<Vec<_>>()).or_insert(index)
        })
    });
    ids.collect()
}

/// Covers `ids` from its start, until the runs show `limit` entries.
fn find_runs(ids: &[usize], limit: usize) -> Vec<Run> {
    let mut runs = Vec::new();
    let (mut start, mut shown) = (0, 0);
    while start < ids.len() {
        let run = longest_run(ids, start);
        shown += run.length;
        if shown > limit {
            break;
        }
        start = run.covered().end;
        runs.push(run);
    }
    runs
}

/// The cycle at `start` that covers most; failing that, the one entry.
fn longest_run(ids: &[usize], start: usize) -> Run {
    let rest = &ids[start..];
    let mut best = Run { start, length: 1, repeat: 1 };
    for length in 1..=LONGEST_CYCLE.min(rest.len() / MIN_REPEATS) {
        let matching = rest.iter().zip(&rest[length..]).take_while(|(a, b)| a == b).count();
        let run = Run { start, length, repeat: 1 + matching / length };
        if run.repeat >= MIN_REPEATS && run.covered().end > best.covered().end {
            best = run;
        }
        // Any other cycle that covers this much is a multiple of the one found.
        if best.covered().len() >= 2 * LONGEST_CYCLE {
            break;
        }
    }
    best
}
