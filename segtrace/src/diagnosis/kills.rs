//! Deaths by SIGKILL.

use std::cmp::Reverse;

use super::verdict::{listed, share};
use super::{Case, signals};
use crate::report::{Cause, Confidence, Process, Role, Verdict, units};

/// Daemons that kill when memory runs low, before the kernel does.
const MEMORY_DAEMONS: [&str; 4] = ["systemd-oomd", "earlyoom", "oomd", "nohang"];
const SCHEDULERS: [&str; 8] =
    ["slurm", "kubelet", "containerd", "dockerd", "runc", "crun", "conmon", "pbs_mom"];

pub(crate) fn out_of_memory(case: &Case) -> Option<Verdict> {
    let kill = case.origin.out_of_memory.as_ref()?;
    let verdict = |summary| Verdict::new(Cause::OomKill, Confidence::Certain, summary);
    let verdict = match (&kill.cgroup, kill.usage) {
        (Some(cgroup), Some(usage)) => {
            let (limit, host) = (usage.limit_bytes.get(), kill.host_memory_bytes.get());
            verdict(format!(
                "Out of memory: the kernel killed it at a limit of {} of RAM.",
                units::bytes(limit)
            ))
            .because(format!(
                "The limit is that of the cgroup {cgroup}, which was using {}; the host has {}.",
                share(usage),
                units::bytes(host)
            ))
            .advise("raise the limit (Slurm's --mem, docker's --memory, a pod's limits.memory).")
        }
        _ => verdict(format!(
            "Out of memory: the host's {} of RAM ran out, and the kernel killed this process.",
            units::bytes(kill.host_memory_bytes.get())
        ))
        .because("No limit of the job's own was reached, so other jobs may have had a part in it."),
    };
    let has_workers = case.report.processes().any(|it| it.role == Some(Role::LoaderWorker));
    Some(verdict.because_of(largest_processes(case)).advise(if has_workers {
        "lower the DataLoader's num_workers or prefetch_factor, and cache less in the dataset: \
         each worker has its own copy. This is not GPU memory."
    } else {
        "hold less in memory at once, and look for something that grows. This is not GPU memory."
    }))
}

fn largest_processes(case: &Case) -> Option<String> {
    let was_alive = |process: &&Process| process.exit.as_ref().is_none_or(|it| it.time_ns >= 0);
    // One that ended at once, with the origin, was last seen by the sampler.
    let sampled = |pid| {
        let mut points = case.report.profile.as_ref()?.memory.iter();
        Some(points.rfind(|point| point.pid == pid && point.time_ns <= 0)?.resident_bytes)
    };
    let alive = case.report.processes().filter(was_alive);
    let mut sizes: Vec<_> = alive
        .filter_map(|it| Some((it.resident_bytes.or_else(|| sampled(it.pid))?, it.pid)))
        .collect();
    sizes.sort_by_key(|&(size, _)| Reverse(size));
    let described = sizes.iter().map(|&(size, pid)| {
        let who = if pid == case.origin.pid { "this one".to_owned() } else { case.who(pid) };
        format!("{who} with {}", units::bytes(size.get()))
    });
    match sizes.as_slice() {
        [] => None,
        [(size, pid)] if *pid == case.origin.pid => {
            Some(format!("This process held {}.", units::bytes(size.get())))
        }
        _ => Some(format!("The job's largest processes: {}.", listed(described, 3))),
    }
}

pub(crate) fn killed(case: &Case) -> Option<Verdict> {
    if case.signal != "SIGKILL" {
        return None;
    }
    let verdict = |confidence, summary| Verdict::new(Cause::Killed, confidence, summary);
    let Some(sender) = &case.origin.sender else {
        let summary = "Killed by SIGKILL, whose sender was not recorded.".to_owned();
        return Some(verdict(Confidence::Likely, summary).advise("look for a reason in `dmesg`."));
    };
    let who = signals::sender_name(case, sender);
    if sender.exiting {
        return Some(
            verdict(Confidence::Certain, format!("Killed: the end of {who} took it along."))
                .because(
                    "That happens to what is left in a container, or by a parent-death signal.",
                )
                .advise("find out why that process ended."),
        );
    }
    if sender.pid == Some(case.origin.pid) {
        return Some(
            verdict(Confidence::Certain, "Killed: it sent SIGKILL to itself.".to_owned()).advise(
                "look for a watchdog or a timeout in the job, and at what it printed last.",
            ),
        );
    }
    let advice = match sender.name.as_str() {
        "kernel" => "look at `dmesg`, and at the limit on processor time (`ulimit -t`).".to_owned(),
        name if MEMORY_DAEMONS.contains(&name) => {
            format!(
                "use less memory: {name} kills when the host runs low. Its log has the figures."
            )
        }
        name if SCHEDULERS.iter().any(|scheduler| name.starts_with(scheduler)) => {
            "ask the scheduler why: a time or memory limit, preemption, or a cancelled job.".into()
        }
        name => format!("find out why {name} did that: a person, a time limit or a watchdog."),
    };
    Some(
        verdict(Confidence::Certain, format!("Killed: {who} sent it SIGKILL."))
            .because("It did not crash, and the kernel's OOM killer had no part in it.")
            .because_of(signals::asked_to_end(case))
            .advise(advice),
    )
}
