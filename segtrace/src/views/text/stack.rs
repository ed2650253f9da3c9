//! Lays out one thread's stack.

use std::ops::Range;

use anstyle::Style;

use super::Options;
use super::page::{
    FAINT, Line, NOTE, PLAIN, PYTHON, Page, WIDTH, keep_end, keep_start, widest, width,
};
use crate::report::{Frame, FrameKind, Local, Thread};
use crate::views::wording::frames::{self, Cycle, Row, place};
use crate::views::wording::locals;
use crate::views::wording::plumbing::without_plumbing;
use crate::views::{names, units};

const ROWS: usize = 15;
const INDENT: usize = 4;
const LOCALS_INDENT: usize = 8;
/// What long names leave for the place beside them.
const MIN_PLACE_WIDTH: usize = 28;
/// The same, where a line of source follows the place.
const MIN_QUOTING_WIDTH: usize = 52;
/// Less of a line than this tells nothing.
const MIN_SOURCE_WIDTH: usize = 12;

#[derive(Default)]
struct Cells {
    style: Style,
    name: String,
    place: String,
    source: Option<String>,
    bracket: String,
    locals: Vec<Local>,
}

/// `faulted`: the thread's innermost frames are where the process failed.
pub(crate) fn write(page: &mut Page, thread: &Thread, faulted: bool, options: &Options) {
    let rows = match options.full {
        true => cells(&thread.frames, options),
        false => cells(&without_plumbing(&thread.frames, faulted), options),
    };
    let brackets = widest(rows.iter().map(|row| &row.bracket));
    let room = WIDTH - INDENT - 2 - if brackets > 0 { brackets + 2 } else { 0 };
    let quoting = || rows.iter().filter_map(|row| Some((&row.place, row.source.as_ref()?)));
    let source_at = widest(quoting().map(|(place, _)| place)).min(MIN_PLACE_WIDTH) + 2;
    let quotes = quoting().map(|(place, source)| source_at.max(width(place) + 2) + width(source));
    let (quotes, places) = (quotes.max().unwrap_or(0), widest(rows.iter().map(|row| &row.place)));
    let reserved = places.min(MIN_PLACE_WIDTH).max(quotes.min(MIN_QUOTING_WIDTH));
    let names = widest(rows.iter().map(|row| &row.name)).min(room - reserved);
    let places = places.max(quotes).min(room - names);
    let allowed = |columns| if options.full { usize::MAX } else { columns };

    for Cells { style, name, place, source, bracket, locals } in rows {
        let python = style == PYTHON;
        // A whole line without its module says more than the end of both.
        let is_wide = width(&place) > allowed(places);
        let line_only =
            place.split_once("  ").filter(|(_, rest)| is_wide && !rest.starts_with('('));
        let first_clause = place.split_once(", ").filter(|_| is_wide && place.starts_with('('));
        let shorter = first_clause.map(|(reason, _)| format!("{reason})"));
        let shorter = shorter.as_deref().or(line_only.map(|(_, rest)| rest));
        let place = keep_end(shorter.unwrap_or(&place), allowed(places));
        let source_at = source_at.max(width(&place) + 2);
        let left = allowed(places).saturating_sub(source_at);
        let source = source.filter(|source| left >= width(source).min(MIN_SOURCE_WIDTH));
        let line = Line::indented(2).add(PYTHON, if python { "▸" } else { "" }).pad_to(INDENT);
        let line = line.cell(style, keep_end(&name, allowed(names)), names);
        let line = match source {
            Some(source) => (line.cell(PYTHON, place, source_at - 2)).cell(
                PLAIN,
                keep_start(&source, left),
                places.saturating_sub(source_at),
            ),
            None => line.cell(if python { PYTHON } else { FAINT }, place, places),
        };
        page.push(line.add(NOTE, bracket));
        write_locals(page, &locals, options);
    }
    if thread.frames.is_empty() && thread.notes.is_empty() {
        page.push(Line::indented(INDENT).add(FAINT, "(no frames)"));
    }
    for note in &thread.notes {
        page.paragraph(Line::indented(INDENT), NOTE, &format!("({note})"));
    }
}

/// As many on a line as fit, or with `--full` one on each.
fn write_locals(page: &mut Page, locals: &[Local], options: &Options) {
    let (mut line, mut left) = (None::<Line>, 0);
    for local in locals {
        let room = if options.full { usize::MAX } else { WIDTH - LOCALS_INDENT };
        let name = keep_start(&local.name, room / 2);
        let value = keep_start(&local.value, room - width(&name) - 1);
        let needed = width(&name) + 1 + width(&value);
        if options.full || needed > left {
            line.take().into_iter().for_each(|full| page.push(full));
            left = WIDTH - LOCALS_INDENT;
        }
        let start = line.take().unwrap_or(Line::indented(LOCALS_INDENT));
        line = Some(start.add(FAINT, name + "=").cell(PLAIN, value, 0));
        left = left.saturating_sub(needed + 2);
    }
    line.into_iter().for_each(|last| page.push(last));
}

fn cells(frames: &[Frame], options: &Options) -> Vec<Cells> {
    let cycles = frames::cycles(frames);
    let remark = |name, bracket| Cells { style: FAINT, name, bracket, ..Cells::default() };
    let mut telling = locals::telling(frames);
    let mut cells = Vec::new();
    for row in frames::select(frames, &cycles, if options.full { usize::MAX } else { ROWS }) {
        match row {
            Row::Hidden(range) => {
                let name = format!("… {} (--full)", units::counted(range.len(), "more frame"));
                cells.push(remark(name, bracket(&cycles, range)));
            }
            Row::Frame(index) => {
                let frame = &frames[index];
                if frame.after_gap {
                    cells.push(remark(frames::GAP.to_owned(), String::new()));
                }
                let name = if options.full { names::whole_function } else { names::short_function };
                cells.push(Cells {
                    style: if frame.kind == FrameKind::Python { PYTHON } else { PLAIN },
                    name: name(frame),
                    place: place(frame, options.full),
                    // A library's lines would crowd out the user's own.
                    source: frame
                        .source
                        .clone()
                        .filter(|_| options.full || !names::is_installed(frame)),
                    bracket: bracket(&cycles, index..index + 1),
                    locals: match options.full {
                        true => frame.locals.clone(),
                        false => telling.remove(&index).unwrap_or_default(),
                    },
                });
            }
        }
    }
    cells
}

/// The piece of a cycle's bracket that stands beside the row for `frames`.
fn bracket(cycles: &[Cycle], frames: Range<usize>) -> String {
    let next = cycles.partition_point(|cycle| cycle.frames.end <= frames.start);
    let Some(cycle) = cycles.get(next).filter(|cycle| cycle.frames.start < frames.end) else {
        return String::new();
    };
    let times = units::counted(cycle.repeat, "time");
    match (frames.start <= cycle.frames.start, frames.end >= cycle.frames.end) {
        (true, true) => format!("] {times}"),
        (true, false) => format!("┐ {times}"),
        (false, false) => "│".to_owned(),
        (false, true) => "┘".to_owned(),
    }
}
