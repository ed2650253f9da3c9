//! Has a fresh worker turn each capture into stacks. Its symbol tables go when it does.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use segtrace_common::{FileKey, PAGE_SIZE};
use tokio::task::JoinSet;

use super::queue::{Queue, Site};
use crate::job_files::HeldFiles;
use crate::model::capture::Capture;
use crate::model::{BootTime, User};
use crate::recorder::{self, FailureId, ResolvedStacks, StackRequest};
use crate::report;
use crate::sandbox::{self, Service, Worker};
use crate::stacks::{self, Stacks};

const TOO_MANY: &str = "too many like crashes were waiting to be read";

type Answer = (FailureId, ResolvedStacks);

pub struct Resolver {
    queue: Queue,
    running: JoinSet<Option<Answer>>,
    unanswered: Vec<StackRequest>,
}

impl Resolver {
    pub(crate) fn new() -> Self {
        Self { queue: Queue::new(), running: JoinSet::new(), unanswered: Vec::new() }
    }

    pub fn ask(&mut self, request: StackRequest, held: HeldFiles) {
        let (failure, capture) = (request.failure, Arc::clone(&request.capture));
        let ticket = self.queue.ticket(Site::of(&capture));
        self.unanswered.push(request);
        self.running.spawn(async move {
            let Some(ticket) = ticket else {
                let stacks = stacks::resolve_without_files(&capture, TOO_MANY);
                return Some((failure, resolved(&capture, stacks)));
            };
            let resolve = move || {
                // A file that was cut short under the first worker is merely short for the second.
                let stacks = in_worker(&capture, &held).or_else(|error| match error {
                    sandbox::Error::Failed(_) => in_worker(&capture, &held),
                    _ => Err(error),
                });
                let stacks = stacks.unwrap_or_else(|error| {
                    stacks::resolve_without_files(&capture, &error.to_string())
                });
                (failure, resolved(&capture, stacks))
            };
            ticket.in_turn(async { tokio::task::spawn_blocking(resolve).await.ok() }).await
        });
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Answer {
        while let Some(finished) = self.running.join_next().await {
            if let Ok(Some(answer)) = finished {
                self.unanswered.retain(|request| request.failure != answer.0);
                return answer;
            }
        }
        std::future::pending().await
    }

    /// Answers what is left without reading any file.
    pub fn give_up(&mut self) -> impl Iterator<Item = Answer> {
        self.running.abort_all();
        self.unanswered.drain(..).map(|StackRequest { failure, capture }| {
            let stacks =
                stacks::resolve_without_files(&capture, "segtrace had to end before it was read");
            (failure, resolved(&capture, stacks))
        })
    }
}

fn in_worker(capture: &Arc<Capture>, held: &HeldFiles) -> Result<Stacks, sandbox::Error> {
    let request = (Arc::clone(capture), held.keys());
    Worker::<Resolve>::start(&capture.user)?.call(&request, &held.descriptors())
}

#[derive(Default)]
pub(crate) struct Resolve;

impl Service for Resolve {
    const NAME: &str = "stacks";
    const DEADLINE: Duration = Duration::from_secs(20);
    const LONGEST_ANSWER: u64 = 128 << 20;
    type Rights = User;
    type Request = (Arc<Capture>, Vec<FileKey>);
    type Answer = Stacks;

    fn answer(
        &mut self,
        (capture, keys): Self::Request,
        files: Vec<OwnedFd>,
    ) -> io::Result<Stacks> {
        let mut files = HeldFiles::received(keys, files);
        files.find_hung_devices();
        Ok(stacks::resolve(&capture, &files))
    }
}

fn resolved(capture: &Capture, stacks: Stacks) -> ResolvedStacks {
    let first_fault = stacks
        .first_fault
        .as_ref()
        .map(|fault| (BootTime(fault.stop.time), fault.stop.info.signal));
    let process = report::Process {
        missing_threads: capture.expected_threads.saturating_sub(capture.threads.len() as u32),
        stuck_threads: capture.stuck_threads.clone(),
        resident_bytes: Some(capture.resident_pages.saturating_mul(PAGE_SIZE).into()),
        dev_shm: recorder::usage(capture.dev_shm),
        threads: stacks.threads,
        modules: stacks.modules,
        python: stacks.python,
        fault: stacks.first_fault.map(|fault| fault.details),
        ..report::Process::default()
    };
    ResolvedStacks { first_fault, process, is_nameless: stacks.without_files }
}
