//! The rules of an incident: which failure is its origin, what is fallout, and when it is stored.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::compose::{Incident, compose};
use super::failure::{Failure, FailureId, Kind, ResolvedStacks};
use super::gpu::ShownStacks;
use super::history::{Entry, History};
use super::job::Job;
use super::process::{Process, ProcessId};
use super::tracker::Tracker;
use crate::model::BootTime;

/// How long a failed reservation waits for a fault to take its place, or to be made good.
const SUSPICION: Duration = Duration::from_secs(3);
const QUIET: Duration = Duration::from_secs(2);
/// A little under the promised 4 s, which include the writing.
const STORE_WITHIN: Duration = Duration::from_millis(3750);
/// Launchers wait 30 s between SIGTERM and SIGKILL.
const FALLOUT_WITHIN: Duration = Duration::from_secs(60);
/// Later than this, a process that exits with 0 has simply finished its work.
const CLEAN_EXIT_WITHIN: Duration = Duration::from_secs(10);
/// Peers and parents that learn of a death from `wait` or a closed socket abort as soon as this.
const GIVE_UP_WITHIN: Duration = Duration::from_secs(10);
/// Gathers a burst of late fallout into one revision.
const AMEND_AFTER: Duration = Duration::from_millis(500);
/// The OOM killer marks its victim just after it has sent the signal.
const OOM_MARK_WITHIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IncidentId(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The origin is known. It comes again if an earlier failure turns up before the first store,
    /// or if its stacks were late.
    #[default]
    Known,
    /// To be stored; the report's `revision` says whether it has been before.
    Settled,
}

pub struct OpenIncident {
    pub id: IncidentId,
    /// The origin first.
    pub failures: Vec<Failure>,
    /// Processes that ended as a result.
    pub fallout: BTreeSet<ProcessId>,
    pub history: History,
    pub call_stacks: ShownStacks,
    pub booted: Timestamp,
    /// 0 until it is first stored.
    pub revision: u32,
    announced: Option<FailureId>,
    /// When the last thing happened that the stored report lacks.
    changed_at: Option<BootTime>,
}

impl OpenIncident {
    pub fn origin(&self) -> &Failure {
        &self.failures[0]
    }

    pub fn time(&self) -> BootTime {
        self.origin().time
    }

    pub fn involves(&self, process: ProcessId) -> bool {
        self.fallout.contains(&process)
            || self.failures.iter().any(|failure| failure.process == process)
    }

    pub fn has(&self, id: FailureId) -> bool {
        self.failures.iter().any(|failure| failure.id == id)
    }

    pub fn record(&mut self, process: ProcessId, entry: &Entry) {
        if self.revision == 0 || !entry.is_routine() {
            self.history.append(process, entry.clone());
        }
    }

    pub fn on_end(&mut self, process: &Process) {
        let Some(ended) = process.ended.filter(|ended| ended.time >= self.time()) else { return };
        let delay = ended.time.since(self.time());
        let clean = ended.exit_code() == Some(0);
        let is_fallout = process.identity.started <= self.time()
            && delay <= if clean { CLEAN_EXIT_WITHIN } else { FALLOUT_WITHIN };
        if is_fallout || self.involves(process.id) {
            self.fallout.insert(process.id);
            self.touch(ended.time);
        }
    }

    pub fn add_stacks(&mut self, id: FailureId, resolved: ResolvedStacks) {
        let Some(failure) = self.failures.iter_mut().find(|failure| failure.id == id) else {
            if self.call_stacks.add_stacks(id, resolved) {
                self.touch(self.time());
            }
            return;
        };
        failure.add_stacks(resolved);
        let time = failure.time;
        // An origin that was told without its stacks is told again.
        self.announced.take_if(|announced| *announced == id);
        self.touch(time);
    }

    pub fn touch(&mut self, time: BootTime) {
        self.changed_at = self.changed_at.max(Some(time));
    }

