//! The process tree, with what became of each process.

use maud::{Markup, html};

use super::tree::{Part, Tree};
use crate::report::{Process, Report};
use crate::views::units;
use crate::views::wording::fallout;
use crate::views::wording::fit::keep_start;
use crate::views::wording::who::{self, Names};

const FALLOUT_ROWS: usize = 6;
/// The tree tells of so few processes as well as a summary would.
const FEW: usize = 8;
const COMMAND_WIDTH: usize = 400;

pub(crate) fn section(report: &Report, tree: &Tree, names: &Names) -> Markup {
    html! {
        @if !report.fallout.is_empty() { h3 { (fallout::heading(report)) } }
        @if report.fallout.len() > FEW {
            @let (rows, hidden) = fallout::rows(report, names, Some(FALLOUT_ROWS));
            (super::rows(&rows, (hidden > 0).then(|| units::counted(hidden, "more process"))))
        }
        div.scroll tabindex="0" {
            table.tree {
                thead { tr {
                    th { "Process" } th {} th.time { "Ended" } th { "How" } th.time { "Resident" }
                    th { "Command" }
                } }
                @for node in &tree.nodes {
                    @let process = node.process;
                    @let [command, short] = [who::command, who::short_command]
                        .map(|words| keep_start(&words(&process.cmdline), COMMAND_WIDTH));
                    tr {
                        td title=(who::introduce(process)) { (node.label(names)) }
                        td { (node.badge()) }
                        td.time { (fallout::end_time(process).map(units::offset).unwrap_or_default()) }
                        td.failure[node.part == Part::Origin] { (fate(process, names)) }
                        td.time { @if let Some(it) = process.resident_bytes { (units::bytes(it.get())) } }
                        td.command title=(command) { (short) }
                    }
                }
            }
        }
        (tree.remainder())
    }
}

pub(crate) fn fate(process: &Process, names: &Names) -> String {
    match (&process.exit, &process.signal) {
        (None, None) => "still running".to_owned(),
        _ => fallout::fate(process, |sender| names.sender(sender, process.pid)),
    }
}
