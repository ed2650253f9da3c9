//! Kills by the kernel's OOM killer.

use std::cmp::Reverse;

use super::Case;
use super::growth::Growth;
use super::verdict::{capitalised, listed, share};
use crate::report::{Cause, Confidence, Process, Role, Verdict, units};

const KILLED_TOGETHER_NS: i64 = 100_000_000;

pub(crate) fn out_of_memory(case: &Case) -> Option<Verdict> {
    let kill = case.origin.out_of_memory.as_ref()?;
    let verdict = |summary| Verdict::new(Cause::OomKill, Confidence::Certain, summary);
    let host = units::bytes(kill.host_memory_bytes.get());
    let verdict = match (&kill.cgroup, kill.usage) {
        (Some(cgroup), Some(usage)) => verdict(format!(
            "Out of memory: the kernel killed it at a limit of {} of RAM.",
            units::bytes(usage.limit_bytes.get())
        ))
        .because(format!(
            "The limit is that of the cgroup {cgroup}, which was using {}; the host has {host}.",
            share(usage),
        )),
        _ => verdict(format!(
            "Out of memory: the host's {host} of RAM ran out, and the kernel killed this process."
        ))
        .because("No limit of the job's own was reached, so other jobs may have had a part in it."),
    };
    let raise = "if it needs that much, raise the limit (Slurm's --mem, docker's --memory, a pod's limits.memory).";
    let mut verdict = who_used_it(case, verdict);
    verdict.advice.extend(kill.cgroup.as_ref().map(|_| raise.into()));
    Some(verdict)
}

/// Adds who grew and who was large, and the advice that follows from that.
pub(crate) fn who_used_it(case: &Case, verdict: Verdict) -> Verdict {
    let was_alive = |process: &&Process| {
        process.exit.as_ref().is_none_or(|it| it.time_ns >= -KILLED_TOGETHER_NS)
    };
    let alive: Vec<&Process> = case.report.processes().filter(was_alive).collect();
    let mut growths: Vec<Growth> = alive.iter().filter_map(|process| Growth::of(process)).collect();
    if growths.iter().any(Growth::was_seen) {
        growths.retain(|growth| growth.was_seen() || growth.is_sudden);
    }
    growths.sort_by_key(|growth| Reverse(growth.bytes()));
    let sum = |of_workers| {
        growths
            .iter()
            .filter(|it| is_worker(it.process) == of_workers)
            .map(Growth::bytes)
            .sum::<u64>()
    };
    let workers_grew = sum(true) > sum(false);
    growths.retain(|growth| is_worker(growth.process) == workers_grew);

    let mut sizes: Vec<_> = alive.iter().filter_map(|&it| Some((size_of(it)?, it))).collect();
    sizes.sort_by_key(|&(size, _)| Reverse(size));
    let held = |by: &dyn Fn(&Process) -> bool| {
        sizes.iter().filter(|it| by(it.1)).map(|it| it.0).sum::<u64>()
    };
    let workers_hold_much = 2 * held(&is_worker) > held(&|_| true);
    let has_loader = alive.iter().any(|it| it.role == Some(Role::LoaderWorker));

    let advice = match growths.first() {
        _ if has_loader && (workers_grew || growths.is_empty() && workers_hold_much) => {
            "lower the DataLoader's num_workers or prefetch_factor, and cache less in the dataset. A worker also \
             copies each Python object of the dataset that it reads, so keep long lists in NumPy or Arrow arrays."
        }
        _ if workers_grew || growths.is_empty() && workers_hold_much => {
            "use fewer workers, or give each less at a time: every one has its own copy."
        }
        Some(growth) if growth.is_sudden => {
            "look at what was being loaded or computed then, and do it in smaller parts."
        }
        Some(_) if case.origin.python.is_some() => {
            "look for what it keeps from step to step, such as a list of batches, outputs or losses, or a cache with no bound."
        }
        Some(_) => "look for what it keeps and never frees.",
        None => "hold less in memory at once.",
    };
    verdict
        .because_of(tell_growth(case, &growths))
        .because_of(tell_sizes(case, &sizes))
        .advise(format!("{advice} This is not GPU memory."))
}

fn is_worker(process: &Process) -> bool {
    matches!(process.role, Some(Role::LoaderWorker | Role::PoolWorker))
}

/// The resident size of a forked process counts its parent's pages again.
fn size_of(process: &Process) -> Option<u64> {
    let private = process.memory_history.iter().rfind(|point| point.time_ns <= 0);
    let resident = process.resident_bytes.filter(|_| !process.forked);
    Some(private.map(|point| point.private_bytes).or(resident)?.get())
}

fn name(case: &Case, process: &Process) -> String {
    if process.pid == case.origin.pid { "this one".to_owned() } else { case.who(process.pid) }
}

fn tell_growth(case: &Case, growths: &[Growth]) -> Option<String> {
    let (most, rest) = growths.split_first()?;
    let who = match most.process.pid == case.origin.pid {
        true => "Its own memory".to_owned(),
        false => capitalised(&format!("the memory of {}", case.who(most.process.pid))),
    };
    let alike = rest.iter().filter(|it| 2 * it.bytes() >= most.bytes());
    let alike = Some(listed(alike.map(|it| name(case, it.process)), 2)).filter(|it| !it.is_empty());
    let sentences = [
        Some(format!("{who} {}.", most.told())),
        most.place(case),
        alike.map(|it| format!("{} grew alike.", capitalised(&it))),
    ];
    Some(Vec::from_iter(sentences.into_iter().flatten()).join(" "))
}

fn tell_sizes(case: &Case, sizes: &[(u64, &Process)]) -> Option<String> {
    let described =
        sizes.iter().map(|&(size, it)| format!("{} with {}", name(case, it), units::bytes(size)));
    match sizes {
        [] => None,
        [(size, process)] if process.pid == case.origin.pid => {
            Some(format!("This process held {}.", units::bytes(*size)))
        }
        _ => Some(format!(
            "The job's largest processes, by memory of their own: {}.",
            listed(described, 3)
        )),
    }
}
