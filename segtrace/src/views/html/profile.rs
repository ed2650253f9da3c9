//! What the job was running: a flame graph, and its hottest places.

use maud::{Markup, html};

use super::flame;
use crate::report::{FrameKind, Profile, Report};
use crate::views::sampled;
use crate::views::wording::hottest;
use crate::views::wording::who::Names;

pub(crate) fn section(report: &Report, names: &Names) -> Option<Markup> {
    let profile = report.profile.as_ref()?;
    Some(html! {
        p { (hottest::summary(profile)) }
        @if let Some(note) = hottest::idleness(profile) { p.faint { (note) } }
        @if !profile.samples.is_empty() {
            (flame::graph(profile, names))
            (table(profile, FrameKind::Python))
            (table(profile, FrameKind::Native))
        }
    })
}

fn table(profile: &Profile, kind: FrameKind) -> Markup {
    let rows = hottest::rows(profile, kind);
    let share = |count| flame::share(count, profile);
    html! {
        @if !rows.is_empty() {
            details {
                summary { (hottest::title(kind)) }
                table.hottest {
                    thead { tr { th.time { "Self" } th.time { "Total" } th {} th {} } }
                    @for row in rows {
                        tr {
                            td.time { (share(row.own)) }
                            td.time { (share(row.total)) }
                            td { (sampled::function(row.frame)) }
                            td.faint { (row.place()) }
                        }
                    }
                }
            }
        }
    }
}