    /// Until the incident is stored, every failure in the job is part of it. After that, only one
    /// that can be traced to it.
    pub fn takes(&self, failure: &Failure, process: &Process) -> bool {
        let delay = failure.time.since(self.time());
        if failure.is_reservation() {
            // The workers of a job that is short of shared memory meet that one after another.
            return delay
                <= if self.origin().is_reservation() { FALLOUT_WITHIN } else { SUSPICION };
        }
        // Its own stack and cause would be lost behind those of the reservation.
        if self.origin().is_reservation()
            && failure.may_be_origin
            && failure.process == self.origin().process
        {
            return false;
        }
        if self.revision == 0 && delay <= STORE_WITHIN {
            return true;
        }
        let told_to = failure.signal().and_then(|signal| process.signals.get(&signal)).is_some_and(
            |(_, sent)| {
                sent.by_exit || sent.from.as_ref().is_some_and(|from| from.pid != process.pid)
            },
        );
        let lost_peer = process.lost_peer.is_some_and(|time| time >= self.time());
        let gave_up =
            failure.signal() == Some(libc::SIGABRT) && (lost_peer || delay <= GIVE_UP_WITHIN);
        let is_fallout = delay <= QUIET
            || !failure.may_be_origin
            || told_to
            || gave_up
            || self.involves(process.id);
        is_fallout
            && delay <= FALLOUT_WITHIN
            && (delay <= QUIET || process.identity.started <= self.time())
    }

    /// A handler can keep the first fault from ending its process until after a second has.
    fn choose_origin(&mut self) {
        if self.revision == 0 && !self.origin().is_reservation() {
            let rank = |failure: &Failure| (!is_candidate(failure), failure.time);
            self.failures.sort_by_key(rank);
        }
    }

    fn awaits_stacks(&self) -> bool {
        self.awaits_failures_stacks() || !self.call_stacks.is_complete()
    }

    fn awaits_failures_stacks(&self) -> bool {
        self.failures.iter().any(|failure| failure.awaits_stacks)
    }

    /// Tells its origin if that is news, and stores it if that is `due`.
    fn advance(
        &mut self,
        tracker: &Tracker,
        root: ProcessId,
        due: bool,
        reached: &mut Vec<Incident>,
    ) {
        let origin = self.origin();
        if self.announced != Some(origin.id) && (due || !origin.awaits_stacks) {
            self.announced = Some(origin.id);
            reached.extend(compose(tracker, root, self, Stage::Known));
        }
        if due {
            self.revision += 1;
            self.changed_at = None;
            self.failures.iter_mut().skip(1).for_each(|failure| failure.capture = None);
            reached.extend(compose(tracker, root, self, Stage::Settled));
        }
    }

    fn is_due(&self, now: BootTime, job_ended: bool) -> bool {
        let Some(changed_at) = self.changed_at else { return false };
        let complete = !self.awaits_stacks();
        if self.revision == 0 {
            let is_late = now.since(self.time()) >= STORE_WITHIN;
            self.origin().known_for(now) >= STORE_WITHIN
                || complete && (is_late || job_ended || now.since(changed_at) >= QUIET)
        } else {
            complete && (job_ended || now.since(changed_at) >= AMEND_AFTER)
        }
    }
}

fn is_candidate(failure: &Failure) -> bool {
    failure.may_be_origin && !failure.is_reservation()
}

impl Job {
    /// With `last`, nothing more is waited for.
    pub fn poll(
        &mut self,
        tracker: &Tracker,
        now: BootTime,
        booted: Timestamp,
        last: bool,
    ) -> Vec<Incident> {
        let mut reached = Vec::new();
        self.failures.iter_mut().for_each(|failure| _ = failure.noticed.get_or_insert(now));
        self.clear_suspects(tracker);
        for mut incident in self.earlier.extract_if(.., |it| !it.awaits_failures_stacks()) {
            incident.advance(tracker, self.root, true, &mut reached);
        }
        loop {
            self.absorb_failures(tracker);
            let next = self.next_origin(tracker, now, last);
            self.advance(tracker, now, last || next.is_some(), &mut reached);
            let Some(origin) = next.map(|index| self.failures.remove(index)) else { break };
            self.open_incident(tracker, origin, booted);
        }
        if self.failures.iter().all(|failure| !failure.may_be_origin && !failure.awaits_stacks) {
            self.failures.clear();
        }
        self.incident.take_if(|incident| {
            incident.changed_at.is_none()
                && !incident.awaits_failures_stacks()
                && now.since(incident.time()) > FALLOUT_WITHIN
        });
        reached
    }

