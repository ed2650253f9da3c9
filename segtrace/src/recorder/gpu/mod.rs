//! A process's use of GPUs, and when that makes a failure of its exit.

mod calls;
mod memory;
mod stacks;
mod trouble;

use std::sync::Arc;
use std::time::Duration;

use segtrace_common::Trigger;

use self::calls::Calls;
use self::stacks::CallStack;
pub(crate) use self::stacks::ShownStacks;
use self::trouble::Failed;
use super::failure::{Failure, Kind};
use super::history::Entry;
use super::job::Job;
use super::process::{Process, ProcessId};
use super::signals::REQUESTS_TO_END;
use super::{Recorder, StackRequest};
use crate::model::BootTime;
use crate::model::gpu::xid::Sighting;
use crate::report::{
    Culprit, Detail, GpuFailure, GpuUse, PythonException, TimedXid, XidEvent, XidMatch,
};

/// A process can have met a fault and ended this long before its Xid is read.
const XID_LAG: Duration = Duration::from_secs(1);
/// Different Xids that are remembered for each process.
const MOST_XIDS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct GpuState {
    pub calls: Calls,
    /// Oldest first.
    stacks: Vec<CallStack>,
    /// Each with the time at which it last came, in the order in which they first did.
    xids: Vec<(BootTime, XidEvent)>,
}

impl GpuState {
    /// Lets go of the stacks that no report can show any more.
    pub(crate) fn prune(&mut self, cutoff: BootTime) {
        self.stacks.retain(|stack| stack.began >= cutoff);
        self.calls.trouble.failed.take_if(|failed| failed.last_seen < cutoff);
        self.xids.retain(|(time, _)| *time >= cutoff);
    }

    /// One fault brings several Xids. A broken GPU makes programs fault too, so it outranks them.
    fn xid_since(&self, since: BootTime) -> Option<&(BootTime, XidEvent)> {
        let rank = |event: &XidEvent| match event.points_to {
            Culprit::Hardware => 0,
            Culprit::Driver => 1,
            Culprit::Program => 2,
            Culprit::Unknown => 3,
            Culprit::Consequence => 4,
        };
        let recent = self.xids.iter().filter(|(time, _)| *time >= since);
        recent.min_by_key(|(_, event)| (event.matched_by == XidMatch::Time, rank(event)))
    }

    pub(crate) fn has_trouble(&self, since: BootTime) -> bool {
        self.calls.trouble.since(since).is_some() || self.has_xid(since)
    }

    fn has_xid(&self, since: BootTime) -> bool {
        self.xid_since(since).is_some_and(|(_, xid)| xid.points_to != Culprit::Consequence)
    }

    /// Whether its trouble is behind an exception. A shortage that was survived is behind none.
    pub(crate) fn explains(&self, since: BootTime, exception: Option<&PythonException>) -> bool {
        let is_cause = |failed: &Failed| {
            failed.failure.fatal || exception.is_some_and(PythonException::may_be_of_gpu)
        };
        self.has_xid(since) || self.calls.trouble.since(since).is_some_and(is_cause)
    }

    /// Of what happened from `since` on, with times that count from `zero`.
    pub(crate) fn describe(&self, since: BootTime, zero: BootTime) -> Option<GpuUse> {
        let failure = self.calls.trouble.since(since).map(|failed| GpuFailure {
            time_ns: failed.time.offset_from(zero),
            ..failed.failure.clone()
        });
        let xid = (self.xid_since(since).cloned())
            .map(|(time, event)| TimedXid { time_ns: time.offset_from(zero), event });
        let ledger = &self.calls.ledger;
        (self.calls.made_any || xid.is_some()).then(|| GpuUse {
            outstanding_bytes: ledger.totals(),
            since_attach: ledger.since_attach,
            failure,
            xid,
        })
    }
}

