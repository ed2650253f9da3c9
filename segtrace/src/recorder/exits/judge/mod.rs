//! Decides which of a job's candidates are failures, and which of those only follow another.

mod consequences;

use std::collections::BTreeMap;
use std::time::Duration;

use super::reason::{self, Finding, Reason};
use super::standing::is_rank;
use super::{Exceptions, GIVES_UP_WITHIN, LEADS_TO_END_WITHIN};
use crate::model::BootTime;
use crate::recorder::failure::{Failure, Kind};
use crate::recorder::incident::is_candidate;
use crate::recorder::job::Job;
use crate::recorder::process::{Process, ProcessId, Processes};
use crate::recorder::tracker::Tracker;
use crate::report::PythonException;

/// How long a rank that has lost a peer waits for that one to tell why it left.
const PEER_TELLS_WITHIN: Duration = Duration::from_secs(10);
const JUST_BEFORE: Duration = Duration::from_micros(1);

/// The candidate that a process failed with.
struct Pick<'a> {
    index: usize,
    exit: &'a Failure,
    process: &'a Process,
    reason: Reason,
}

#[derive(Clone, Copy, PartialEq)]
enum Decision {
    Wait,
    Drop,
    /// It can be an origin.
    Failure,
    Fallout,
}

struct Judgement<'a> {
    job: &'a Job,
    tracker: &'a Tracker,
    processes: &'a Processes,
    exceptions: Exceptions,
    picks: BTreeMap<ProcessId, Pick<'a>>,
    now: BootTime,
    /// Nothing more is waited for.
    last: bool,
}

impl Job {
    /// Moves the candidates that have turned out to be failures among those, and drops those that cannot.
    pub(crate) fn judge_exits(
        &mut self,
        tracker: &Tracker,
        exceptions: Exceptions,
        now: BootTime,
        last: bool,
    ) {
        if self.exits.is_empty() {
            return;
        }
        self.exits.sort_by_key(|exit| exit.time);
        let (processes, picks) = (&tracker.processes, BTreeMap::new());
        let outcomes =
            Judgement { job: self, tracker, processes, exceptions, picks, now, last }.decide();
        let amend = |(exit, &(decision, reason)): (&Failure, &(Decision, Option<Reason>))| {
            let reason =
                reason.filter(|_| matches!(decision, Decision::Failure | Decision::Fallout))?;
            Some(self.as_failure(exit, reason, decision == Decision::Failure, &outcomes, processes))
        };
        let failures = Vec::from_iter(self.exits.iter().zip(&outcomes).filter_map(amend));
        self.failures.extend(failures);
        let mut decisions = outcomes.iter().map(|&(decision, _)| decision);
        self.exits.retain(|_| decisions.next() == Some(Decision::Wait));
    }

    fn as_failure(
        &self,
        exit: &Failure,
        reason: Reason,
        may_be_origin: bool,
        outcomes: &[(Decision, Option<Reason>)],
        processes: &Processes,
    ) -> Failure {
        let mut failure = exit.clone();
        failure.may_be_origin = may_be_origin;
        if let Some(exception) =
            failure.findings.exception.as_mut().filter(|_| reason.is_exception())
        {
            failure.kind = Kind::Exception;
            exception.interrupted = reason == Reason::Interrupted;
            exception.one_of_several =
                reason == Reason::Sent && reason::alike(exit, self).next().is_some();
        }
        // It can leave the group in a `finally`, before anything shows its exception.
        let is_own_mistake = exit.exception().is_some_and(PythonException::is_own_mistake);
        let is_launcher_of = |peer: &Failure| {
            processes.get(peer.process).is_some_and(|it| it.ancestors.contains(&exit.process))
                && processes.get(exit.process).is_some_and(|it| !is_rank(it, processes))
        };
        let follows_it = |(peer, (_, theirs)): &(&Failure, &(Decision, Option<Reason>))| {
            let gave_up = is_own_mistake && *theirs == Some(Reason::ExitByPython);
            (peer.has_lost_a_peer() || gave_up) && !is_launcher_of(peer)
        };
        let first_loss = self.exits.iter().zip(outcomes).find(follows_it);
        if let Some((lost, _)) = first_loss.filter(|_| may_be_origin && !exit.has_lost_a_peer()) {
            failure.time = failure.time.min(lost.time.back(JUST_BEFORE));
        }
        failure
    }

    /// Whether something has failed by then that can be an origin.
    pub(super) fn has_failed_by(&self, time: BootTime) -> bool {
        self.decided().any(|failure| failure.may_be_origin && failure.time <= time)
    }

    /// Whether what its process did before this failure is still being read.
    pub(crate) fn awaits_prelude_of(&self, failure: &Failure) -> bool {
        self.exits.iter().any(|exit| exit.process == failure.process && exit.awaits_stacks)
    }

    fn decided(&self) -> impl Iterator<Item = &Failure> {
        self.failures.iter().chain(self.incidents().flat_map(|incident| &incident.failures))
    }
}

