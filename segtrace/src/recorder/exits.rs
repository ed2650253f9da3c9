//! Decides when a process that ended itself has failed.
//!
//! Native code must have ended it, or a shortage led up to that. And it must matter: the process
//! is the job's main one or a rank, or the one of those above it gives up because of it.

use std::cmp::Reverse;
use std::time::Duration;

use super::Recorder;
use super::evidence::SHUTS_DOWN_WITHIN;
use super::failure::{Failure, FailureId, Kind};
use super::job::Job;
use super::process::{Process, ProcessId, Processes};
use crate::model::BootTime;
use crate::model::stderr::python_exception_in;
use crate::report::{FrameKind, names};

/// A trainer looks for dead loader workers every 5 s, and then has to shut down.
const GIVES_UP_WITHIN: Duration = Duration::from_secs(15);
const STARTS_WITHIN: Duration = Duration::from_millis(100);
const MOST_UNDECIDED_OF_A_USER: usize = 64;
/// In lower case, what a parent's error says when it has lost a child.
const LOST_CHILD: [&str; 14] = [
    "worker",
    "process",
    "child",
    "exit code",
    "exitcode",
    "exit status",
    "died",
    "eoferror",
    "brokenpipe",
    "connection",
    "queue.empty",
    "timeout",
    "timed out",
    "sigterm",
];
const RANK_VARIABLES: [&str; 5] =
    ["RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

impl Recorder {
    /// `signal` is the one that it sent to itself. None if it cannot be an origin.
    pub(super) fn add_exit(
        &mut self,
        id: ProcessId,
        time: BootTime,
        signal: Option<i32>,
    ) -> Option<&mut Failure> {
        let processes = &self.tracker.processes;
        let process = processes.get(id)?;
        self.failure_count += 1;
        let failure_id =
            FailureId { job: processes.root_of(process).id, number: self.failure_count };
        let failure = Failure::new(failure_id, id, time, Kind::Exit(signal), true);
        let undecided = self.jobs.values().flat_map(|job| &job.exits);
        // Helpers do not use up the room of main processes.
        let share = |it: &Process| (it.identity.uid, is_principal(it, processes));
        let own = share(process);
        let theirs =
            undecided.filter_map(|exit| processes.get(exit.process)).filter(|it| share(it) == own);
        // A failed reservation tells of that shortage, with a better stack.
        if process.short_of.is_some()
            || process.was_asked_to_end(time)
            || self.jobs.get(&failure_id.job).is_some_and(|job| job.would_take(&failure, process))
            || theirs.count() >= MOST_UNDECIDED_OF_A_USER
        {
            return None;
        }
        self.tracker.processes.get_mut(id)?.has_failed = true;
        let job = self.jobs.entry(failure_id.job).or_insert_with_key(|&root| Job::new(root));
        job.exits.push(failure);
        job.exits.last_mut()
    }
}

impl Job {
    /// Moves the exits that have turned out to be failures among those, and drops those that cannot.
    pub(super) fn judge_exits(&mut self, processes: &Processes, now: BootTime, last: bool) {
        // The latest first, since a parent's own failure settles those of its children.
        self.exits.sort_by_key(|exit| Reverse(exit.time));
        for exit in std::mem::take(&mut self.exits) {
            let Some(process) = processes.get(exit.process) else { continue };
            let is_late = last || now.since(exit.time) > GIVES_UP_WITHIN;
            let is_short =
                process.evidence.as_ref().is_some_and(|it| it.was_short_before(exit.time));
            let is_open = |it: &Failure| it.may_get_stacks() && !last;
            let is_abrupt = match process.ended.and_then(|it| it.exit_code()) {
                // Only Fortran's STOP gives up with that status.
                Some(0) => is_made_by_native_code(&exit) && is_fortran_stop(&exit),
                _ => is_short || is_made_by_native_code(&exit),
            };
            let is_abrupt = match is_abrupt {
                false if is_open(&exit) => None,
                is_abrupt => Some(is_abrupt),
            };
            let matters = match is_principal(process, processes) {
                true => process.ended.map(|_| true),
                false
                    if self.has_own_failure_after(&exit, process)
                        || !is_short && is_failed_start(process) =>
                {
                    Some(false)
                }
                false
                    if self
                        .exits
                        .iter()
                        .any(|it| process.ancestors.contains(&it.process) && is_open(it)) =>
                {
                    None
                }
                false => has_made_others_give_up(process, exit.time, processes),
            };
            let matters = matters.or(is_late.then_some(false));
            match (is_abrupt, matters) {
                (Some(true), Some(true)) => self.failures.push(exit),
                (Some(false), _) | (_, Some(false)) => {}
                _ => self.exits.push(exit),
            }
        }
    }

    /// A fault or a kill is reason enough for the job's end, whatever exited before it.
    fn has_own_failure_after(&self, exit: &Failure, process: &Process) -> bool {
        // Its peers abort when they lose it, but what started it has reasons of its own.
        let is_own = |failure: &Failure| match failure.kind {
            Kind::Signal(libc::SIGABRT) | Kind::Exit(_) => {
                process.ancestors.contains(&failure.process)
            }
            Kind::Signal(_) => true,
            _ => false,
        };
        let mut decided =
            self.all_failures().filter(|it| self.exits.iter().all(|open| open.id != it.id));
        decided.any(|it| is_own(it) && it.may_be_origin && it.time >= exit.time)
    }
}

/// As opposed to `os._exit`, or a program that embeds Python and is done with it.
fn is_made_by_native_code(exit: &Failure) -> bool {
    let threads = &exit.findings.threads;
    let mut all_frames = threads.iter().flat_map(|thread| &thread.frames);
    let mut frames = threads.iter().take(1).flat_map(|thread| &thread.frames);
    let caller = frames.find(|frame| !names::is_in_c_library(frame));
    !exit.lacks_stacks()
        && all_frames.any(|frame| frame.kind == FrameKind::Python)
        && caller.is_some_and(|frame| {
            let is_ctypes = frame.module.as_deref().is_some_and(|it| it.contains("/libffi"));
            frame.module.is_some() && (is_ctypes || !names::is_plumbing(frame))
        })
}

fn is_fortran_stop(exit: &Failure) -> bool {
    let frames = exit.findings.threads.iter().take(1).flat_map(|thread| &thread.frames);
    let mut names = frames.filter_map(|frame| frame.function.as_deref());
    names.any(|name| name.starts_with("_gfortran_stop_") || name.starts_with("for_stop_core"))
}

/// A child that could not run its program exits at once, and tells only its parent why.
fn is_failed_start(process: &Process) -> bool {
    let is_silent = process.evidence.as_ref().is_none_or(|evidence| evidence.stderr.is_none());
    let lived = process.ended.map(|ended| ended.time.since(process.identity.started));
    process.identity.forked && is_silent && lived.is_some_and(|lived| lived < STARTS_WITHIN)
}

/// None while that is open.
fn has_made_others_give_up(
    process: &Process,
    time: BootTime,
    processes: &Processes,
) -> Option<bool> {
    process.ended?;
    let Some(above) = processes.ancestors_in_job(process).find(|it| is_principal(it, processes))
    else {
        return Some(false);
    };
    let ended = above.ended?;
    let words = above.evidence.as_ref().map(|it| it.last_words(time)).unwrap_or_default();
    let said = words.concat().to_lowercase();
    let has_raised = words.iter().any(|line| python_exception_in(line).is_some());
    let is_because_of_it = LOST_CHILD.iter().any(|it| said.contains(it))
        || !has_raised && ended.time.since(time) <= SHUTS_DOWN_WITHIN;
    Some(
        ended.exit_code().is_some_and(|code| code != 0)
            && is_because_of_it
            && (time..time + GIVES_UP_WITHIN).contains(&ended.time)
            && !above.was_asked_to_end(ended.time),
    )
}

/// The root that the user named, the topmost Python or CUDA process of a job, or a rank.
fn is_principal(process: &Process, processes: &Processes) -> bool {
    let is_rank = |above: &Process| {
        let (own, inherited) = (&process.program.environment, &above.program.environment);
        RANK_VARIABLES
            .iter()
            .any(|&name| own.contains_key(name) && own.get(name) != inherited.get(name))
    };
    process.named_root == Some(process.id)
        || process.has_runtime
            && processes.ancestors_in_job(process).find(|it| it.has_runtime).is_none_or(is_rank)
}