    pub fn is_busy(&self) -> bool {
        let unfinished =
            |incident: &OpenIncident| incident.changed_at.is_some() || incident.awaits_stacks();
        !self.failures.is_empty()
            || !self.earlier.is_empty()
            || self.incident.as_ref().is_some_and(unfinished)
    }

    /// A job that ends well has coped with whatever it was short of.
    fn clear_suspects(&mut self, tracker: &Tracker) {
        let root = tracker.processes.get(self.root);
        let Some(ended) =
            root.and_then(|root| root.ended).filter(|ended| ended.exit_code() == Some(0))
        else {
            return;
        };
        if !self.failures.iter().any(is_candidate) {
            self.failures.retain(|failure| !failure.is_reservation() || failure.time > ended.time);
        }
    }

    fn absorb_failures(&mut self, tracker: &Tracker) {
        let Some(incident) = &mut self.incident else { return };
        let is_taken = |failure: &mut Failure| {
            !matches!(failure.kind, Kind::ExitAfterFault)
                && tracker
                    .processes
                    .get(failure.process)
                    .is_some_and(|process| incident.takes(failure, process))
        };
        let taken: Vec<Failure> = self.failures.extract_if(.., is_taken).collect();
        for failure in taken {
            if !failure.is_reservation() {
                incident.fallout.insert(failure.process);
            }
            incident.touch(failure.time);
            incident.failures.push(failure);
        }
        incident.choose_origin();
    }

    /// The failure that begins a new incident, once nothing can change that.
    fn next_origin(&self, tracker: &Tracker, now: BootTime, last: bool) -> Option<usize> {
        let earliest = |wanted: fn(&Failure) -> bool| {
            self.failures
                .iter()
                .enumerate()
                .filter(|(_, failure)| wanted(failure))
                .min_by_key(|(_, failure)| failure.time)
        };
        let fatal = earliest(is_candidate);
        let suspect = earliest(Failure::is_reservation).filter(|(_, suspect)| {
            fatal.is_none_or(|(_, fatal)| fatal.time.since(suspect.time) > SUSPICION)
        });
        let (index, failure) = suspect.or(fatal)?;
        let wait = match failure.kind {
            Kind::ExitAfterFault => return None,
            Kind::Reservation(_) if !tracker.has_ended(self.root) => SUSPICION,
            Kind::Signal(libc::SIGKILL) => OOM_MARK_WITHIN,
            _ => Duration::ZERO,
        };
        let ready = now.since(failure.time) >= wait
            && (!failure.awaits_stacks || failure.known_for(now) >= STORE_WITHIN);
        (ready || last).then_some(index)
    }

    fn open_incident(&mut self, tracker: &Tracker, origin: Failure, booted: Timestamp) {
        let members = || tracker.processes.all().filter(|process| process.belongs_to(self.root));
        let since = origin.time.back(tracker.window);
        let mut incident = OpenIncident {
            call_stacks: ShownStacks::choose(self.root, &origin, members(), since),
            id: IncidentId(origin.id.number),
            changed_at: Some(origin.time),
            failures: vec![origin],
            fallout: BTreeSet::new(),
            history: tracker.history_of(self.root),
            booted,
            revision: 0,
            announced: None,
        };
        members().for_each(|process| incident.on_end(process));
        self.earlier
            .extend(self.incident.replace(incident).filter(OpenIncident::awaits_failures_stacks));
    }

    /// With `force`, what is known is stored now.
    fn advance(
        &mut self,
        tracker: &Tracker,
        now: BootTime,
        force: bool,
        reached: &mut Vec<Incident>,
    ) {
        let Some(incident) =
            self.incident.as_mut().filter(|incident| incident.changed_at.is_some())
        else {
            return;
        };
        // An exit from a handler may turn out to be the earlier failure.
        let undecided =
            self.failures.iter().any(|failure| matches!(failure.kind, Kind::ExitAfterFault));
        let due = force || incident.is_due(now, !undecided && tracker.has_ended(self.root));
        incident.advance(tracker, self.root, due, reached);
    }
}
