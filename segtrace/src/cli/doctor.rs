//! `segtrace doctor`: says what works on this host, and how to mend what does not.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::Result;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use crate::host::{gpus, kernel_log};
use crate::probes::kernel::{self, HOOKS, requirements};
use crate::probes::libraries::return_check;
use crate::probes::libraries::uprobes::{Maps, Program, file_systems};
use crate::views::{inert, units};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    detail: String,
}

#[derive(Serialize)]
struct Findings {
    /// No check failed.
    ok: bool,
    checks: Vec<Check>,
}

pub fn run(args: &Args, output: &Path) -> Result<ExitCode> {
    let privileged = requirements::check_privilege().is_ok();
    let mut checks = vec![kernel_check()];
    checks.extend(loading_checks(privileged));
    checks.extend([
        file_systems_check(),
        output_check(output, privileged),
        swap_check(),
        numa_check(),
    ]);
    checks.extend(gpu_checks(privileged));
    let findings =
        Findings { ok: checks.iter().all(|check| check.status != Status::Failed), checks };

    let mut out = anstream::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    } else {
        for Check { name, status, detail } in &findings.checks {
            let (word, colour) = match status {
                Status::Ok => ("ok", AnsiColor::Green),
                Status::Warning => ("warning", AnsiColor::Yellow),
                Status::Failed => ("FAILED", AnsiColor::Red),
                Status::Skipped => ("skipped", AnsiColor::BrightBlack),
            };
            let style = colour.on_default();
            writeln!(out, "{style}{word:8}{style:#} {name:14} {}", inert(detail))?;
        }
    }
    Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(name: &'static str, status: Status, detail: impl ToString) -> Check {
    Check { name, status, detail: detail.to_string() }
}

fn kernel_check() -> Check {
    match requirements::read_btf()
        .and_then(|btf| requirements::kernel_offsets(&requirements::parse_btf(&btf)?))
    {
        Ok(_) => {
            let release = crate::host::describe().kernel;
            check(
                "kernel",
                Status::Ok,
                format!("Linux {release} has BTF and all that segtrace reads"),
            )
        }
        Err(unmet) => check("kernel", Status::Failed, unmet),
    }
}

/// These really load the programs, and watch nothing.
fn loading_checks(privileged: bool) -> Vec<Check> {
    if !privileged {
        let skipped = |name| check(name, Status::Skipped, "needs root");
        let advice = "not root: list, show and export work; to watch, or for every check, use sudo";
        return vec![
            check("privilege", Status::Warning, advice),
            skipped("hooks"),
            skipped("copies"),
            skipped("return probes"),
        ];
    }
    let mut checks = vec![check("privilege", Status::Ok, "may load eBPF programs")];
    match kernel::load(kernel::Reach { frequency: 19, ..kernel::Reach::default() }) {
        Err(error) => checks.push(check("hooks", Status::Failed, format!("{error:#}"))),
        Ok(kernel) => {
            checks.extend(
                kernel.warnings.iter().map(|warning| check("hooks", Status::Warning, warning)),
            );
            if kernel.warnings.is_empty() {
                let reads =
                    if kernel.object.has_direct_reads() { "directly" } else { "through helpers" };
                let detail =
                    format!("all {} attach, and read the kernel's memory {reads}", HOOKS.len());
                checks.push(check("hooks", Status::Ok, detail));
            }
            checks.push(copies_check(kernel.copies_lock.as_deref()));
            let program = Maps::of(&kernel).and_then(|maps| Program::load(&maps));
            checks.push(match program.and_then(|program| return_check::check(&program)) {
                Ok(()) => check(
                    "return probes",
                    Status::Ok,
                    "attach, and are safe under a seccomp filter",
                ),
                Err(error) => {
                    let detail = format!(
                        "off ({error:#}): CUDA calls have no status or duration; update the kernel"
                    );
                    check("return probes", Status::Warning, detail)
                }
            });
        }
    }
    checks
}

fn copies_check(lock: Option<&str>) -> Check {
    let Some(why) = lock else {
        return check("copies", Status::Ok, "take no lock, so time in the kernel is sampled too");
    };
    let detail = format!(
        "{why}: they go a slower way that is safe, and time in the kernel is not sampled; update the kernel"
    );
    check("copies", Status::Warning, detail)
}

