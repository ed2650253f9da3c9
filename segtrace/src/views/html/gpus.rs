//! The GPUs, the job's libraries for them, and the stacks of its allocations.

use maud::{Markup, html};

use super::stack::stack;
use crate::report::Report;
use crate::views::wording::gpus;
use crate::views::wording::who::Names;

pub(crate) fn section(report: &Report, names: &Names) -> Option<Markup> {
    let (used, stacks) = (gpus::used(report), gpus::stacks(report, names));
    (used.is_some() || !stacks.is_empty()).then(|| {
        html! {
            @if let Some(used) = used {
                p { (gpus::devices(used)) }
                @if let Some(held) = gpus::held(report) { p { "The origin held " (held) "." } }
                details {
                    summary { "Loaded: " (gpus::versions(&used.libraries)) }
                    @for line in gpus::details(used) { p.command { (line) } }
                }
            }
            @for (heading, thread) in stacks { details { summary { (heading) } (stack(thread, false)) } }
        }
    })
}
