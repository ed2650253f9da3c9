//! The timeline as a native Perfetto trace.

mod annotations;
mod events;
mod profile;
mod proto;
mod stacks;
#[cfg(test)]
mod tests;
mod tracks;

use std::io::{self, Write};

use crate::report::Report;

pub(crate) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_all(std::slice::from_ref(report), out)
}

/// One trace of several incidents, with a group for each host and placed by the hosts' clocks.
/// It begins at time 0.
pub(crate) fn write_all(reports: &[Report], out: &mut dyn Write) -> io::Result<()> {
    let start = reports.iter().map(|r| r.time.as_nanosecond() + i128::from(first_time(r))).min();
    let mut trace = tracks::Trace::new();
    let mut interner = stacks::Interner::default();
    for report in reports {
        let failure = report.time.as_nanosecond() - start.unwrap_or(0);
        let mut tracks = tracks::Tracks::new(&mut trace, report, failure, reports.len() > 1);
        events::write(&mut tracks, report);
        profile::write(&mut tracks, &mut interner, report);
        stacks::write(&mut tracks, &mut interner, report);
    }
    out.write_all(&trace.bytes)
}

fn first_time(report: &Report) -> i64 {
    let events = report.timeline.iter().map(|event| event.time_ns);
    let sampled = report.profile.iter().flat_map(|profile| {
        let samples = profile.samples.iter().map(|sample| sample.time_ns);
        samples.chain(profile.memory.iter().map(|point| point.time_ns)).chain([profile.start_ns])
    });
    events
        .chain(sampled)
        .chain(report.processes().filter_map(|process| process.failed_ns))
        .fold(0, i64::min)
}
