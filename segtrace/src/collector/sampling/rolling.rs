//! Asks for a profile of each job that ran, once in every period.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Purpose, Sampler, Whose};
use crate::host;
use crate::model::BootTime;
use crate::recorder::{Process, ProcessId};
use crate::report::{self, Report};

pub struct Rolling {
    period: Duration,
    since: BootTime,
    /// The roots of the jobs that were sampled in this period. They may be gone by its end.
    jobs: BTreeMap<ProcessId, report::Process>,
}

impl Rolling {
    pub fn new(period: Duration, now: BootTime) -> Self {
        Self { period, since: now, jobs: BTreeMap::new() }
    }

    pub fn note_sample_of(&mut self, root: &Process) {
        self.jobs.entry(root.id).or_insert_with(|| report::Process {
            pid: root.pid,
            name: root.identity.name.clone(),
            cmdline: root.program.cmdline.clone(),
            uid: root.identity.uid,
            gid: root.identity.gid,
            had_other_rights: root.had_other_rights(),
            ..report::Process::default()
        });
    }

    pub fn due(&self) -> BootTime {
        self.since + self.period
    }

    pub fn end_period(&mut self, now: BootTime, sampler: &mut Sampler) {
        let span = std::mem::replace(&mut self.since, now)..now;
        for (root, origin) in std::mem::take(&mut self.jobs) {
            let time = now.wall_time(host::boot_timestamp());
            let report = Report {
                time,
                host: host::describe(),
                root_pid: origin.pid,
                origin,
                ..Report::default()
            };
            sampler.request(Purpose::Rolling(Box::new(report)), Whose::Job(root), span.clone());
        }
    }
}