impl<'a> Judgement<'a> {
    /// For each of the job's candidates.
    fn decide(mut self) -> Vec<(Decision, Option<Reason>)> {
        let mut outcomes: Vec<_> =
            (0..self.job.exits.len()).map(|at| (self.consider(at), None)).collect();
        let own: Vec<_> = self.picks.values().map(|pick| (pick, self.weigh(pick))).collect();
        let is_cause = |(pick, decision): &(&Pick, Decision)| {
            *decision == Decision::Failure && !pick.exit.follows_another()
        };
        let has_cause = own.iter().any(is_cause);
        let has_raised = own.iter().any(|it| is_cause(it) && it.0.reason.is_exception());
        // A rank can deal with the loss of its peer, and exit.
        let may_follow = |pick: &Pick| match pick.reason {
            Reason::ExitByPython => !has_raised && is_rank(pick.process, self.processes),
            _ => !has_cause && pick.exit.has_lost_a_peer(),
        };
        let is_awaited = |pick: &Pick| may_follow(pick) && self.may_hear_of_peer(pick);
        let awaited_since =
            self.picks.values().filter(|it| is_awaited(it)).map(|it| it.exit.time).min();
        let first_failure =
            own.iter().filter(|(_, it)| *it == Decision::Failure).map(|(it, _)| it.exit.time).min();
        for &(pick, decision) in &own {
            let decision = match decision {
                _ if has_cause && pick.exit.has_lost_a_peer() => Decision::Fallout,
                _ if awaited_since.is_some_and(|since| since <= pick.exit.time) => Decision::Wait,
                // The incident that is about to begin may take it.
                Decision::Drop
                    if !self.last && first_failure.is_some_and(|it| it < pick.exit.time) =>
                {
                    Decision::Wait
                }
                decision => decision,
            };
            outcomes[pick.index] = (decision, Some(pick.reason));
        }
        outcomes
    }

    /// Notes a candidate as its process's pick if it is the best so far. Gives its fate otherwise.
    fn consider(&mut self, index: usize) -> Decision {
        let (job, exit) = (self.job, &self.job.exits[index]);
        let Some(process) = self.processes.get(exit.process) else { return Decision::Drop };
        // An earlier one may be what this one met, and one of its own may tell more.
        let comes_first = |it: &Failure| it.time <= exit.time || it.process == exit.process;
        let is_unread = |it: &Failure| it.awaits_stacks || it.will_be_retried && it.lacks_stacks();
        if !self.last && job.exits.iter().any(|it| comes_first(it) && is_unread(it)) {
            return Decision::Wait;
        }
        let own = || job.decided().filter(|it| it.process == process.id && !it.is_reservation());
        if !self.last && own().any(|it| it.awaits_stacks) {
            return Decision::Wait;
        }
        if own().any(|it| !it.is_on_the_way_out_from(exit)) {
            return Decision::Drop;
        }
        match reason::find(exit, process, job, self.processes) {
            Finding::Open if !self.is_late(exit, process) => Decision::Wait,
            Finding::Open | Finding::Survived => Decision::Drop,
            Finding::Is(reason) => {
                // A worker goes on to its next task, which may fail as well.
                let is_better = |known: &Pick| {
                    reason > known.reason || reason == known.reason && reason != Reason::Sent
                };
                if self.picks.get(&process.id).is_none_or(is_better) {
                    self.picks.insert(process.id, Pick { index, exit, process, reason });
                }
                Decision::Drop
            }
        }
    }

    fn is_late(&self, exit: &Failure, process: &Process) -> bool {
        self.last
            || self.now.since(exit.time) > LEADS_TO_END_WITHIN
            || process.ended.is_some_and(|ended| self.now.since(ended.time) > GIVES_UP_WITHIN)
    }

    fn weigh(&self, pick: &Pick) -> Decision {
        let Pick { exit, process, reason, .. } = pick;
        let is_earlier = |it: &&Failure| it.may_be_origin && it.time <= exit.time;
        if !self.last && self.job.failures.iter().any(|it| is_earlier(&it)) {
            return Decision::Wait;
        }
        let matters = self.matters(pick);
        let incident = self.job.incident.as_ref().filter(|it| is_earlier(&it.origin()));
        let mut failure = (*exit).clone();
        if reason.is_exception() {
            failure.kind = Kind::Exception;
        }
        match incident {
            // The processes of a job that is short of shared memory raise all sorts of things.
            Some(incident) if incident.origin().is_reservation() => Decision::Fallout,
            _ if matters == Some(true) => Decision::Failure,
            Some(incident) if incident.takes(&failure, process) => Decision::Fallout,
            _ if matters.is_none() && !self.is_late(exit, process) => Decision::Wait,
            _ => Decision::Drop,
        }
    }

    /// Whether a peer on this host may yet turn out to have failed before it.
    fn may_hear_of_peer(&self, Pick { exit, process, .. }: &Pick) -> bool {
        let is_peer = |it: &&Process| {
            it.has_runtime && it.ancestors.first() == process.ancestors.first()
                || is_rank(it, self.processes)
        };
        let may_tell = |it: &Process| {
            let is_unjudged = self.job.exits.iter().any(|open| open.process == it.id);
            !self.picks.contains_key(&it.id) && (it.ended.is_none() || is_unjudged)
        };
        !self.last
            && self.now.since(exit.time) < PEER_TELLS_WITHIN
            && !self.job.decided().any(is_candidate)
            && self.processes.of_job(self.job.root).filter(is_peer).any(may_tell)
    }
}
