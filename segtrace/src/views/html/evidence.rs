//! What the processes wrote last, and what they were short of.

use maud::{Markup, html};

use super::prose;
use crate::report::{Process, Report};
use crate::views::wording::{evidence, who};

const MOST_PROCESSES: usize = 32;

pub(crate) fn section(report: &Report) -> Option<Markup> {
    let has_any = |it: &&Process| {
        !it.last_lines.is_empty() || !it.packages.is_empty() || !evidence::facts(it).is_empty()
    };
    let processes: Vec<_> = report.processes().filter(has_any).take(MOST_PROCESSES).collect();
    (!processes.is_empty()).then(|| {
        html! {
            @for process in processes {
                details open[process.pid == report.origin.pid] {
                    summary { (who::introduce(process)) }
                    @if let Some(packages) = evidence::packages(process) { p { b { "Packages: " } (packages) } }
                    @for (label, text) in evidence::facts(process) { p { b { (label) ": " } (prose(&text)) } }
                    @if !process.last_lines.is_empty() { h3 { (evidence::lines_heading(process)) } }
                    @for line in &process.earlier_errors { div.line.faint { (line) } }
                    @for line in &process.last_lines { div.line { (line.replace('\t', "    ")) } }
                }
            }
        }
    })
}
