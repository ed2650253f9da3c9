//! Carries samples to a worker that unwinds them, and answers requests for profiles.
//!
//! One thread does both in the order asked, so a profile has every sample that came before it.

mod archive;
pub mod naming;
pub mod pending;
pub mod rolling;
pub mod unwinding;

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use segtrace_common::FileKey;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub use self::archive::Whose;
use self::archive::{Archive, Query};
use self::unwinding::{Run, Unwinding};
use crate::job_files::HeldFiles;
use crate::model::capture::Capture;
use crate::model::event::Loss;
use crate::model::{BootTime, LossCounter};
use crate::probes::Probes;
use crate::recorder::{IncidentId, JobRecord, Process, ProcessId};
use crate::report::Profile;
use crate::stacks::Depth;

/// Samples are handed over in batches, which spreads the cost of waking the worker.
const BATCH_SAMPLES: usize = 64;
/// Beyond this many that wait to be unwound, new ones are dropped.
const MOST_WAITING: usize = 2048;
/// In a crash loop, further incidents go without a profile.
const MOST_REQUESTS: usize = 16;
/// An incident asks for its samples some time after its failure.
const SLACK: Duration = Duration::from_secs(10);

/// What a profile was asked for.
pub enum Purpose {
    /// With the time of its failure.
    Incident(IncidentId, BootTime),
    /// A rolling profile of this job.
    Rolling(Box<JobRecord>),
    Snapshot,
}

enum Task {
    Unwind(Batch),
    Profile(Purpose, Query),
    CloseFilesExcept(HashSet<FileKey>),
}

struct Batch {
    run: Run,
    held: HeldFiles,
}

struct Counts {
    waiting: AtomicUsize,
    dropped: Mutex<LossCounter>,
}

impl Counts {
    fn dropped(&self) -> MutexGuard<'_, LossCounter> {
        self.dropped.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Sampler {
    frequency: u32,
    /// By process, and the version of its mappings.
    batches: HashMap<(ProcessId, u64), Batch>,
    /// In the order in which they were begun, which a process's code objects depend on.
    order: Vec<(ProcessId, u64)>,
    batched: usize,
    tasks: mpsc::Sender<Task>,
    profiles: UnboundedReceiver<(Purpose, Profile)>,
    requests: usize,
    counts: Arc<Counts>,
}

impl Sampler {
    /// Samples can be asked for until they are `kept_for` old.
    pub fn start(frequency: u32, kept_for: Duration) -> io::Result<Self> {
        let ((tasks, queue), (done, profiles)) = (mpsc::channel(), unbounded_channel());
        let counts = Arc::new(Counts {
            waiting: 0.into(),
            dropped: LossCounter::new("samples that were not unwound").into(),
        });
        let shared = Arc::clone(&counts);
        std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || work(queue, &done, &shared, kept_for + SLACK))?;
        Ok(Self {
            frequency,
            batches: HashMap::new(),
            order: Vec::new(),
            batched: 0,
            tasks,
            profiles,
            requests: 0,
            counts,
        })
    }

    pub fn add(&mut self, sample: Capture, process: &Process, probes: &Probes) {
        if self.counts.waiting.load(Relaxed) >= MOST_WAITING {
            self.counts.dropped().add(sample.pid, BootTime::now(), 1);
            return;
        }
        let key @ (_, mappings_version) = (process.id, process.address_space.code_version);
        let batch = self.batches.entry(key).or_insert_with(|| {
            self.order.push(key);
            let code = process.address_space.code_regions();
            let held = probes.held_files(&code);
            let run = Run {
                process: process.id.0,
                mappings_version,
                code,
                user: sample.user.clone(),
                samples: Vec::new(),
            };
            Batch { run, held }
        });
        batch.run.samples.push(sample);
        self.batched += 1;
        if self.batched >= BATCH_SAMPLES {
            self.flush();
        }
    }

    pub fn release_files_except(&mut self, in_use: HashSet<FileKey>) {
        // Batches hold their files open too.
        self.flush();
        _ = self.tasks.send(Task::CloseFilesExcept(in_use));
    }

    fn flush(&mut self) {
        self.counts.waiting.fetch_add(std::mem::take(&mut self.batched), Relaxed);
        for batch in self.order.drain(..).filter_map(|key| self.batches.remove(&key)) {
            // The thread ends only with this sender.
            _ = self.tasks.send(Task::Unwind(batch));
        }
    }

    /// False if no profile will come of it. The span's end is the profile's time zero.
    pub fn request(&mut self, purpose: Purpose, whose: Whose, span: Range<BootTime>) -> bool {
        if self.frequency == 0
            || (matches!(purpose, Purpose::Incident(..)) && self.requests >= MOST_REQUESTS)
        {
            return false;
        }
        self.flush();
        let depth = match purpose {
            // They are written for as long as the job runs, so they must be cheap.
            Purpose::Rolling(_) => Depth::Functions,
            Purpose::Incident(..) | Purpose::Snapshot => Depth::Lines,
        };
        let query = Query { whose, span, frequency: self.frequency, depth };
        let sent = self.tasks.send(Task::Profile(purpose, query)).is_ok();
        self.requests += usize::from(sent);
        sent
    }

    pub fn is_busy(&self) -> bool {
        self.requests != 0
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> (Purpose, Profile) {
        let Some(answer) = self.profiles.recv().await else { return std::future::pending().await };
        self.requests -= 1;
        answer
    }

    pub fn dropped(&self) -> (&'static str, u64) {
        self.counts.dropped().total()
    }

    pub fn take_losses(&self) -> impl Iterator<Item = Loss> + use<> {
        self.counts.dropped().take_recent()
    }
}

fn work(
    queue: mpsc::Receiver<Task>,
    done: &UnboundedSender<(Purpose, Profile)>,
    counts: &Counts,
    kept_for: Duration,
) {
    let (mut archive, mut unwinding) = (Archive::default(), None::<Unwinding>);
    for task in queue {
        match task {
            Task::Unwind(Batch { run, held }) => {
                let count = run.samples.len();
                let latest = run
                    .samples
                    .last()
                    .and_then(|sample| sample.threads.first())
                    .map(|thread| thread.stop.time);
                let (used, run) =
                    (unwinding.take().filter(|it| it.user == run.user), Arc::new(run));
                let worker = used.map_or_else(|| Unwinding::start(&run.user), Ok);
                match worker.and_then(|worker| worker.unwind(&run, &held)) {
                    Ok((worker, unwound)) => {
                        unwinding = Some(worker);
                        archive.add(Arc::unwrap_or_clone(run), &held, unwound);
                    }
                    Err(error) => {
                        log::debug!("cannot unwind samples: {error}");
                        let pid = run.samples.first().map_or(0, |sample| sample.pid);
                        counts.dropped().add(pid, BootTime(latest.unwrap_or(0)), count as u64);
                    }
                }
                archive.prune(BootTime(latest.unwrap_or(0)).back(kept_for), &mut counts.dropped());
                counts.waiting.fetch_sub(count, Relaxed);
            }
            Task::CloseFilesExcept(in_use) => {
                unwinding = unwinding.and_then(|it| it.close_files_except(&in_use))
            }
            // The collector may have ended.
            Task::Profile(purpose, query) => _ = done.send((purpose, archive.profile(&query))),
        }
    }
}
