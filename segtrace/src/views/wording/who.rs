//! What to call a process, or several.

use std::collections::{BTreeSet, HashMap};

use super::fit::keep_start;
use crate::report::{Process, Report, Role, Sender};
use crate::views::{names, units};

/// The kernel's limit for a process's name.
const NAME_WIDTH: usize = 15;
const LISTED_RANKS: usize = 7;

/// `python (pid 4242, rank 0)`
pub(crate) fn introduce(process: &Process) -> String {
    let mut facts = vec![format!("pid {}", process.pid)];
    if process.in_container {
        facts.push(format!("{} in its container", process.ns_pid));
    }
    let order = if process.rank_by_order { " by order of start" } else { "" };
    facts.extend(process.title().map(|title| title + order));
    format!("{} ({})", name(process), facts.join(", "))
}

/// A command line, quoted so that its arguments can be told apart.
pub(crate) fn command(arguments: &[String]) -> String {
    let quote = |argument: &String| {
        if argument.is_empty() || argument.contains(char::is_whitespace) {
            format!("'{argument}'")
        } else {
            argument.clone()
        }
    };
    arguments.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The same without the folders of its paths, which leave no room for a script's name.
pub(crate) fn short_command(arguments: &[String]) -> String {
    let short = |word: &String| match word.starts_with('/') {
        true => names::file_name(word).to_owned(),
        false => word.clone(),
    };
    command(&arguments.iter().map(short).collect::<Vec<_>>())
}

fn name(process: &Process) -> String {
    let program = process.cmdline.first().map(|path| names::file_name(path));
    let name = [Some(process.name.as_str()), program].into_iter().flatten().find(|n| !n.is_empty());
    keep_start(name.unwrap_or("process"), NAME_WIDTH)
}

/// `Slurm job 81234.0, torchrun job 7f3a`
pub(crate) fn jobs(process: &Process) -> Option<String> {
    let jobs = [("Slurm", &process.slurm_job), ("torchrun", &process.torchrun_job)];
    let named =
        jobs.into_iter().filter_map(|(kind, id)| Some(format!("{kind} job {}", id.as_ref()?)));
    Some(named.collect::<Vec<_>>().join(", ")).filter(|jobs| !jobs.is_empty())
}

/// What several like it are called.
fn kind(process: &Process) -> String {
    match process.role {
        Some(Role::Launcher) => "launcher".into(),
        Some(Role::Rank) => "rank".into(),
        Some(Role::LoaderWorker) => "loader worker".into(),
        Some(Role::PoolWorker) => "pool worker".into(),
        _ => name(process),
    }
}

/// Processes that a reader thinks of as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Group<'a> {
    Origin,
    /// The origin's parent, which is the trainer if the origin is a worker.
    Parent,
    Root,
    Role(Role),
    Named(&'a str),
    Rest,
}

pub(crate) struct Names<'a> {
    report: &'a Report,
    processes: HashMap<u32, &'a Process>,
}

impl<'a> Names<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let mut processes = HashMap::new();
        for process in report.processes() {
            processes.entry(process.pid).or_insert(process);
        }
        Self { report, processes }
    }

    pub(crate) fn group(&self, pid: u32) -> Group<'a> {
        match self.processes.get(&pid) {
            _ if pid == self.report.origin.pid => Group::Origin,
            _ if pid == self.report.origin.parent_pid => Group::Parent,
            _ if pid == self.report.root_pid => Group::Root,
            Some(Process { role: Some(role), .. }) => Group::Role(*role),
            Some(process) => Group::Named(&process.name),
            None => Group::Rest,
        }
    }

    /// `python 4242`, `launcher 4200` or `rank 1 (4243)`
    pub(crate) fn one(&self, pid: u32) -> String {
        match self.processes.get(&pid) {
            Some(Process { role: Some(Role::Rank), rank: Some(rank), .. }) => {
                format!("rank {rank} ({pid})")
            }
            Some(process) => format!("{} {pid}", kind(process)),
            None => format!("pid {pid}"),
        }
    }

    /// `python 4242`, `16 × loader worker` or `17 processes`
    pub(crate) fn several(&self, pids: &BTreeSet<u32>) -> String {
        let names: BTreeSet<_> =
            pids.iter().map(|pid| self.processes.get(pid).map(|process| kind(process))).collect();
        let processes = pids.iter().filter_map(|pid| self.processes.get(pid));
        let ranks: BTreeSet<_> =
            processes.filter(|it| it.role == Some(Role::Rank)).filter_map(|it| it.rank).collect();
        match (pids.first(), names.first()) {
            (Some(pid), _) if pids.len() == 1 => self.one(*pid),
            _ if ranks.len() == pids.len() && (2..=LISTED_RANKS).contains(&ranks.len()) => {
                format!("ranks {}", ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
            }
            (_, Some(Some(name))) if names.len() == 1 => {
                format!("{} × {name}", units::count(pids.len()))
            }
            _ => units::counted(pids.len(), "process"),
        }
    }

    /// Who sent a signal to `target`.
    pub(crate) fn sender(&self, sender: &Sender, target: u32) -> String {
        let name = keep_start(&sender.name, NAME_WIDTH);
        let who = match sender.pid {
            Some(pid) if pid == target => return "itself".to_owned(),
            Some(pid) if self.processes.contains_key(&pid) => self.one(pid),
            Some(pid) => format!("{name} {pid}"),
            None if name == "kernel" => return "the kernel".to_owned(),
            None => name,
        };
        if sender.exiting { format!("the end of {who}") } else { who }
    }
}
