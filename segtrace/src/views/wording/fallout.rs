//! How the processes ended that did so because the origin had.

use std::collections::BTreeSet;

use super::events::ending;
use super::who::Names;
use super::{Row, Tone};
use crate::report::{Process, Report, Sender};
use crate::views::{group_by, units};

pub(crate) fn heading(report: &Report) -> String {
    format!("Fallout: {} ended afterwards", units::counted(report.fallout.len(), "other process"))
}

/// At most `limit` rows, or else one for each process; and how many processes found no room.
pub(crate) fn rows(report: &Report, names: &Names, limit: Option<usize>) -> (Vec<Row>, usize) {
    let mut groups = group_by(&report.fallout, |process| {
        let who = (limit.is_none().then_some(process.pid), Some(names.group(process.pid)));
        (who, fate(process, |sender| names.sender(sender, process.pid)))
    });
    if limit.is_some_and(|limit| groups.len() > limit) {
        // Each rank signals its own workers, which is one story however many ranks tell it.
        groups = group_by(&report.fallout, |process| {
            let fate = fate(process, |sender| match sender.pid {
                Some(pid) if pid == process.parent_pid => "the parent".to_owned(),
                _ => names.sender(sender, process.pid),
            });
            ((None, None), fate)
        });
    }
    groups.sort_by_key(|(_, processes)| processes.iter().filter_map(|p| end_time(p)).min());
    let shown = limit.filter(|limit| groups.len() > *limit).map_or(groups.len(), |limit| limit - 1);
    let hidden: usize = groups.drain(shown..).map(|(_, processes)| processes.len()).sum();
    let rows = groups.into_iter().map(|((_, what), processes)| {
        let times = processes.iter().filter_map(|process| end_time(process));
        let pids: BTreeSet<_> = processes.iter().map(|process| process.pid).collect();
        Row {
            times: times.clone().min().zip(times.max()),
            who: names.several(&pids),
            what,
            tone: Tone::Plain,
        }
    });
    (rows.collect(), hidden)
}

pub(crate) fn end_time(process: &Process) -> Option<i64> {
    process.exit.as_ref().map(|exit| exit.time_ns).or(process.failed_ns)
}

/// `name` says what to call the sender of a signal.
pub(crate) fn fate(process: &Process, name: impl Fn(&Sender) -> String) -> String {
    let (status, fatal) = match &process.exit {
        Some(exit) => (exit.status, exit.signal.as_deref()),
        None => (None, process.signal.as_deref()),
    };
    let ending = match &process.exception {
        Some(exception) => {
            let why = if exception.is_of_lost_peer() { " (lost a peer)" } else { "" };
            let then = process.exit.as_ref().map(|_| format!(", {}", ending(status, fatal)));
            format!("raised {}{why}{}", exception.type_name, then.unwrap_or_default())
        }
        None => ending(status, fatal),
    };
    match (&process.sender, &process.signal) {
        _ if process.out_of_memory.is_some() => "killed by the OOM killer".to_owned(),
        (Some(sender), _) if fatal == Some(&sender.signal) => {
            format!("{ending} from {}", name(sender))
        }
        (Some(sender), _) => format!("{ending} after {} from {}", sender.signal, name(sender)),
        (None, Some(signal)) if fatal != Some(signal) => format!("{ending} after {signal}"),
        (None, _) => ending,
    }
}
