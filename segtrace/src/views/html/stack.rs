//! One thread's stack: what tells something, and on request all of it.

use maud::{Markup, html};

use crate::report::{Frame, FrameKind, Thread};
use crate::views::wording::frames::{self, Cycle, Row, place};
use crate::views::wording::plumbing::without_plumbing;
use crate::views::{names, units};

const ROWS: usize = 24;

/// `faulted`: the thread's innermost frames are where the process failed.
pub(crate) fn stack(thread: &Thread, faulted: bool) -> Markup {
    let telling = without_plumbing(&thread.frames, faulted);
    html! {
        div.stack {
            (list(&telling, false))
            @if thread.frames.is_empty() && thread.notes.is_empty() { p.faint { "(no frames)" } }
            @for note in &thread.notes { p.trouble { "(" (note) ")" } }
            @if !thread.frames.is_empty() {
                details.whole {
                    summary { "In full: " (units::counted(thread.frames.len(), "frame")) }
                    (list(&thread.frames, true))
                }
            }
        }
    }
}

fn list(frames: &[Frame], full: bool) -> Markup {
    let cycles = frames::cycles(frames);
    let row = |index: usize| frame(frames, index, &cycles, full);
    html! {
        div.frames {
            @for selected in frames::select(frames, &cycles, if full { usize::MAX } else { ROWS }) {
                @match selected {
                    Row::Frame(index) => (row(index)),
                    Row::Hidden(range) => details {
                        summary { (units::counted(range.len(), "more frame")) }
                        @for index in range { (row(index)) }
                    },
                }
            }
        }
    }
}

fn frame(frames: &[Frame], index: usize, cycles: &[Cycle], full: bool) -> Markup {
    let frame = &frames[index];
    let next = cycles.partition_point(|cycle| cycle.frames.end <= index);
    let cycle = cycles.get(next).filter(|cycle| cycle.frames.contains(&index));
    let is_python = frame.kind == FrameKind::Python;
    let name = if full { names::whole_function } else { names::short_function };
    html! {
        @if frame.after_gap { p.trouble { (frames::GAP) } }
        div.frame.python[is_python].plumbing[full && names::is_plumbing(frame)].cycle[cycle.is_some()] {
            span.function {
                (name(frame))
                @if let Some(cycle) = cycle.filter(|cycle| cycle.frames.start == index) {
                    " " span.badge { (units::counted(cycle.repeat, "time")) }
                }
            }
            span.place { (place(frame, full)) }
            @if let Some(source) = &frame.source { span.faint[names::is_installed(frame)] { (source) } }
        }
        @if !frame.locals.is_empty() {
            div.locals {
                @for local in &frame.locals {
                    span title=(local.type_name) { span.faint { (local.name) "=" } (local.value) }
                }
            }
        }
    }
}
