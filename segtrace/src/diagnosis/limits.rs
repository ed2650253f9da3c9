//! Limits that a process reached.

use super::Case;
use super::verdict::listed;
use crate::model::evidence::Shortage;
use crate::report::{Cause, Confidence, Limit, Resource, Verdict, units};

const FEWER_THREADS: &str =
    "start fewer threads (OMP_NUM_THREADS, OPENBLAS_NUM_THREADS, a library's own n_jobs)";

/// The kernel enforces two limits with signals.
pub(crate) fn signal(case: &Case) -> Option<Verdict> {
    let near = |resource| case.origin.limits.iter().find(|it| it.resource == resource);
    let is_kernels = case.origin.sender.as_ref().is_none_or(|sender| sender.name == "kernel");
    let resource = match case.signal {
        _ if case.outside_sender().is_some() => return None,
        "SIGXFSZ" => Resource::FileSize,
        "SIGXCPU" => Resource::CpuTime,
        // Its count of whole seconds may lag.
        "SIGKILL"
            if is_kernels
                && near(Resource::CpuTime)
                    .is_some_and(|it| it.used.get() + 1 >= it.limit.get()) =>
        {
            Resource::CpuTime
        }
        _ => return None,
    };
    let mut limit = near(resource).cloned();
    if let Some(limit) = limit.as_mut().filter(|_| case.signal == "SIGXCPU") {
        // The kernel has added a second, for the next signal.
        limit.limit = limit.limit.get().saturating_sub(1).into();
    }
    Some(limit.map_or_else(|| named(case, resource, None), |limit| reached(case, &limit)))
}

/// The one that explains a shortage.
pub(crate) fn behind<'a>(case: &Case<'a>, shortage: Shortage) -> Option<&'a Limit> {
    let explains = |limit: &&Limit| match shortage {
        Shortage::Memory => limit.resource.is_of_memory(),
        Shortage::Tasks => matches!(limit.resource, Resource::Processes | Resource::CgroupPids),
        Shortage::Descriptors => limit.resource == Resource::Descriptors,
        Shortage::FileSize => limit.resource == Resource::FileSize,
        _ => false,
    };
    let room = |limit: &&Limit| limit.limit.get().saturating_sub(limit.used.get());
    case.origin.limits.iter().filter(explains).min_by_key(room)
}

pub(crate) fn reached(case: &Case, limit: &Limit) -> Verdict {
    let mut kinds: Vec<_> = limit.kinds.iter().collect();
    kinds.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let is_of_files = kinds.first().is_some_and(|(kind, _)| *kind == "file");
    let example = limit
        .last_file
        .as_ref()
        .filter(|_| is_of_files)
        .map(|path| format!(" The last file was {path}."));
    let counts = kinds.iter().map(|(kind, count)| match kind.as_str() {
        "shared memory" => format!("{} of shared memory", units::counted(count.get(), "piece")),
        kind => units::counted(count.get(), kind),
    });
    let descriptors =
        format!("They were {}.{}", listed(counts, kinds.len()), example.unwrap_or_default());
    let threads = limit
        .own_threads
        .map(|it| format!("This process had {}.", units::counted(it.get(), "thread")));
    named(case, limit.resource, Some(limit))
        .because_of((!kinds.is_empty()).then_some(descriptors))
        .because_of(threads)
}

fn named(case: &Case, resource: Resource, limit: Option<&Limit>) -> Verdict {
    let figures = limit.map(|limit| format!(", with {} used", limit.share()));
    let summary = format!(
        "Resource limit: it reached the limit on {}{}.",
        resource.title(),
        figures.unwrap_or_default()
    );
    let shared =
        limit.and_then(|it| Some(2 * it.kinds.get("shared memory")?.get() > it.used.get()));
    let has_torch = case.origin.modules.iter().any(|module| module.path.ends_with("/libshm.so"));
    let advice = match resource {
        Resource::AddressSpace | Resource::Data => format!(
            "raise that limit, which a scheduler may have set, or {FEWER_THREADS}. It counts what is reserved, not the RAM in use."
        ),
        Resource::Processes => format!("{FEWER_THREADS} or workers, or raise `ulimit -u`."),
        Resource::CgroupPids => format!(
            "{FEWER_THREADS} or workers, or raise the limit (docker's --pids-limit, systemd's TasksMax)."
        ),
        Resource::Descriptors if has_torch && shared == Some(true) => "clone the tensors that you keep from a DataLoader's batches, \
            as each holds a descriptor, or call torch.multiprocessing.set_sharing_strategy(\"file_system\")."
            .into(),
        Resource::Descriptors => "close what it no longer needs, or raise `ulimit -n`.".into(),
        Resource::Mappings => "keep fewer files or shared tensors mapped at once, or raise vm.max_map_count.".into(),
        Resource::CpuTime => "raise `ulimit -t`, or run it where none is set: login nodes often have one.".into(),
        Resource::FileSize => "raise `ulimit -f`, or write smaller files.".into(),
        Resource::Unknown => "raise that limit.".into(),
    };
    Verdict::new(Cause::ResourceLimit, Confidence::Certain, summary).advise(advice)
}
