//! What a process wrote last, and what it was short of.

use super::Options;
use super::page::{FAINT, Line, PLAIN, Page, STRONG, WIDTH, keep_start};
use crate::report::{Process, Report};
use crate::views::units;
use crate::views::wording::{evidence, who};

const LINES: usize = 5;

pub(crate) fn write(page: &mut Page, report: &Report, options: &Options) {
    let origin = &report.origin;
    if !options.full {
        let is_recent =
            origin.last_lines_ns.is_some_and(|time| time >= report.window_ns.saturating_neg());
        // They would repeat the traceback.
        let tells_more = is_recent && origin.exception.is_none();
        return write_lines(page, origin, if tells_more { LINES } else { 0 }, WIDTH - 2);
    }
    for process in report.processes() {
        let facts = evidence::facts(process);
        if facts.is_empty() && process.last_lines.is_empty() {
            continue;
        }
        page.blank();
        page.push(Line::of(STRONG, format!("Evidence of {}", who::introduce(process))));
        for (label, text) in facts {
            page.paragraph(Line::indented(2).add(FAINT, format!("{label}: ")), PLAIN, &text);
        }
        for line in &process.earlier_errors {
            page.paragraph(Line::indented(2).add(FAINT, "Earlier on stderr: "), PLAIN, line);
        }
        write_lines(page, process, usize::MAX, usize::MAX);
    }
}

fn write_lines(page: &mut Page, process: &Process, most: usize, columns: usize) {
    let hidden = process.last_lines.len().saturating_sub(most);
    let shown = &process.last_lines[hidden..];
    if shown.is_empty() {
        return;
    }
    let more = (hidden > 0).then(|| format!(" ({} more with --full)", units::count(hidden)));
    page.blank();
    page.push(
        Line::of(STRONG, evidence::lines_heading(process)).add(FAINT, more.unwrap_or_default()),
    );
    for line in shown {
        // The bar keeps a job's line from passing for one of the report's.
        page.push(
            Line::of(FAINT, "│ ").add(PLAIN, keep_start(&line.replace('\t', "    "), columns)),
        );
    }
}
