//! The processes that ended because the origin did.

use super::page::{FAINT, Line, Page, STRONG};
use super::timeline::write_rows;
use super::{Options, threads};
use crate::report::Report;
use crate::views::units;
use crate::views::wording::fallout;
use crate::views::wording::who::{self, Names};

const ROWS: usize = 4;

pub(crate) fn write(page: &mut Page, report: &Report, names: &Names, options: &Options) {
    if report.fallout.is_empty() {
        return;
    }
    page.blank();
    page.push(Line::of(STRONG, fallout::heading(report)));

    let (rows, hidden) = fallout::rows(report, names, (!options.full).then_some(ROWS));
    write_rows(page, &rows);
    if hidden > 0 {
        page.push(
            Line::indented(2).add(FAINT, format!("… {} more (--full)", units::count(hidden))),
        );
    }

    for process in report.fallout.iter().filter(|p| options.all_threads && !p.threads.is_empty()) {
        page.blank();
        page.push(Line::of(STRONG, format!("Fallout: {}", who::introduce(process))));
        threads::write(page, process, options);
    }
}
