//! Joins samples to the incidents, snapshots and rolling profiles that show them.

use anyhow::{Context, Result};

use super::sampling::{Purpose, Whose};
use super::{Collector, publisher};
use crate::host;
use crate::model::BootTime;
use crate::model::capture::Capture;
use crate::recorder::{Incident, ProcessId, Snapshot};
use crate::report::{Profile, Report};

pub const NOT_UNWOUND: &str = "samples that were not unwound";

impl Collector {
    pub(super) fn add_sample(&mut self, sample: Capture) {
        let Some(process) = self.recorder.live_process(sample.pid) else { return };
        let root = self.recorder.root_of(process);
        if let Some(rolling) = &mut self.rolling {
            rolling.note_sample_of(root);
        }
        self.sampler.add(sample, process, root.id, &self.probes);
    }

    pub(super) fn use_profile(&mut self, purpose: Purpose, profile: Profile) {
        match purpose {
            Purpose::Incident(id, time) => self.pending_profiles.deliver(id, time, profile),
            Purpose::Rolling(report) => {
                self.publisher.keep_profile(&Report { profile: Some(profile), ..*report })
            }
            Purpose::Snapshot => {}
        }
    }

    /// With `last`, no incident waits for its profile.
    pub(super) fn publish(&mut self, incidents: Vec<Incident>, now: BootTime, last: bool) {
        incidents
            .into_iter()
            .for_each(|incident| self.pending_profiles.enter(incident, &mut self.sampler));
        for mut incident in self.pending_profiles.leave(now, last) {
            self.count_dropped_samples(&mut incident.report);
            let outcome = self.publisher.publish(&mut incident, &self.probes);
            if let (Some(announcer), Some(outcome)) = (&mut self.announcer, outcome) {
                announcer.take(&incident, outcome, now);
            }
        }
        if let Some(announcer) = &mut self.announcer {
            announcer.release(now, last);
        }
    }

    fn count_dropped_samples(&self, report: &mut Report) {
        let dropped = self.sampler.dropped();
        report.lost.extend((dropped != 0).then(|| (NOT_UNWOUND.into(), dropped.into())));
    }

    /// The timeline and the profile of a job from `since` until now.
    pub async fn snapshot(&mut self, root: ProcessId, since: BootTime) -> Result<Report> {
        let now = BootTime::now();
        self.advance();
        let snapshot = self.recorder.snapshot(root, since, now, host::boot_timestamp());
        let Snapshot { mut report, members } = snapshot.context("the job is no longer known")?;
        let asked = self.sampler.request(
            Purpose::Snapshot,
            Whose::Processes(members.into_iter().collect()),
            since..now,
        );
        while asked && report.profile.is_none() {
            match self.sampler.next().await {
                (Purpose::Snapshot, profile) => report.profile = Some(profile),
                (purpose, profile) => self.use_profile(purpose, profile),
            }
        }
        self.count_dropped_samples(&mut report);
        publisher::complete_snapshot(&mut report, &self.probes);
        Ok(report)
    }
}
