//! The last seconds: a chart with a lane for each process, and the text report's table.

use std::collections::BTreeSet;

use maud::{Markup, PreEscaped, html};
use serde::Serialize;

use super::chart::{Chart, Kind};
use super::lanes;
use super::tree::Tree;
use crate::report::Report;
use crate::views::units;
use crate::views::wording::who::Names;
use crate::views::wording::{self, bursts};

const ROWS: usize = 14;
/// With more lanes, only those that lead to the origin are tall.
const FEW_LANES: usize = 8;
const ZOOMS: [i64; 4] = [1_000_000_000, 100_000_000, 10_000_000, 1_000_000];

pub(crate) fn section(report: &Report, tree: &Tree, names: &Names) -> Markup {
    let chart = lanes::chart(report, tree, names);
    let (span, since) = wording::history(report);
    let (rows, hidden) = bursts::fold(report, names, ROWS);
    html! {
        noscript { p.faint { "The chart needs JavaScript." } }
        div #chart.scripted hidden {
            div.zooms {
                button data-before="all" { "All" }
                @for before in ZOOMS.into_iter().filter(|before| chart.start < -before) {
                    button data-before=(before) { "Last " (units::duration(before.unsigned_abs())) }
                }
                span.hint { "Drag or Ctrl+scroll to zoom, Shift+scroll to pan" }
            }
            div.scroll tabindex="0" {
                div.axis { span { (units::counted(tree.nodes.len(), "process")) } svg #axis {} }
                div.lanes {
                    div #labels {
                        @for node in &tree.nodes {
                            div.tall[node.leads_to_origin || tree.nodes.len() <= FEW_LANES] {
                                (node.label(names)) (node.badge())
                            }
                        }
                    }
                    svg #plot role="img" aria-label="A lane of events for each process" {}
                }
            }
            (legend(&chart))
            (tree.remainder())
        }
        div #tip hidden {}
        script #data type="application/json" { (PreEscaped(json(&chart).replace('<', r"\u003c"))) }
        h3 { (span) span.faint { (since) } }
        @if rows.is_empty() { p.faint { "no events" } }
        (super::rows(&rows, (hidden > 0).then(|| units::counted(hidden, "more event"))))
    }
}

/// Of what occurs. timeline.js draws the marks' shapes into it.
fn legend(chart: &Chart) -> Markup {
    let marks = chart.lanes.iter().flat_map(|lane| &lane.marks);
    let kinds: BTreeSet<_> = marks.map(|mark| mark.kind).collect();
    let class = |name: String| name.replace('"', "");
    html! {
        div.legend {
            @for kind in kinds.into_iter().rev() {
                span { svg data-kind=(class(json(&kind))) {} (meaning(kind)) }
            }
        }
        div.legend {
            @for (memory, peak) in &chart.peaks {
                span class={ "key curve " (class(json(memory))) } {
                    (memory.title()) ", up to " (units::bytes(*peak))
                }
            }
        }
    }
}

fn meaning(kind: Kind) -> &'static str {
    match kind {
        Kind::Sample => "on a CPU",
        Kind::Mapping => "shared-memory call",
        Kind::Connect => "connect",
        Kind::Call => "GPU call",
        Kind::Start => "fork or exec",
        Kind::Signal => "signal",
        Kind::Trouble => "error",
        Kind::End => "end",
        Kind::Death => "first failure",
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a chart's maps have only names as keys")
}
