//! What the views of a profile share.

use std::collections::HashMap;
use std::hash::Hash;

use super::{group_by, names};
use crate::report::{Frame, FrameKind, Profile, Report, Sample};

/// Stands in for the frames of a sample that has none.
pub(crate) const NO_STACK: &str = "[no stack]";

/// How many samples have each key, in the order in which the keys first appear.
pub(crate) fn count_by<K: Eq + Hash>(
    profile: &Profile,
    key: impl Fn(&Sample) -> K,
) -> Vec<(K, usize)> {
    let groups = group_by(&profile.samples, |sample| key(sample));
    groups.into_iter().map(|(key, samples)| (key, samples.len())).collect()
}

/// Code with no symbol goes by its module, so that its samples add up.
pub(crate) fn function(frame: &Frame) -> String {
    match (&frame.function, &frame.module) {
        (None, Some(module)) if !module.starts_with('[') => {
            format!("[{}]", names::short_module(module))
        }
        (None, Some(module)) => module.clone(),
        _ => names::short_function(frame),
    }
}

/// `conv`, or for Python `train (job.py:37)`.
pub(crate) fn describe(frame: &Frame) -> String {
    match frame.kind {
        FrameKind::Native => function(frame),
        FrameKind::Python => format!("{} ({})", function(frame), source_line(frame)),
    }
}

/// `model.py:12`
pub(crate) fn source_line(frame: &Frame) -> String {
    let file = names::short_source(frame.file.as_deref().unwrap_or("?"));
    frame.line.map_or(file.to_owned(), |line| format!("{file}:{line}"))
}

/// The names of the sampled threads and of the job's processes.
pub(crate) struct ThreadNames<'a>(HashMap<(u32, u32), &'a str>);

impl<'a> ThreadNames<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let processes = report.processes().map(|it| ((it.pid, it.pid), it.name.as_str()));
        let threads = report.profile.iter().flat_map(|profile| &profile.threads);
        let threads = threads.map(|it| ((it.pid, it.tid), it.name.as_str()));
        Self(threads.chain(processes).filter(|(_, name)| !name.is_empty()).collect())
    }

    pub(crate) fn thread(&self, pid: u32, tid: u32) -> Option<&'a str> {
        self.0.get(&(pid, tid)).copied()
    }

    pub(crate) fn process(&self, pid: u32) -> &'a str {
        self.thread(pid, pid).unwrap_or("process")
    }
}
