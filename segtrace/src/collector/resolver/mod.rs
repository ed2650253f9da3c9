//! Has workers turn captures into stacks, and tries again those that miss a deadline.

mod queue;
pub(crate) mod worker;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use segtrace_common::PAGE_SIZE;
use tokio::task::{self, JoinSet};

use self::queue::{Entry, Queue, Site};
use self::worker::{PackedCapture, Request, Resolve};
use crate::job_files::HeldFiles;
use crate::model::capture::Capture;
use crate::model::{BootTime, User};
use crate::recorder::{self, FailureId, Quality, ResolvedStacks, StackRequest};
use crate::report;
use crate::sandbox::{self, Service, Worker};
use crate::stacks::{self, Stacks};

/// Each can take a hundred megabytes.
const MOST_WORKERS: usize = 4;
/// Leaves workers for others while one user's wait for a mount.
const WORKERS_FOR_A_USER: usize = 2;
/// Its symbol tables go when it does.
const KEEP_IDLE_WORKER: Duration = Duration::from_secs(1);
/// The pause before each further try.
const RETRY_AFTER: [Duration; 4] = [seconds(1), seconds(5), seconds(20), seconds(60)];
/// Once a report is stored, nobody is waiting for its stacks.
const RETRY_PATIENCE: Duration = Duration::from_secs(40);
/// A longer stack has overflowed, or nearly. It takes a worker far longer than any other.
const DEEP_STACK_BYTES: usize = 512 << 10;
/// Of a user's deep stacks that come this close together, only the first is unwound from end to end.
const BURST_WITHIN: Duration = Duration::from_secs(10);
const TOO_MANY: &str = "too many like crashes were waiting to be read";

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// With no stacks, those that were given before stay.
pub(crate) type Answer = (FailureId, Option<ResolvedStacks>);

#[derive(Clone)]
struct Task {
    failure: FailureId,
    user: User,
    capture: PackedCapture,
    held: Arc<HeldFiles>,
    /// What is known of the process without unwinding.
    known: Arc<report::Process>,
    /// How often it has been answered.
    tries: usize,
}

type Attempt = (Result<Stacks, sandbox::Error>, Option<Worker<Resolve>>);

pub(crate) struct Resolver {
    queue: Queue<Task>,
    attempts: JoinSet<Attempt>,
    running: HashMap<task::Id, Entry<Task>>,
    /// Each with the time at which it goes.
    idle: Vec<(User, Worker<Resolve>, BootTime)>,
    /// By user, when the last came.
    deep_stacks: HashMap<u32, BootTime>,
    answers: VecDeque<Answer>,
    advanced_at: BootTime,
}

impl Resolver {
    pub(crate) fn new() -> Self {
        Self {
            queue: Queue::new(),
            attempts: JoinSet::new(),
            running: HashMap::new(),
            idle: Vec::new(),
            deep_stacks: HashMap::new(),
            answers: VecDeque::new(),
            advanced_at: BootTime::default(),
        }
    }

    pub(crate) fn ask(
        &mut self,
        StackRequest { failure, mut capture }: StackRequest,
        held: HeldFiles,
    ) {
        let now = BootTime::now();
        if capture.memory.longest_piece() > DEEP_STACK_BYTES && self.is_burst(capture.user.uid, now)
        {
            Arc::make_mut(&mut capture).memory.keep_ends(DEEP_STACK_BYTES);
        }
        let known = Arc::new(known_of(&capture));
        match PackedCapture::new(&capture) {
            Ok(packed) => {
                let (site, bytes, user) =
                    (Site::of(&capture), packed.bytes(), capture.user.clone());
                let task =
                    Task { failure, user, capture: packed, held: held.into(), known, tries: 0 };
                self.enqueue(Entry { site, bytes, retry_at: None, task });
                self.advance(now);
            }
            Err(error) => {
                let stacks = stacks::resolve_without_files(&capture, &error.to_string());
                self.answers.push_back((failure, Some(resolved(&known, stacks))));
            }
        }
    }

    fn is_burst(&mut self, uid: u32, now: BootTime) -> bool {
        self.deep_stacks.retain(|_, last| now.since(*last) < BURST_WITHIN);
        self.deep_stacks.insert(uid, now).is_some()
    }

    fn enqueue(&mut self, entry: Entry<Task>) {
        for task in self.queue.push(entry) {
            let stacks = task.without_files(TOO_MANY);
            let stacks = stacks.map(|it| ResolvedStacks { quality: Quality::CrowdedOut, ..it });
            self.answers.push_back((task.failure, stacks));
        }
    }

    /// Starts what can start, and ends the workers that have had nothing to do.
    pub(crate) fn advance(&mut self, now: BootTime) {
        self.advanced_at = now;
        while self.running.len() < MOST_WORKERS {
            let workers_of = |entry: &Entry<Task>| {
                let busy = self.running.values().filter(|it| it.site.uid == entry.site.uid).count();
                let is_begun = || {
                    self.running
                        .values()
                        .any(|it| it.retry_at.is_none() && it.site.is_near(&entry.site))
                };
                let may_start = match entry.retry_at {
                    // A second worker would only read the same symbols again.
                    None => busy < WORKERS_FOR_A_USER && !is_begun(),
                    Some(due) => due <= now && busy == 0 && self.running.len() < MOST_WORKERS / 2,
                };
                may_start.then_some(busy)
            };
            let Some(entry) = self.queue.pop(workers_of) else { break };
            let idle = self.idle.iter().position(|(user, ..)| *user == entry.task.user);
            let (worker, task) = (idle.map(|at| self.idle.remove(at).1), entry.task.clone());
            self.running
                .insert(self.attempts.spawn_blocking(move || task.attempt(worker)).id(), entry);
        }
        self.idle.retain(|(.., until)| now < *until);
        self.idle.drain(..self.idle.len().saturating_sub(MOST_WORKERS - self.running.len()));
    }

