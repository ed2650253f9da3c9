//! Something that went wrong in one process, and may be the origin of an incident.

use std::sync::Arc;
use std::time::Duration;

use segtrace_common::limits::STUCK_HANDLER_NS;

use super::process::{Process, ProcessId, Processes};
use crate::model::BootTime;
use crate::model::capture::Capture;
use crate::model::event::Reservation;
use crate::report;

/// How long after its child's death a parent can be said to repeat the signal.
const REPEAT_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailureId {
    pub(super) job: ProcessId,
    pub(super) number: u64,
}

/// What the stacks of a capture showed.
#[derive(Clone, Debug, Default)]
pub struct ResolvedStacks {
    /// The time and signal of the first fault, if a fault is what ended the process.
    pub first_fault: Option<(BootTime, i32)>,
    /// Has what comes from the capture: threads, modules, the fault. The recorder adds the rest.
    pub process: report::Process,
    /// The job's files were not read.
    pub is_nameless: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// A fault, an abort or SIGKILL.
    Signal(i32),
    /// An exit that is a failure only if the stack shows that a fault's handler made it.
    ExitAfterFault,
    Reservation(Reservation),
    /// An exit with a status other than 0, after a CUDA call failed or the GPU did.
    Gpu,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub id: FailureId,
    pub process: ProcessId,
    pub time: BootTime,
    pub kind: Kind,
    /// False for what can only be fallout, such as a launcher's SIGKILL.
    pub may_be_origin: bool,
    pub awaits_stacks: bool,
    /// When the recorder first heard of it, which is late if the collector was stopped.
    pub noticed: Option<BootTime>,
    /// Kept for the diagnosis, as long as this may be the origin.
    pub capture: Option<Arc<Capture>>,
    pub findings: report::Process,
    is_nameless: bool,
}

impl Failure {
    pub fn new(
        id: FailureId,
        process: ProcessId,
        time: BootTime,
        kind: Kind,
        may_be_origin: bool,
    ) -> Self {
        let findings = report::Process::default();
        Self {
            id,
            process,
            time,
            kind,
            may_be_origin,
            awaits_stacks: false,
            noticed: None,
            capture: None,
            findings,
            is_nameless: false,
        }
    }

    pub fn signal(&self) -> Option<i32> {
        match self.kind {
            Kind::Signal(signal) => Some(signal),
            _ => None,
        }
    }

    /// How long its stacks have been in the making.
    pub fn known_for(&self, now: BootTime) -> Duration {
        now.since(self.noticed.unwrap_or(now))
    }

    /// SIGKILL and the GPU's failures are often not captured, and then nothing is missing.
    pub fn lacks_stacks(&self) -> bool {
        let is_fault = self.signal().is_some_and(|signal| signal != libc::SIGKILL);
        self.awaits_stacks || self.is_nameless || is_fault && self.findings.threads.is_empty()
    }

    pub fn is_reservation(&self) -> bool {
        matches!(self.kind, Kind::Reservation(_))
    }

    /// False if it turns out to be no failure.
    pub fn add_stacks(&mut self, resolved: ResolvedStacks) -> bool {
        self.awaits_stacks = false;
        (self.findings, self.is_nameless) = (resolved.process, resolved.is_nameless);
        if let (Some((time, signal)), false) = (resolved.first_fault, self.is_reservation()) {
            (self.time, self.kind) = (time, Kind::Signal(signal));
        }
        !matches!(self.kind, Kind::ExitAfterFault)
    }
}

/// Whether a process that dies of this signal has failed.
pub fn is_fatal(signal: i32) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(signal, SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGKILL | SIGSEGV | SIGSYS)
}

/// Only the stacks can tell for sure: nothing marks a handler that jumps out.
pub fn may_hang_in_handler(capture: &Capture) -> bool {
    capture.threads.iter().any(|thread| {
        thread.handled.iter().any(|fault| {
            fault.returned == 0 && thread.stop.time.saturating_sub(fault.time) > STUCK_HANDLER_NS
        })
    })
}

/// A launcher that ends its own workers means to. So does any program that ends its own helper,
/// though with no runtime and no name that helper is a job of its own.
pub fn is_killed_by_ancestor(process: &Process, processes: &Processes) -> bool {
    let Some((sent_at, kill)) = process.signals.get(&libc::SIGKILL) else { return false };
    let Some(sender) = kill.from.as_ref().filter(|_| !kill.by_exit) else { return false };
    let mut ancestors = process.ancestors.iter().filter_map(|&id| processes.get(id));
    let root = processes.root_of(process).id;
    let is_helper = !process.has_runtime && process.named_root.is_none();
    ancestors.any(|ancestor| {
        ancestor.pid == sender.pid
            && ancestor.was_alive_since(*sent_at)
            && (ancestor.belongs_to(root)
                || is_helper && ancestor.pid == process.identity.parent_pid)
    })
}

/// As the OOM killer does it, and not for a PID namespace whose first process has ended.
pub fn is_killed_by_kernel(process: &Process) -> bool {
    let kill = process.signals.get(&libc::SIGKILL);
    kill.is_some_and(|(_, kill)| kill.from.is_none() && !kill.by_exit)
}

/// `unshare`, `timeout` and some shells pass on a child's fate by sending its signal to themselves.
pub fn repeats_its_child(process: &Process, signal: i32) -> bool {
    let Some((child_died, _)) = process.child_killed.filter(|&(_, of_child)| of_child == signal)
    else {
        return false;
    };
    let sent_at = process.signals.get(&signal).map(|&(time, _)| time);
    process.sender_of(signal) == Some(process.pid)
        && sent_at
            .is_some_and(|sent_at| (child_died..child_died + REPEAT_WITHIN).contains(&sent_at))
}
