//! The profile: a call stack for each sample, and each process's resident memory.

use std::collections::{HashMap, HashSet};

use super::stacks::{self, Interner};
use super::tracks::Tracks;
use crate::report::Report;

const RESIDENT: &str = "resident memory";

pub(crate) fn write(tracks: &mut Tracks, interner: &mut Interner, report: &Report) {
    write_memory(tracks, report);
    let Some(profile) = &report.profile else { return };
    let mut callstacks = HashMap::new();
    for sample in &profile.samples {
        let mut data = None;
        let callstack = *callstacks.entry(sample.stack).or_insert_with(|| {
            let frames = profile.frames_of(sample.stack);
            interner.callstack(tracks, frames, data.insert(Default::default()))
        });
        let packet = stacks::sample(tracks, (sample.pid, sample.tid), 0, callstack, data);
        tracks.push(Some(sample.time_ns), packet);
    }
}

/// The sampled points, and what was measured at the failure or at each process's death.
fn write_memory(tracks: &mut Tracks, report: &Report) {
    let mut counted = HashSet::new();
    for point in report.profile.iter().flat_map(|profile| &profile.memory) {
        tracks.count_bytes(point.time_ns, point.pid, RESIDENT, point.resident_bytes);
        counted.insert(point.pid);
    }
    let start = super::first_time(report);
    for process in report.processes() {
        let Some(bytes) = process.resident_bytes else { continue };
        let end = process.exit.as_ref().map(|exit| exit.time_ns);
        let mut time = process.failed_ns.or(end).unwrap_or(0);
        // A lone point at the end of a trace would not be drawn. With no sample, it hardly ran.
        if report.profile.is_some() && !counted.contains(&process.pid) {
            let born = process.started.map(|it| it.duration_since(report.time).as_nanos());
            let born = born.and_then(|born| i64::try_from(born).ok());
            time = time.min(born.map_or(start, |born| born.max(start)));
        }
        tracks.count_bytes(time, process.pid, RESIDENT, bytes);
    }
}
