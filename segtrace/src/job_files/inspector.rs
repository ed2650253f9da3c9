//! Has workers inspect files, without the collector waiting for them.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use segtrace_common::FileInfo;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::JobFiles;
use super::inspect::{Findings, inspect};
use crate::model::User;
use crate::sandbox::{self, Worker};

pub const ROLE: &str = "inspect";
const DEADLINE: Duration = Duration::from_secs(30);
/// Larger files have a worker of their own, so that an interpreter never waits behind them.
const LARGE_FILE_BYTES: u64 = 64 << 20;
/// Further file systems share one more.
const MOST_LANES: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub path: OsString,
    pub info: FileInfo,
    pub user: User,
}

pub struct Inspected {
    pub request: Request,
    pub findings: Result<Findings, String>,
}

type Task = (Request, Arc<OwnedFd>);

/// Files of one lane wait for each other, so a mount that hangs holds up only its own.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Lane {
    device: u64,
    is_large: bool,
}

#[derive(Default)]
struct Lanes {
    /// Each has a thread and a worker, until it is empty.
    queues: HashMap<Lane, VecDeque<Task>>,
    spare: Option<Worker>,
}

pub struct Inspector {
    lanes: Arc<Mutex<Lanes>>,
    done: UnboundedSender<Inspected>,
    results: UnboundedReceiver<Inspected>,
    pending: usize,
}

impl Inspector {
    pub fn start() -> Self {
        let (done, results) = unbounded_channel();
        // The first file may be an interpreter that has 20 ms to live, so its worker starts now.
        let lanes = Lanes { spare: Worker::start(ROLE).ok(), ..Lanes::default() };
        Self { lanes: Arc::new(lanes.into()), done, results, pending: 0 }
    }

    pub fn submit(&mut self, request: Request, file: Arc<OwnedFd>) {
        self.pending += 1;
        let FileInfo { key, size, .. } = request.info;
        let mut lane = Lane { device: key.device, is_large: size > LARGE_FILE_BYTES };
        let mut lanes = lock(&self.lanes);
        if lanes.queues.len() >= MOST_LANES && !lanes.queues.contains_key(&lane) {
            lane = Lane::default();
        }
        if !lanes.queues.contains_key(&lane) {
            let (shared, done) = (Arc::clone(&self.lanes), self.done.clone());
            let thread = std::thread::Builder::new().name("inspector".into());
            if let Err(error) = thread.spawn(move || work_off(lane, &shared, &done)) {
                _ = self.done.send(Inspected { request, findings: Err(error.to_string()) });
                return;
            }
        }
        lanes.queues.entry(lane).or_default().push_back((request, file));
    }

    pub fn is_idle(&self) -> bool {
        self.pending == 0
    }

    pub async fn next(&mut self) -> Inspected {
        let Some(inspected) = self.results.recv().await else {
            return std::future::pending().await;
        };
        self.pending -= 1;
        inspected
    }
}

fn lock(lanes: &Mutex<Lanes>) -> MutexGuard<'_, Lanes> {
    lanes.lock().unwrap_or_else(PoisonError::into_inner)
}

fn work_off(lane: Lane, lanes: &Mutex<Lanes>, done: &UnboundedSender<Inspected>) {
    let mut worker = None;
    loop {
        let mut lanes = lock(lanes);
        worker = worker.or_else(|| lanes.spare.take());
        let Some((request, file)) = lanes.queues.get_mut(&lane).and_then(VecDeque::pop_front)
        else {
            lanes.queues.remove(&lane);
            lanes.spare = lanes.spare.take().or(worker);
            return;
        };
        drop(lanes);
        let mut ask = || {
            let mut running = worker.take().map_or_else(|| Worker::start(ROLE), Ok)?;
            let reply = running.call(&request, &[file.as_fd()], DEADLINE)?;
            worker = Some(running);
            Ok(reply)
        };
        let findings = ask().unwrap_or_else(|error: sandbox::Error| Err(error.to_string()));
        if done.send(Inspected { request, findings }).is_err() {
            return;
        }
    }
}

/// The worker's side.
pub fn serve() -> io::Result<()> {
    sandbox::serve(|Request { path, info, user }, files| {
        let files = JobFiles {
            held: files.into_iter().map(|file| (info.key, file)).collect(),
            ..JobFiles::default()
        };
        user.acting(|| {
            let file =
                files.open_mapped(Path::new(&path), &info).map_err(|error| error.to_string())?;
            inspect(&file, &Path::new(&path).file_name().unwrap_or_default().to_string_lossy())
                .map_err(|error| format!("{error:#}"))
        })
    })
}
