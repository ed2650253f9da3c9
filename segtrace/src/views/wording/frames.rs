//! Chooses which frames of a stack to show, and says where each lies.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::report::{FoundBy, Frame, FrameKind};
use crate::views::names;

/// Stands before a frame that is `after_gap`.
pub(crate) const GAP: &str = "… frames that were not recorded";
/// Of the user's own frames, which always show.
const MOST_USERS: usize = 24;
/// The rows that those leave for the others.
const LEAST_OTHERS: usize = 5;

/// Frames that repeat.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cycle {
    pub frames: Range<usize>,
    pub repeat: u32,
}

/// Where the cycles lie, cut to the frames that exist and so that none overlaps the next.
pub(crate) fn cycles(frames: &[Frame]) -> Vec<Cycle> {
    let mut cycles: Vec<Cycle> = Vec::new();
    for (start, frame) in frames.iter().enumerate() {
        let Some(repeat @ 2..) = frame.repeat else { continue };
        if let Some(previous) = cycles.last_mut() {
            previous.frames.end = previous.frames.end.min(start);
        }
        let length = frame.cycle_length.unwrap_or(1).max(1) as usize;
        cycles.push(Cycle { frames: start..frames.len().min(start + length), repeat });
    }
    cycles
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Row {
    Frame(usize),
    Hidden(Range<usize>),
}

/// The rows of a stack: at most `limit` of them, unless the user's own frames need more.
pub(crate) fn select(frames: &[Frame], cycles: &[Cycle], limit: usize) -> Vec<Row> {
    if frames.len() <= limit {
        return (0..frames.len()).map(Row::Frame).collect();
    }
    let users: Vec<_> = (0..frames.len()).filter(|&at| names::is_users(&frames[at])).collect();
    let mut kept: BTreeSet<_> =
        users.iter().take(MOST_USERS).chain(users.last()).copied().collect();
    let limit = limit.max(rows(&kept, frames.len()).len() + LEAST_OTHERS.min(limit));
    for index in by_importance(frames, cycles, limit) {
        if kept.insert(index) && rows(&kept, frames.len()).len() > limit {
            kept.remove(&index);
        }
    }
    rows(&kept, frames.len())
}

/// Where it failed, how the thread began, what repeats, the Python that led here, then the rest.
fn by_importance(frames: &[Frame], cycles: &[Cycle], limit: usize) -> Vec<usize> {
    let all = 0..frames.len();
    let python: Vec<_> = all.clone().filter(|at| frames[*at].kind == FrameKind::Python).collect();
    let mut cycles: Vec<_> = cycles.iter().collect();
    cycles.sort_by_key(|cycle| std::cmp::Reverse(cycle.repeat));
    cycles.truncate(limit);

    let mut order: Vec<_> = all.clone().take(3).collect();
    order.extend(python.last().copied().or(all.clone().last()));
    order.extend(cycles.iter().take(2).flat_map(|c| [c.frames.start, c.frames.end - 1]));
    order.extend(python.first());

    order.extend(all.clone().take(6));
    order.extend(cycles.iter().flat_map(|cycle| cycle.frames.start..=cycle.frames.end).take(8));
    order.extend(python.iter().take(limit));
    if python.is_empty() {
        order.extend(all.clone().rev().take(2));
    }
    order.extend(all.take(limit));
    order.retain(|index| *index < frames.len());
    order
}

fn rows(kept: &BTreeSet<usize>, length: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut next = 0;
    for index in kept.iter().copied().chain([length]) {
        match index - next {
            0 => {}
            // Saying that one frame is hidden takes as much room as showing it.
            1 => rows.push(Row::Frame(next)),
            _ => rows.push(Row::Hidden(next..index)),
        }
        if index < length {
            rows.push(Row::Frame(index));
        }
        next = index + 1;
    }
    rows
}

/// The module, then the file and line, as far as they are known.
pub(crate) fn place(frame: &Frame, full: bool) -> String {
    let mut parts = Vec::new();
    match (&frame.module, frame.offset) {
        (Some(module), Some(offset)) if full => parts.push(format!("{module}+{offset}")),
        (Some(module), None) if full => parts.push(module.clone()),
        (Some(module), _) if frame.function.is_some() => parts.push(names::short_module(module)),
        _ => {}
    }
    if frame.kind == FrameKind::Python && (!full || frame.cell.is_some()) {
        parts.extend(names::source_line(frame));
    } else if let Some(file) = &frame.file {
        let file = if full { file } else { names::file_name(file) };
        parts.push(frame.line.map_or(file.to_owned(), |line| format!("{file}:{line}")));
    }
    parts.extend(frame.unnamed_because.as_ref().map(|reason| format!("({reason})")));
    if full && frame.inlined {
        parts.push("(inlined)".to_owned());
    }
    if frame.found_by == Some(FoundBy::Scan) {
        parts.push("(a guess)".to_owned());
    }
    parts.join("  ")
}