    pub(crate) fn next_deadline(&self) -> Option<BootTime> {
        // One that was due then waits for a worker, whose answer is heard anyway.
        let retries = self
            .queue
            .iter()
            .filter_map(|entry| entry.retry_at)
            .filter(|&due| due > self.advanced_at);
        retries.chain(self.idle.iter().map(|(.., until)| *until)).min()
    }

    /// Whether better stacks may come before `time`.
    pub(crate) fn will_retry_before(&self, time: BootTime) -> bool {
        let mut entries = self.queue.iter().chain(self.running.values());
        entries.any(|entry| entry.retry_at.is_some_and(|due| due < time))
    }

    /// Safe to cancel.
    pub(crate) async fn wait(&mut self) {
        if self.answers.is_empty() {
            let Some(joined) = self.attempts.join_next_with_id().await else {
                return std::future::pending().await;
            };
            self.on_joined(joined);
        }
    }

    pub(crate) fn take_answers(&mut self) -> VecDeque<Answer> {
        while let Some(joined) = self.attempts.try_join_next_with_id() {
            self.on_joined(joined);
        }
        std::mem::take(&mut self.answers)
    }

    fn on_joined(&mut self, joined: Result<(task::Id, Attempt), task::JoinError>) {
        let now = BootTime::now();
        let (id, (stacks, worker)) = joined.unwrap_or_else(|error| {
            (error.id(), (Err(sandbox::Error::Failed(error.to_string())), None))
        });
        let Some(mut entry) = self.running.remove(&id) else { return };
        let task = &mut entry.task;
        self.idle.extend(worker.map(|worker| (task.user.clone(), worker, now + KEEP_IDLE_WORKER)));
        let is_late = match &stacks {
            Ok(stacks) => stacks.is_late,
            Err(error) => !matches!(error, sandbox::Error::Failed(_)),
        };
        entry.retry_at = RETRY_AFTER.get(task.tries).filter(|_| is_late).map(|&pause| now + pause);
        let will_be_retried = entry.retry_at.is_some();
        let stacks = match stacks {
            Ok(stacks) => Some(resolved(&task.known, stacks)),
            Err(error) => task.without_files(&error.to_string()),
        };
        if stacks.is_some() || !will_be_retried {
            let stacks = stacks.map(|stacks| ResolvedStacks { will_be_retried, ..stacks });
            self.answers.push_back((task.failure, stacks));
        }
        task.tries += 1;
        if will_be_retried {
            self.enqueue(entry);
        }
        self.advance(now);
    }

    /// Answers what is left without reading any file.
    pub(crate) fn give_up(&mut self) {
        let running = self.running.drain().map(|(_, entry)| entry.task);
        for task in running.chain(self.queue.drain()) {
            let stacks = task.without_files("segtrace had to end before it was read");
            self.answers.push_back((task.failure, stacks));
        }
    }
}

impl Task {
    fn attempt(&self, idle: Option<Worker<Resolve>>) -> Attempt {
        let patience = if self.tries == 0 { stacks::DWARF_PATIENCE } else { RETRY_PATIENCE };
        let deadline = Resolve::DEADLINE + patience - stacks::DWARF_PATIENCE;
        let request = Request { capture: self.capture.clone(), held: self.held.keys(), patience };
        let call = |idle: Option<Worker<Resolve>>| {
            let mut worker = idle.map_or_else(|| Worker::start(&self.user), Ok)?;
            let stacks = worker.call_within(deadline, &request, &self.held.descriptors())?;
            Ok((stacks, worker))
        };
        // A file that was cut short under the first worker is merely short for the second.
        let answer = call(idle).or_else(|error| match error {
            sandbox::Error::Failed(_) => call(None),
            _ => Err(error),
        });
        match answer {
            // What it gave up on is still running in it.
            Ok((stacks, _)) if stacks.is_late => (Ok(stacks), None),
            Ok((stacks, worker)) => (Ok(stacks), Some(worker)),
            Err(error) => (Err(error), None),
        }
    }

    /// None if it has been answered before, which was no worse.
    fn without_files(&self, why: &str) -> Option<ResolvedStacks> {
        (self.tries == 0).then(|| {
            let mut capture = self.capture.unpack().unwrap_or_default();
            // This runs in the loop.
            capture.memory.keep_ends(DEEP_STACK_BYTES);
            resolved(&self.known, stacks::resolve_without_files(&capture, why))
        })
    }
}

fn known_of(capture: &Capture) -> report::Process {
    report::Process {
        missing_threads: capture.expected_threads.saturating_sub(capture.threads.len() as u32),
        stuck_threads: capture.stuck_threads.clone(),
        resident_bytes: Some(capture.resident_pages.saturating_mul(PAGE_SIZE).into()),
        dev_shm: recorder::usage(capture.dev_shm),
        ..report::Process::default()
    }
}

fn resolved(known: &report::Process, stacks: Stacks) -> ResolvedStacks {
    let stop = stacks.first_fault.as_ref().map(|fault| fault.stop);
    ResolvedStacks {
        first_fault: stop.map(|stop| (BootTime(stop.time), stop.info.signal)),
        process: report::Process {
            threads: stacks.threads,
            modules: stacks.modules,
            python: stacks.python,
            exception: stacks.exception,
            packages: stacks.packages,
            file_systems: stacks.file_systems,
            fault: stacks.first_fault.map(|fault| fault.details),
            ..known.clone()
        },
        secrets: stacks.secrets,
        quality: if stacks.without_files { Quality::Nameless } else { Quality::Named },
        will_be_retried: false,
    }
}
