//! Shared memory that ran out, and shared memory that is wrongly blamed.

use segtrace_common::PAGE_SIZE;

use super::verdict::share;
use super::{Case, mapped_files};
use crate::report::{Cause, Confidence, FailedReservation, Role, Usage, Verdict, names, units};

pub(crate) fn failed_reservation(case: &Case) -> Option<Verdict> {
    let asked = case.origin.failed_reservation.as_ref().filter(|_| case.signal.is_empty())?;
    let (place, size) = (place_of(&asked.name), units::bytes(asked.bytes.get()));
    let summary = format!("Out of shared memory: {place} had no room for {size} more.");
    Some(
        Verdict::new(Cause::ShmExhausted, Confidence::Certain, summary)
            .because(format!("Reserving it failed with {}{}.", asked.error, figures(asked)))
            .because("No signal was sent, so the job may go on to report another error, or hang.")
            .advise(advice(case, &asked.name, asked.file_system.is_some())),
    )
}

/// A page of a file in memory is taken when it is first touched. If there is none, that is SIGBUS.
pub(crate) fn bus_error(case: &Case) -> Option<Verdict> {
    let (file, offset) = mapped_files::touched(case).filter(|(file, _)| file.in_memory)?;
    let is_full = file.file_system.is_some_and(is_full);
    let was_refused = (case.report.processes())
        .filter_map(|process| process.failed_reservation.as_ref())
        .any(|asked| names::file_name(&asked.name) == names::file_name(&file.path));
    let is_short = offset >= file.size_bytes.get();
    let confidence = match (is_short, is_full) {
        (false, true) => Confidence::Certain,
        (true, _) if was_refused => Confidence::Certain,
        (true, false) => return None,
        _ => Confidence::Likely,
    };
    let (place, size) = (place_of(&file.path), units::bytes(file.size_bytes.get()));
    let summary = match place.starts_with('/') && place != "/dev/shm" {
        true => {
            format!("Out of space: {place}, which lies in RAM, had no page left for a mapped file.")
        }
        false => format!("Out of shared memory: {place} had no page left for {}.", case.culprit()),
    };
    let usage = file.file_system.map(|it| format!("The job's {place} had {} in use.", share(it)));
    let touched = match is_short {
        true => format!("{} could not grow beyond {size}, and was used further.", file.path),
        false => format!(
            "The fault is at byte {} of {}, which has a size of {size}.",
            units::count(offset),
            file.path
        ),
    };
    let advice = advice(case, &file.path, file.file_system.is_some());
    Some(
        Verdict::new(Cause::ShmExhausted, confidence, summary)
            .because_of(usage)
            .because(touched)
            .advise(advice),
    )
}

/// Says how `/dev/shm` stood, where that may matter or would be suspected.
pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    if matches!(verdict.cause, Cause::ShmExhausted | Cause::Killed) {
        return;
    }
    let refused = case.report.processes().find_map(|process| {
        Some((process.pid, process.failed_reservation.as_ref().filter(|it| it.time_ns <= 0)?))
    });
    if let Some((pid, asked)) = refused {
        let who = if pid == case.origin.pid { "it".to_owned() } else { case.who(pid) };
        verdict.evidence.push(format!(
            "{} earlier {who} could not reserve {} in {}{}. That may have led to this.",
            units::duration(asked.time_ns.unsigned_abs()),
            units::bytes(asked.bytes.get()),
            place_of(&asked.name),
            figures(asked)
        ));
        return;
    }
    let Some(usage) = case.origin.dev_shm else { return };
    let (used, limit) = (usage.used_bytes.get(), usage.limit_bytes.get());
    // PyTorch suggests it for a worker's bus error, and people for any death that nothing explains.
    let is_unexplained =
        matches!(verdict.cause, Cause::NullDereference | Cause::InvalidAddress | Cause::Unknown);
    let is_in_shared_memory = mapped_files::touched(case).is_some_and(|(file, _)| file.in_memory);
    let is_suspected = is_in_shared_memory
        || case.origin.role == Some(Role::LoaderWorker)
            && (is_unexplained || case.signal == "SIGBUS");
    let usage = share(usage);
    verdict.evidence.extend(match verdict.cause {
        Cause::OomKill => (used
            >= case.origin.resident_bytes.map_or(0, |it| it.get() / 10).max(1 << 20))
        .then(|| format!("/dev/shm had {usage} in use, and that is RAM too.")),
        _ if used >= limit - limit / 10 => {
            Some(format!("/dev/shm was nearly full ({usage}), but nothing ties that to this."))
        }
        _ => is_suspected
            .then(|| format!("Shared memory was not short: /dev/shm had {usage} in use.")),
    });
}

/// The kernel's count is a sum over processors, and may lag by a few pages.
fn is_full(usage: Usage) -> bool {
    let (used, limit) = (usage.used_bytes.get(), usage.limit_bytes.get());
    limit.saturating_sub(used) <= (limit / 50).max(PAGE_SIZE)
}

fn figures(asked: &FailedReservation) -> String {
    asked.file_system.map(|usage| format!(", with {} in use", share(usage))).unwrap_or_default()
}

fn place_of(name: &str) -> &str {
    match name.trim_start_matches('/') {
        rest if rest.starts_with("dev/shm/") => "/dev/shm",
        rest if rest.starts_with("SYSV") => "System V shared memory",
        rest if rest.starts_with("memfd:") => "the memory behind a memfd",
        "anon_hugepage" => "the pool of huge pages",
        _ => match name.rsplit_once('/') {
            Some((folder, _)) if !folder.is_empty() => folder,
            _ => "shared memory",
        },
    }
}

pub(crate) fn advice(case: &Case, name: &str, has_limit: bool) -> String {
    let more = match place_of(name) {
        "/dev/shm" => {
            "enlarge /dev/shm (docker's --shm-size, a pod's emptyDir with medium: Memory)".into()
        }
        "System V shared memory" => {
            "raise kernel.shmall and kernel.shmmax, and see `ipcs -m`".into()
        }
        place if has_limit => format!("enlarge {place} (mount -o remount,size=…)"),
        _ => "give the job more memory or, for huge pages, raise vm.nr_hugepages".to_owned(),
    };
    match case.origin.role {
        Some(Role::LoaderWorker) => {
            format!("{more}, or lower num_workers, prefetch_factor or the batch size.")
        }
        _ if more.contains("remount") => format!("{more}, or write elsewhere."),
        _ => format!("{more}, or share less at once."),
    }
}
