//! Whether what a process failed with matters to its job.

use super::{Judgement, Pick};
use crate::recorder::exits::Exceptions;
use crate::recorder::exits::reason::Reason;
use crate::recorder::exits::standing::{self, is_principal, is_rank};
use crate::recorder::failure::{Failure, Kind};
use crate::recorder::process::Process;

impl Judgement<'_> {
    /// None while that is open.
    pub(super) fn matters(&self, pick: &Pick) -> Option<bool> {
        let &Pick { exit, process, reason, .. } = pick;
        let exception = exit.exception().filter(|_| reason.is_exception());
        let was_lost = |it: &Failure| {
            it.has_lost_a_peer()
                && it.process != process.id
                && !process.ancestors.contains(&it.process)
        };
        let is_sender =
            |it: &Pick| it.reason == Reason::Sent && it.process.ancestors.contains(&process.id);
        if is_rank(process, self.processes)
            || reason == Reason::Sent
            || reason == Reason::Uncaught
                && exception.is_some_and(|it| it.remote_traceback().is_some())
            || reason == Reason::Uncaught && self.picks.values().any(is_sender)
            || self.is_member_of_group(pick) && self.job.all_failures().any(was_lost)
        {
            return Some(true);
        }
        let since = exit.time.back(self.tracker.window);
        let is_short =
            process.evidence.as_ref().is_some_and(|it| it.was_short_before(exit.time, exception))
                || process.gpu.explains(since, exception);
        let is_principal = is_principal(process, self.processes);
        if self.exceptions == Exceptions::All && !standing::is_failed_start(process)
            || is_principal && (is_short || reason == Reason::ExitByNativeCode)
        {
            return process.ended.map(|_| true);
        }
        if is_principal {
            let is_chosen = !reason.is_exception();
            return standing::has_ended_others(
                process,
                exit.time,
                is_chosen,
                self.processes,
                self.now,
            );
        }
        let is_excused = !is_short && !reason.is_exception() && standing::is_failed_start(process);
        if is_excused || self.has_own_failure_after(exit, process) {
            return Some(false);
        }
        self.has_made_principal_give_up(pick)
    }

    /// A rank that no variable tells of has siblings that run the same program.
    fn is_member_of_group(&self, Pick { process, .. }: &Pick) -> bool {
        let is_sibling = |it: &Pick| {
            it.process.id != process.id && it.process.ancestors.first() == process.ancestors.first()
        };
        self.picks.values().any(|it| is_sibling(it) && it.exit.has_lost_a_peer())
    }

    fn has_made_principal_give_up(&self, Pick { exit, process, .. }: &Pick) -> Option<bool> {
        let mut ancestors = self.processes.ancestors_in_job(process);
        let Some(above) = ancestors.find(|it| is_principal(it, self.processes)) else {
            return Some(false);
        };
        if !self.last && self.job.exits.iter().any(|it| it.process == above.id && it.awaits_stacks)
        {
            return None;
        }
        let picked =
            self.picks.get(&above.id).filter(|it| it.reason.is_exception()).map(|it| it.exit);
        let raised = picked.or_else(|| self.job.decided().find(|it| it.process == above.id));
        standing::gave_up_after(above, raised, exit.time, process.ended?.time)
    }

    /// A fault or a kill is reason enough for the job's end, whatever exited before it.
    fn has_own_failure_after(&self, exit: &Failure, process: &Process) -> bool {
        let is_above = |it: &Failure| process.ancestors.contains(&it.process);
        // Its peers abort when they lose it, but what started it has reasons of its own.
        let is_own = |failure: &Failure| match failure.kind {
            Kind::Signal(libc::SIGABRT) => is_above(failure),
            Kind::Signal(_) => true,
            _ => false,
        };
        let is_native = |it: &Pick| it.reason == Reason::ExitByNativeCode && is_above(it.exit);
        self.job.decided().any(|it| is_own(it) && it.may_be_origin && it.time >= exit.time)
            || self.picks.values().any(|it| is_native(it) && it.exit.time >= exit.time)
    }
}