impl Recorder {
    /// An exit with a status other than 0 is a failure if trouble with the GPU led up to it.
    pub(super) fn judge_exit(&mut self, id: ProcessId) -> Option<StackRequest> {
        let process = self.tracker.processes.get(id)?;
        let ended =
            process.ended.filter(|ended| ended.exit_code().is_some_and(|code| code != 0))?;
        let since = ended.time.back(self.tracker.window);
        let failed = process.gpu.calls.trouble.since(since);
        let xid =
            process.gpu.xid_since(since).filter(|(_, xid)| xid.points_to != Culprit::Consequence);
        let troubled_at = failed.map(|failed| failed.time).max(xid.map(|&(time, _)| time))?;

        // A program that copes with a shortage may still be stopped, and then exit with 130.
        let is_shortage = xid.is_none() && failed.is_some_and(|failed| !failed.failure.fatal);
        let mut requests = REQUESTS_TO_END.iter().filter_map(|signal| process.signals.get(signal));
        let was_stopped = is_shortage && requests.any(|(time, _)| *time >= troubled_at);
        if process.has_raised && is_shortage {
            return None;
        }
        // The GPU's trouble says more than the exit, but is judged together with an exception.
        let is_kept =
            |exit: &Failure| exit.process != id || exit.trigger == Some(Trigger::Uncaught);
        self.jobs.values_mut().for_each(|job| job.exits.retain(is_kept));
        let is_its_end = |failure: &Failure| failure.process == id && !failure.is_reservation();
        if was_stopped || self.jobs.values().flat_map(Job::all_failures).any(is_its_end) {
            return None;
        }
        let capture = failed.and_then(|failed| failed.capture.clone());
        let failure = self.add_failure(id, ended.time, Kind::Gpu)?;
        let capture = capture?;
        (failure.awaits_stacks, failure.capture) = (true, Some(Arc::downgrade(&capture)));
        Some(StackRequest { failure: failure.id, capture })
    }

    pub(crate) fn observe_xid(&mut self, sighting: &Sighting) -> Vec<StackRequest> {
        let time = sighting.time;
        let recent =
            self.tracker.processes.all().filter(|it| it.was_alive_since(time.back(XID_LAG)));
        let matches: Vec<(ProcessId, XidMatch)> =
            recent.filter_map(|process| Some((process.id, matches(sighting, process)?))).collect();
        let mut requests = Vec::new();
        for (id, matched_by) in matches {
            let Some(process) = self.tracker.processes.get_mut(id) else { continue };
            let (pid, xids) = (process.pid, &mut process.gpu.xids);
            let event = XidEvent { matched_by, ..sighting.xid.event.clone() };
            let is_same =
                |known: &XidEvent| (known.xid, known.matched_by) == (event.xid, matched_by);
            if let Some((last_time, _)) = xids.iter_mut().find(|(_, known)| is_same(known)) {
                *last_time = time;
            } else if xids.len() < MOST_XIDS {
                xids.push((time, event.clone()));
            }
            self.record(id, Entry { time, pid, tid: pid, detail: Detail::Xid(event) });
            // An incident that is stored already is amended, for this may be its cause.
            let incidents = self.jobs.values_mut().filter_map(|job| job.incident.as_mut());
            incidents.filter(|it| it.origin().process == id).for_each(|it| it.touch(time));
            requests.extend(self.judge_exit(id));
        }
        requests
    }
}

fn matches(Sighting { xid, users, .. }: &Sighting, process: &Process) -> Option<XidMatch> {
    // A GPU that is shared outlives the faults of another program on it.
    let spares_others = !matches!(xid.event.points_to, Culprit::Hardware | Culprit::Driver);
    match (xid.pid, users.get(&process.pid)) {
        (Some(pid), _) if pid == process.pid => Some(XidMatch::Pid),
        (Some(_), _) if spares_others => None,
        // A forked worker inherits the descriptors, but cannot use CUDA.
        (_, Some(&uses_it)) => {
            let is_user = process.gpu.calls.made_any || !process.identity.forked;
            (uses_it && is_user).then_some(XidMatch::Device)
        }
        (_, None) => process.gpu.calls.made_any.then_some(XidMatch::Time),
    }
}
