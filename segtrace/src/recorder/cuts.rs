//! Counts what a report holds only a part of.

use std::collections::HashSet;

use crate::model::event::{CUT, Program};
use crate::report::{Detail, Process, Report};

/// `programs` are those of the report's processes.
pub fn count<'a>(report: &mut Report, programs: impl Iterator<Item = &'a Program> + Clone) {
    let counts = [
        ("ends of long command lines", programs.clone().filter(|it| it.arguments_cut).count()),
        ("ends of large environments", programs.filter(|it| it.environment_cut).count()),
        ("starts of deep paths", cut_paths(report)),
    ];
    let counts = counts.into_iter().filter(|&(_, count)| count != 0);
    report.lost.extend(counts.map(|(what, count)| (what.into(), (count as u64).into())));
}

fn cut_paths(report: &Report) -> usize {
    let shared = report.timeline.iter().filter_map(|event| match &event.detail {
        Detail::Shm(shm) => Some(&shm.name),
        _ => None,
    });
    let paths = report.processes().flat_map(paths_of).chain(shared);
    paths.filter(|path| path.starts_with(CUT)).collect::<HashSet<_>>().len()
}

fn paths_of(process: &Process) -> impl Iterator<Item = &String> {
    let faulted = process.fault.as_ref().and_then(|fault| fault.mapping.as_ref()?.file.as_ref());
    (process.modules.iter().map(|module| &module.path))
        .chain(faulted.map(|file| &file.path))
        .chain(process.failed_reservation.iter().map(|reservation| &reservation.name))
        .chain(process.out_of_memory.iter().flat_map(|kill| &kill.cgroup))
}
