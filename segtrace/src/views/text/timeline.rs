//! The last seconds, as a table of when, who and what.

use super::Options;
use super::page::{FAILURE, FAINT, Line, NOTE, PLAIN, Page, STRONG, widest};
use crate::report::Report;
use crate::views::units;
use crate::views::wording::who::Names;
use crate::views::wording::{self, Row, Tone, bursts};

const ROWS: usize = 9;

pub(crate) fn write(page: &mut Page, report: &Report, names: &Names, options: &Options) {
    let (rows, hidden) = if options.full {
        (report.timeline.iter().map(|event| Row::of(event, names)).collect(), 0)
    } else {
        bursts::fold(report, names, ROWS)
    };
    page.blank();
    let (span, since) = wording::history(report);
    page.push(Line::of(STRONG, span).add(FAINT, since));
    write_rows(page, &rows);
    if rows.is_empty() {
        page.push(Line::indented(2).add(FAINT, "no events"));
    }
    if hidden > 0 {
        let more = units::counted(hidden, "more event");
        page.push(Line::indented(2).add(FAINT, format!("… {more} (--full)")));
    }
}

pub(crate) fn write_rows(page: &mut Page, rows: &[Row]) {
    let times: Vec<_> = rows.iter().map(Row::when).collect();
    let (time_width, who_width) = (widest(&times), widest(rows.iter().map(|row| &row.who)));
    for (row, time) in rows.iter().zip(times) {
        let start =
            Line::indented(2).cell(FAINT, time, time_width).cell(PLAIN, &row.who, who_width);
        let style = match row.tone {
            Tone::Plain => PLAIN,
            Tone::Trouble => NOTE,
            Tone::Failure => FAILURE,
        };
        page.paragraph(start, style, &row.what);
    }
}
