//! The GPUs, the job's libraries for them, and the calls that have a stack.

use std::collections::BTreeSet;

use super::events::{self, Depth};
use super::who::Names;
use crate::report::{Detail, GpuLibrary, Gpus, Report, Thread};
use crate::views::{group_by, units};

/// The host's GPUs, if the job had to do with them.
pub(crate) fn used(report: &Report) -> Option<&Gpus> {
    // PyTorch's usual wheel loads them on a host without a GPU too.
    let frames = || report.origin.threads.iter().take(1).flat_map(|thread| &thread.frames);
    let is_used = |gpus: &Gpus, library: &GpuLibrary| {
        !gpus.devices.is_empty()
            || !library.linked_in && frames().any(|it| it.module.as_ref() == Some(&library.path))
    };
    let has_used = |gpus: &&Gpus| gpus.libraries.iter().any(|library| is_used(gpus, library));
    report.gpus.as_ref().filter(|gpus| report.origin.gpu.is_some() || has_used(gpus))
}

/// `8 × NVIDIA H100 (80 GiB); driver 550.54.15, for CUDA up to 12.4`
pub(crate) fn devices(gpus: &Gpus) -> String {
    let alike = group_by(&gpus.devices, |device| (&device.name, device.memory_bytes.get()));
    let counts = alike.iter().map(|((name, memory), devices)| {
        format!("{} × {name} ({})", devices.len(), units::bytes(*memory))
    });
    let driver = gpus.driver().map(|driver| format!("driver {driver}"));
    counts.chain(gpus.unavailable.clone()).chain(driver).collect::<Vec<_>>().join("; ")
}

/// `CUDA runtime 12.4, cuDNN 9.1.0`
pub(crate) fn versions(libraries: &[GpuLibrary]) -> String {
    let kinds =
        group_by(libraries, |library| library.kind.title()).into_iter().map(|(kind, libraries)| {
            let has_own_file = libraries.iter().any(|library| !library.linked_in);
            let main = libraries.iter().filter(|library| library.linked_in != has_own_file);
            let all: BTreeSet<&str> =
                main.filter_map(|library| library.version.as_deref()).collect();
            // "9" says nothing beside "9.1.0".
            let is_exact =
                |short: &&str| !all.iter().any(|long| long.starts_with(&format!("{short}.")));
            let versions: Vec<&str> = all.iter().copied().filter(is_exact).collect();
            format!("{kind} {}", versions.join(" and ")).trim_end().to_owned()
        });
    kinds.collect::<Vec<_>>().join(", ")
}

/// A line for each device and each library.
pub(crate) fn details(gpus: &Gpus) -> impl Iterator<Item = String> {
    let devices =
        gpus.devices.iter().map(|it| format!("{} {} {}", it.pci_address, it.uuid, it.name));
    devices.chain(gpus.libraries.iter().map(|library| {
        let version = library.version.as_deref().unwrap_or("of unknown version");
        let how = if library.linked_in { "linked into" } else { "in" };
        format!("{} {version} {how} {}", library.kind.title(), library.path)
    }))
}

/// What the origin had allocated: `768 MiB of GPU memory`.
pub(crate) fn held(report: &Report) -> Option<String> {
    let gpu = report.origin.gpu.as_ref().filter(|gpu| !gpu.outstanding_bytes.is_empty())?;
    let amounts = (gpu.outstanding_bytes.iter())
        .map(|(memory, bytes)| format!("{} of {}", units::bytes(bytes.get()), memory.title()));
    let since = if gpu.since_attach { " (since attach)" } else { "" };
    Some(amounts.collect::<Vec<_>>().join(", ") + since)
}

/// Each call that has a stack, with a heading.
pub(crate) fn stacks<'a>(report: &'a Report, names: &Names) -> Vec<(String, &'a Thread)> {
    let stacks = report.timeline.iter().filter_map(|event| {
        let Detail::Cuda(call) = &event.detail else { return None };
        let thread = call.stack.as_deref()?;
        let what = events::describe(event, names, Depth::Brief);
        let (when, who) = (units::offset(event.time_ns), names.one(event.pid));
        Some((format!("At {when} in {who}: {what}"), thread))
    });
    stacks.collect()
}
