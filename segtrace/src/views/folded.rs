//! Samples as folded stacks, which flame graph tools read: `process;outer;inner 12`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::inert;
use super::sampled::{self, ThreadNames};
use crate::report::Report;

/// Processes of the same name are added up, in all of `reports`.
pub(crate) fn write_all(reports: &[Report], out: &mut dyn Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, usize>::new();
    for report in reports {
        let Some(profile) = &report.profile else { continue };
        let names = ThreadNames::new(report);
        let stacks = sampled::count_by(profile, |it| (names.process(it.pid), it.stack));
        for ((process, stack), count) in stacks {
            let mut parts = vec![part(process)];
            parts.extend(
                profile.frames_of(stack).rev().map(|frame| part(&sampled::describe(frame))),
            );
            if parts.len() == 1 {
                parts.push(sampled::NO_STACK.to_owned());
            }
            *lines.entry(parts.join(";")).or_default() += count;
        }
    }
    lines.iter().try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
}

/// The format has no way to quote its separator.
fn part(text: &str) -> String {
    inert(text).replace(';', ":")
}
