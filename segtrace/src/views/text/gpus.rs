//! The GPUs, the job's libraries for them, and the stacks of its allocations.

use super::page::{FAINT, Line, PLAIN, Page, STRONG};
use super::{Options, stack};
use crate::report::Report;
use crate::views::wording::gpus::{self, details, devices, versions};
use crate::views::wording::who::Names;

pub(crate) fn write(page: &mut Page, report: &Report, names: &Names, options: &Options) {
    if let Some(gpus) = if options.full { report.gpus.as_ref() } else { gpus::used(report) } {
        page.blank();
        page.paragraph(Line::of(STRONG, "GPUs: "), PLAIN, &devices(gpus));
        if options.full {
            details(gpus).for_each(|line| page.push(Line::indented(2).add(PLAIN, line)));
        } else if !gpus.libraries.is_empty() {
            page.paragraph(Line::of(FAINT, "  loaded: "), PLAIN, &versions(&gpus.libraries));
        }
        if let Some(held) = gpus::held(report) {
            page.paragraph(Line::of(FAINT, "  the origin held: "), PLAIN, &held);
        }
    }
    if options.full || options.all_threads {
        for (heading, thread) in gpus::stacks(report, names) {
            page.blank();
            page.paragraph(Line::default(), STRONG, &heading);
            stack::write(page, thread, false, options);
        }
    }
}
