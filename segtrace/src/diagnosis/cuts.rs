//! Counts the paths of which a report holds only the end.

use std::collections::HashSet;

use crate::model::event::CUT;
use crate::report::{Detail, Process, Report};

pub(crate) fn cut_paths(report: &Report) -> u64 {
    let shared = report.timeline.iter().filter_map(|event| match &event.detail {
        Detail::Shm(shm) => Some(&shm.name),
        _ => None,
    });
    let paths = report.processes().flat_map(paths_of).chain(shared);
    paths.filter(|path| path.starts_with(CUT)).collect::<HashSet<_>>().len() as u64
}

fn paths_of(process: &Process) -> impl Iterator<Item = &String> {
    let faulted = process.fault.as_ref().and_then(|fault| fault.mapping.as_ref()?.file.as_ref());
    (process.modules.iter().map(|module| &module.path))
        .chain(faulted.map(|file| &file.path))
        .chain(process.failed_reservation.iter().map(|reservation| &reservation.name))
        .chain(process.out_of_memory.iter().flat_map(|kill| &kill.cgroup))
}
