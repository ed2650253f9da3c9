//! `watch --on-incident`: runs a command for each stored incident, beside the watching loop.

mod group;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::group::Group;
use super::metrics::Counters;
use super::say;
use crate::collector::parse_span;
use crate::model::program::HOOK_VARIABLE;
use crate::report::units;
use crate::store;

const AT_ONCE: usize = 4;
/// Those that run, and those that wait.
const MOST_UNFINISHED: u32 = 64;
const FINISH_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct OnIncident {
    /// Run this for each stored incident, with the path of its report.json as the last argument
    #[arg(long, value_name = "COMMAND", value_parser = parse_command)]
    on_incident: Option<Words>,

    /// Kill that command, and what it has started, after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_limit)]
    on_incident_timeout: Duration,
}

#[derive(Clone, Debug)]
struct Words {
    program: String,
    arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Succeeded,
    Failed,
    TimedOut,
    Skipped,
}

impl Ending {
    pub const ALL: [Self; 4] = [Self::Succeeded, Self::Failed, Self::TimedOut, Self::Skipped];

    pub fn name(self) -> &'static str {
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
pub struct Hook {
    words: Words,
    limit: Duration,
    counters: Counters,
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Hook {
    /// A command that cannot be run is refused now, and not at the first crash.
    pub fn new(options: OnIncident, counters: Counters) -> Result<Option<Self>> {
        let Some(words) = options.on_incident else { return Ok(None) };
        ensure!(
            is_executable(&words.program),
            "there is no program {}: give --on-incident the path of an executable file",
            words.program
        );
        Ok(Some(Self {
            words,
            limit: options.on_incident_timeout,
            counters,
            places: Arc::new(Semaphore::new(MOST_UNFINISHED as usize)),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        }))
    }

    /// Returns at once.
    pub fn run(&self, id: &str, report: &Path) {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            let why = format!("is skipped: {MOST_UNFINISHED} earlier ones are unfinished");
            return self.note(id, Ending::Skipped, &why);
        };
        let mut command = Command::new(&self.words.program);
        command.args(&self.words.arguments).arg(report).env(HOOK_VARIABLE, id);
        command.stdout(io::stderr());
        let (hook, id, report) = (self.clone(), id.to_owned(), report.to_owned());
        tokio::spawn(async move {
            let (ending, why) = hook.in_turn(command, report).await;
            hook.note(&id, ending, &why);
            drop(place);
        });
    }

    async fn in_turn(&self, mut command: Command, report: PathBuf) -> (Ending, String) {
        let prepare = move || {
            let unread = |error| io::Error::other(format!("{}: {error}", report.display()));
            command.stdin(store::open_in_place(&report).map_err(unread)?);
            Ok(command)
        };
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        match timeout(self.limit, Group::run(prepare, turn)).await {
            Ok(Ok(status)) if status.success() => (Ending::Succeeded, String::new()),
            Ok(Ok(status)) => (Ending::Failed, format!("failed ({status})")),
            Ok(Err(error)) => (Ending::Failed, format!("could not start: {error}")),
            Err(_) => {
                let limit = humantime::format_duration(self.limit);
                (Ending::TimedOut, format!("was killed after {limit} (--on-incident-timeout)"))
            }
        }
    }

    fn note(&self, id: &str, ending: Ending, why: &str) {
        self.counters.count_hook_run(ending);
        if ending != Ending::Succeeded {
            say(format_args!("warning: --on-incident for {id} {why}"));
        }
    }

    /// Waits a little for the unfinished ones. The rest are killed as the runtime drops their tasks.
    pub async fn finish(self) {
        let unfinished = || MOST_UNFINISHED as usize - self.places.available_permits();
        if timeout(FINISH_WITHIN, self.places.acquire_many(MOST_UNFINISHED)).await.is_err() {
            let runs = units::counted(unfinished() as u64, "run");
            say(format_args!("warning: ending with {runs} of --on-incident unfinished"));
        }
    }
}

fn parse_command(text: &str) -> Result<Words> {
    let mut words = shlex::split(text).context("a quote is not closed")?.into_iter();
    Ok(Words { program: words.next().context("it is empty")?, arguments: words.collect() })
}

fn parse_limit(text: &str) -> Result<Duration> {
    let limit = parse_span(text)?;
    ensure!(limit >= Duration::from_secs(1), "the shortest is 1s");
    Ok(limit)
}

fn is_executable(program: &str) -> bool {
    let can_run = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return can_run(program.into());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).any(|folder| can_run(folder.join(program)))
}
