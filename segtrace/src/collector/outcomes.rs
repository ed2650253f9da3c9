//! Keeps the stored reports of jobs that run on, to amend them when those end.

use std::collections::VecDeque;
use std::io;

use crate::model;
use crate::recorder::{IncidentId, ProcessId};
use crate::report::{JobOutcome, Report};

/// Packed, this is some hundreds of reports.
const BUDGET_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct AwaitedOutcomes(VecDeque<Awaited>);

struct Awaited {
    incident: IncidentId,
    root: ProcessId,
    uid: u32,
    /// JSON leaves it out.
    had_other_rights: bool,
    packed: Vec<u8>,
}

impl AwaitedOutcomes {
    /// Takes each revision, with its `json`.
    pub(crate) fn note(
        &mut self,
        incident: IncidentId,
        root: ProcessId,
        report: &Report,
        json: &[u8],
    ) -> io::Result<()> {
        self.0.retain(|it| it.incident != incident);
        if report.outcome == Some(JobOutcome::Running) {
            let (uid, had_other_rights) = (report.origin.uid, report.origin.had_other_rights);
            let packed = model::pack(json)?;
            self.0.push_back(Awaited { incident, root, uid, had_other_rights, packed });
        }
        while self.0.iter().map(|it| it.packed.len()).sum::<usize>() > BUDGET_BYTES {
            let shares = self.0.iter().map(|it| (it.uid, it.packed.len()));
            let largest = model::largest_user(shares).map(|(uid, _)| uid);
            let oldest = self.0.iter().position(|it| Some(it.uid) == largest);
            self.0.remove(oldest.unwrap_or(0));
        }
        Ok(())
    }

    /// The reports of the jobs that have ended, as they were stored.
    pub(crate) fn take_ended(
        &mut self,
        outcome_of: impl Fn(ProcessId) -> Option<JobOutcome>,
    ) -> Option<(IncidentId, Report, JobOutcome)> {
        self.0.retain(|it| outcome_of(it.root).is_some());
        let at = self.0.iter().position(|it| outcome_of(it.root) != Some(JobOutcome::Running))?;
        let Awaited { incident, root, had_other_rights, packed, .. } = self.0.remove(at)?;
        let mut report: Report = serde_json::from_slice(&model::unpack(&packed).ok()?).ok()?;
        report.origin.had_other_rights = had_other_rights;
        Some((incident, report, outcome_of(root)?))
    }
}
