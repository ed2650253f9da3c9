//! Gives each incident its profile, holding its store back for a moment if that is not ready. One
//! that comes later still amends the incident.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Purpose, Sampler, Whose};
use crate::model::BootTime;
use crate::recorder::{Incident, IncidentId, Stage};
use crate::report::Profile;

/// From the failure: an incident is to be stored within 4 s.
const WAIT_UNTIL: Duration = Duration::from_millis(3850);
/// No amendment comes later than this.
const KEEP_FOR: Duration = Duration::from_secs(90);
const TOO_LATE: &str = "The samples are left out: naming their frames took too long.";

#[derive(Default)]
pub struct PendingProfiles {
    requests: BTreeMap<IncidentId, Request>,
    held: Vec<Incident>,
}

#[derive(Default)]
struct Request {
    failed_at: BootTime,
    /// None while it is being made.
    profile: Option<Profile>,
    /// The latest revision, if it was stored without the profile.
    lacking: Option<Incident>,
    /// The profile took a revision of its own, which the recorder does not know of.
    amended: bool,
}

impl PendingProfiles {
    pub fn enter(&mut self, incident: Incident, sampler: &mut Sampler) {
        let time = incident.time;
        if self.requests.get(&incident.id).is_none_or(|request| request.failed_at != time) {
            let span =
                time.back(Duration::from_nanos(incident.report.window_ns.unsigned_abs()))..time;
            let whose = Whose::Processes(incident.members.iter().copied().collect());
            if incident.followed
                && sampler.request(Purpose::Incident(incident.id, time), whose, span)
            {
                self.requests
                    .insert(incident.id, Request { failed_at: time, ..Request::default() });
            }
        }
        self.held.push(incident);
    }

    /// One for an origin that has since given way to an earlier one is dropped.
    pub fn deliver(&mut self, id: IncidentId, time: BootTime, profile: Profile) {
        if let Some(request) = self.requests.get_mut(&id).filter(|it| it.failed_at == time) {
            request.profile = Some(profile);
            request.amended = request.lacking.is_some();
            self.held.extend(request.lacking.take());
        }
    }

    pub fn next_deadline(&self) -> Option<BootTime> {
        self.held.iter().map(|incident| incident.time + WAIT_UNTIL).min()
    }

    /// The incidents that can go on; with `all`, every one.
    pub fn leave(&mut self, now: BootTime, all: bool) -> Vec<Incident> {
        let is_ready = |incident: &mut Incident| {
            let request = self.requests.get_mut(&incident.id);
            let Some(request) = request.filter(|_| incident.stage == Stage::Settled) else {
                return true;
            };
            if let Some(profile) = &request.profile {
                let start_ns = incident.report.watched_since_ns.unwrap_or(profile.start_ns);
                incident.report.profile = Some(Profile { start_ns, ..profile.clone() });
                incident.report.revision += u32::from(request.amended);
                return true;
            }
            let overdue = all || now >= incident.time + WAIT_UNTIL;
            if overdue {
                request.lacking = Some(incident.clone());
                incident.report.notes.push(TOO_LATE.into());
            }
            overdue
        };
        let ready = self.held.extract_if(.., is_ready).collect();
        self.requests.retain(|_, request| now.since(request.failed_at) < KEEP_FOR);
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Report;

    /// On a crowded host the samples come in a revision of their own, and later ones count on.
    #[test]
    fn a_late_profile_amends_its_incident() {
        let (mut gate, mut sampler) =
            (PendingProfiles::default(), Sampler::start(19, KEEP_FOR).unwrap());
        let settled = |revision| Incident {
            stage: Stage::Settled,
            report: Report { revision, ..Report::default() },
            followed: true,
            ..Incident::default()
        };
        let stored = |gate: &mut PendingProfiles, after| {
            let reports = gate.leave(BootTime::default() + after, false).into_iter();
            let reports = reports.map(|incident| incident.report);
            reports
                .map(|it| (it.revision, it.profile.is_some(), it.notes.len()))
                .collect::<Vec<_>>()
        };
        gate.enter(settled(1), &mut sampler);
        assert_eq!(stored(&mut gate, WAIT_UNTIL / 2), []);
        assert_eq!(stored(&mut gate, WAIT_UNTIL), [(1, false, 1)]);
        gate.deliver(IncidentId::default(), BootTime::default(), Profile::default());
        assert_eq!(stored(&mut gate, WAIT_UNTIL), [(2, true, 0)]);
        gate.enter(settled(2), &mut sampler);
        assert_eq!(stored(&mut gate, WAIT_UNTIL), [(3, true, 0)]);
    }
}
