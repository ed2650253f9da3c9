//! `watch --on-incident`: runs a command for each stored incident, beside the watching loop.

mod backlog;
mod group;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, io};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use self::backlog::{Backlog, Inherited};
use self::group::Group;
use super::metrics::Counters;
use super::{Notice, say, supervisor};
use crate::model::program::HOOK_VARIABLE;
use crate::report::units;
use crate::{host, store};

const AT_ONCE: usize = 4;
/// Those that run, and those that wait. One user's crashes cannot take every place.
const MOST_UNFINISHED_FOR_A_USER: usize = 64;
const MOST_UNFINISHED: usize = 1024;
/// A command that ends segtrace, or restarts the host, must not do so for ever.
const MOST_STARTS: usize = 3;
/// A crash is announced some time after the command that caused it has ended.
const REMEMBERED_PIDS: usize = 1024;
const FINISH_WITHIN: Duration = Duration::from_secs(10);
const RECORD_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct HookCommand {
    pub(crate) program: String,
    pub(crate) arguments: Vec<String>,
}

impl HookCommand {
    /// A command that cannot be run is refused at the start, and not at the first crash.
    pub(crate) fn check(&self) -> Result<()> {
        let program = &self.program;
        ensure!(
            is_executable(program),
            "there is no program {program}: give --on-incident the path of an executable file"
        );
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    TimedOut,
    Skipped,
}

impl Ending {
    pub(crate) const ALL: [Self; 4] =
        [Self::Succeeded, Self::Failed, Self::TimedOut, Self::Skipped];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed-out",
            Self::Skipped => "skipped",
        }
    }
}

/// Clones share their limits.
#[derive(Clone)]
pub(crate) struct Hook {
    command: HookCommand,
    limit: Duration,
    output: PathBuf,
    counters: Counters,
    backlog: Backlog,
    /// By the incident's id.
    unfinished: watch::Sender<BTreeMap<String, Run>>,
    running: Arc<Semaphore>,
    /// Of the latest commands. Each leads a session of its own.
    pids: Arc<Mutex<VecDeque<u32>>>,
}

struct Run {
    /// None if an earlier segtrace has left it.
    uid: Option<u32>,
    task: AbortHandle,
}

impl Hook {
    /// Also takes up the runs that an earlier segtrace on this host has left in `output`.
    pub(crate) fn start(
        command: HookCommand,
        limit: Duration,
        output: &Path,
        counters: Counters,
    ) -> io::Result<Self> {
        let output = std::path::absolute(output)?;
        let (backlog, inherited) = Backlog::start(output.clone(), host::describe().name)?;
        let (unfinished, running) = (watch::Sender::default(), Arc::new(Semaphore::new(AT_ONCE)));
        let hook = Self {
            command,
            limit,
            output,
            counters,
            backlog,
            unfinished,
            running,
            pids: Arc::default(),
        };
        tokio::spawn(hook.clone().resume(inherited));
        Ok(hook)
    }

    async fn resume(self, inherited: Inherited) {
        for (id, starts) in inherited.await.unwrap_or_default() {
            if starts < MOST_STARTS {
                self.queue(id, None);
            } else {
                self.end(
                    &id,
                    Ending::Skipped,
                    &format!("is skipped: {starts} stops interrupted it"),
                );
            }
        }
    }

    /// Whether the incident's origin descends from one of the commands.
    pub(super) fn has_caused(&self, notice: &Notice) -> bool {
        self.pids().iter().any(|pid| notice.unwatched_ancestors.contains(pid))
    }

    fn pids(&self) -> MutexGuard<'_, VecDeque<u32>> {
        self.pids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For an incident whose run is yet to come, in case segtrace is killed first.
    pub(super) fn remember(&self, id: &str) {
        self.backlog.add(id);
    }

    /// Returns at once.
    pub(super) fn run(&self, id: &str, uid: u32) {
        let (all, own) = {
            let unfinished = self.unfinished.borrow();
            (unfinished.len(), unfinished.values().filter(|run| run.uid == Some(uid)).count())
        };
        if own >= MOST_UNFINISHED_FOR_A_USER || all >= MOST_UNFINISHED {
            let count = if all >= MOST_UNFINISHED { all } else { own };
            let why = format!("is skipped: {count} earlier ones are unfinished");
            return self.end(id, Ending::Skipped, &why);
        }
        self.remember(id);
        self.queue(id.into(), Some(uid));
    }

    fn queue(&self, id: String, uid: Option<u32>) {
        let (hook, own_id) = (self.clone(), id.clone());
        let task = tokio::spawn(async move {
            let (ending, why) = hook.execute(&own_id).await;
            hook.end(&own_id, ending, &why);
        });
        self.unfinished
            .send_modify(|all| _ = all.insert(id, Run { uid, task: task.abort_handle() }));
    }

    async fn execute(&self, id: &str) -> (Ending, String) {
        let report = self.output.join(id).join(store::REPORT_FILE);
        let mut command = Command::new(&self.command.program);
        command.args(&self.command.arguments).arg(&report).stdout(io::stderr());
        command.env(HOOK_VARIABLE, id).env_remove(supervisor::VARIABLE);
        let prepare = move || {
            let unread = |error| io::Error::other(format!("{}: {error}", report.display()));
            command.stdin(store::open_in_place(&report).map_err(unread)?);
            Ok(command)
        };
        let permit = Arc::clone(&self.running).acquire_owned().await;
        self.backlog.note_start(id);
        let on_start = |pid| {
            let mut pids = self.pids();
            pids.push_front(pid);
            pids.truncate(REMEMBERED_PIDS);
        };
        match timeout(self.limit, Group::run(prepare, permit, on_start)).await {
            Ok(Ok(status)) if status.success() => (Ending::Succeeded, String::new()),
            Ok(Ok(status)) => (Ending::Failed, format!("failed ({status})")),
            Ok(Err(error)) => (Ending::Failed, format!("could not start: {error}")),
            Err(_) => {
                let limit = humantime::format_duration(self.limit);
                (Ending::TimedOut, format!("was killed after {limit} (--on-incident-timeout)"))
            }
        }
    }

    fn end(&self, id: &str, ending: Ending, why: &str) {
        self.backlog.remove(id);
        self.unfinished.send_modify(|all| _ = all.remove(id));
        self.counters.count_hook_run(ending);
        if ending != Ending::Succeeded {
            say(format_args!("warning: --on-incident for {id} {why}"));
        }
    }

    /// Waits a little for the unfinished ones. The rest are killed, and left to the next segtrace.
    pub(crate) async fn finish(self) {
        _ = timeout(FINISH_WITHIN, self.unfinished.subscribe().wait_for(BTreeMap::is_empty)).await;
        let left = self.unfinished.send_replace(BTreeMap::new());
        left.values().for_each(|run| run.task.abort());
        let recorded = timeout(RECORD_WITHIN, self.backlog.list()).await.unwrap_or_default();
        if !left.is_empty() {
            let runs = units::counted(left.len(), "run");
            say(format_args!("warning: ending with {runs} of --on-incident unfinished"));
        }
        for id in left.keys() {
            say(match recorded.contains(id) {
                true => format!("--on-incident for {id} is left for the next start"),
                false => format!("warning: --on-incident for {id} is skipped: it is not on record"),
            });
        }
    }
}

fn is_executable(program: &str) -> bool {
    let can_run = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return can_run(program.into());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).any(|folder| can_run(folder.join(program)))
}