/// Names one mount of each kind, and asks none of them: any may hang.
fn file_systems_check() -> Check {
    /// An overlay's files count by their layers, and the rest hold no libraries.
    const LEFT_OUT: [&str; 6] = ["overlay", "autofs", "nsfs", "rpc_pipefs", "hugetlbfs", "bpf"];
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let (mut on, mut off) = (BTreeMap::new(), BTreeMap::new());
    for mount in mounts.into_iter().flatten() {
        // As in `fuse.sshfs`.
        let kind = mount.fs_type.split('.').next().unwrap_or_default();
        let is_system =
            ["/proc", "/sys", "/dev"].iter().any(|it| mount.mount_point.starts_with(it));
        if is_system || LEFT_OUT.contains(&kind) {
            continue;
        }
        let (list, place) = match file_systems::obstacle(kind, &mount.majmin) {
            Some(place) => (&mut off, place),
            None => (&mut on, kind.to_owned()),
        };
        let example = || format!("{place} ({})", mount.mount_point.display());
        list.entry(kind.to_owned()).or_insert_with(example);
    }
    let [on, off] = [on, off].map(|list| Vec::from_iter(list.into_values()).join(", "));
    let on = format!(
        "on for libraries on local disks and in memory{}{on}",
        if on.is_empty() { "" } else { ": " }
    );
    if off.is_empty() {
        return check("CUDA probes", Status::Ok, on);
    }
    let detail = format!(
        "{on}; off where a hang would stop every fork: {off}; keep CUDA libraries on a local disk, \
         or accept that risk with {}",
        file_systems::VARIABLE
    );
    check("CUDA probes", Status::Warning, detail)
}

/// Makes nothing: a folder that is missing is judged by the nearest one above it.
fn output_check(output: &Path, privileged: bool) -> Check {
    let absolute = std::path::absolute(output).unwrap_or_else(|_| output.into());
    let nearest = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
    let shown = output.display();
    let (status, detail) = match access(nearest, AccessFlags::W_OK | AccessFlags::X_OK) {
        _ if !nearest.is_dir() => (
            Status::Failed,
            format!("{} is not a folder: choose another with --output", nearest.display()),
        ),
        Ok(()) => (Status::Ok, format!("{shown} can be written")),
        Err(_) if !privileged => {
            (Status::Skipped, format!("only root can tell whether root can write {shown}"))
        }
        Err(errno) => (
            Status::Failed,
            format!("cannot write {shown} ({}): choose another with --output", errno.desc()),
        ),
    };
    check("output folder", status, detail)
}

fn gpu_checks(privileged: bool) -> Vec<Check> {
    let gpus = gpus::ask(std::time::Duration::from_secs(15));
    let mut checks = Vec::new();
    if let Some(why) = &gpus.unavailable {
        let status = if why.starts_with("no GPU") { Status::Skipped } else { Status::Warning };
        checks.push(check("GPU", status, why));
    }
    checks.extend(gpus.driver().map(|driver| check("GPU driver", Status::Ok, driver)));
    checks.extend(gpus.devices.iter().map(|gpu| {
        let memory = units::bytes(gpu.memory_bytes.get());
        check(
            "GPU",
            Status::Ok,
            format!("{}, {memory}, at {}, {}", gpu.name, gpu.pci_address, gpu.uuid),
        )
    }));
    if kernel_log::has_driver() {
        checks.push(match kernel_log::open() {
            Ok(_) => check("GPU faults", Status::Ok, "the kernel's log can be read for Xids"),
            Err(_) if !privileged => check("GPU faults", Status::Skipped, "needs root"),
            Err(error) => {
                check("GPU faults", Status::Warning, format!("{error}: Xids are not recorded"))
            }
        });
    }
    checks
}

fn swap_check() -> Check {
    if fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1) {
        let detail =
            "on: a page that is swapped out leaves a hole in a stack; `swapoff -a` avoids that";
        return check("swap", Status::Warning, detail);
    }
    check("swap", Status::Ok, "off")
}

fn numa_check() -> Check {
    if fs::read_to_string("/proc/sys/kernel/numa_balancing").is_ok_and(|mode| mode.trim() != "0") {
        let detail = "on: a page that it has marked leaves a hole in a stack; `sysctl kernel.numa_balancing=0` avoids that";
        return check("NUMA balancing", Status::Warning, detail);
    }
    check("NUMA balancing", Status::Ok, "off")
}
