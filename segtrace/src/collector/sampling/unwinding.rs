//! The worker that unwinds samples, and the way to it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use segtrace_common::FileKey;
use serde::{Deserialize, Serialize};

use crate::job_files::HeldFiles;
use crate::model::User;
use crate::model::capture::{Capture, Region};
use crate::sandbox::{self, Worker};
use crate::stacks::samples::{self, OpenFiles, ProcessCache, Unwound};

pub const ROLE: &str = "unwind";
const DEADLINE: Duration = Duration::from_secs(10);
/// Those that were sampled last.
const CACHED_PROCESSES: usize = 256;

/// Samples of one process, taken while its mappings of code stayed the same.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub process: u64,
    pub mappings_version: u64,
    pub code: Vec<Region>,
    pub user: User,
    pub samples: Vec<Capture>,
}

/// The files to close, those to keep from now on, and the samples.
type Request = (Vec<FileKey>, Vec<FileKey>, Option<Run>);

#[derive(Default)]
pub struct Unwinding {
    /// Started when needed, and kept unless it fails.
    worker: Option<Worker>,
    /// The files that it keeps open.
    lent: HashSet<FileKey>,
}

impl Unwinding {
    pub fn unwind(&mut self, run: &Run, held: &HeldFiles) -> Result<Unwound, sandbox::Error> {
        let files = held.files.iter().filter(|(key, _)| self.lent.insert(*key)).cloned().collect();
        self.call(&[], &HeldFiles { files, root: held.root.clone() }, Some(run))
    }

    /// One open file keeps a volume from being unmounted.
    pub fn close_files_except(&mut self, in_use: &HashSet<FileKey>) {
        let unused: Vec<FileKey> = self.lent.extract_if(|key| !in_use.contains(key)).collect();
        if !unused.is_empty() {
            // A worker that fails is ended, which closes them too.
            _ = self.call(&unused, &HeldFiles::default(), None);
        }
    }

    fn call(
        &mut self,
        to_close: &[FileKey],
        to_keep: &HeldFiles,
        run: Option<&Run>,
    ) -> Result<Unwound, sandbox::Error> {
        let request = (to_close, to_keep.keys(), run);
        let mut exchange = || {
            let mut worker = self.worker.take().map_or_else(|| Worker::start(ROLE), Ok)?;
            let unwound = worker.call(&request, &to_keep.descriptors(), DEADLINE)?;
            self.worker = Some(worker);
            Ok(unwound)
        };
        exchange().inspect_err(|_| self.lent.clear())
    }
}

pub fn serve() -> io::Result<()> {
    let (mut caches, mut turn) = (HashMap::<u64, (u64, ProcessCache)>::new(), 0);
    let mut open = OpenFiles::default();
    sandbox::serve(|(to_close, to_keep, run): Request, descriptors| {
        open.close(&to_close);
        let Some(run) = run else { return Ok(Unwound::default()) };
        let received = HeldFiles::received(to_keep, descriptors);
        open.files.held.extend(received.held);
        open.files.root = received.root;

        turn += 1;
        let (last_turn, cache) = caches.entry(run.process).or_default();
        *last_turn = turn;
        let unwound = run.user.acting(|| {
            samples::unwind(run.code, run.mappings_version, &run.samples, &mut open, cache)
        });
        caches.retain(|_, (last_turn, _)| turn - *last_turn < CACHED_PROCESSES as u64);
        open.files.root = None;
        unwound
    })
}
