//! The job is never harmed.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, thread};

use segtrace_tests::{Frames, Lab, Mounts, Program, Signal, Timeline, only, send, wait_until};

/// The kernel's ids of the programs, maps and links that a process holds, each with its command.
fn bpf_objects(pid: u32) -> HashSet<(u32, u32)> {
    /// The lines of `fdinfo`, and the commands of `bpf` that open such an id.
    const KINDS: [(&str, u32); 3] = [("prog_id:", 13), ("map_id:", 14), ("link_id:", 30)];
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let info: String = descriptors.flat_map(|entry| fs::read_to_string(entry.path())).collect();
    let ids = |(key, command)| {
        info.lines()
            .filter_map(move |line| Some((command, line.strip_prefix(key)?.trim().parse().ok()?)))
    };
    KINDS.into_iter().flat_map(ids).collect()
}

fn exists((command, id): (u32, u32)) -> bool {
    let attributes = [id, 0, 0];
    // SAFETY: the kernel reads only `attributes`, and the descriptor that it gives is ours.
    unsafe {
        let found = nix::libc::syscall(nix::libc::SYS_bpf, command, &raw const attributes, 12);
        found >= 0 && nix::libc::close(found as i32) == 0
    }
}

/// Kills segtrace, and waits until the kernel has dropped all that it had loaded.
fn kill_and_wait_for_the_kernel(segtrace: u32) {
    let objects = bpf_objects(segtrace);
    assert!(objects.iter().any(|&object| exists(object)), "it has loaded nothing");
    send(Signal::SIGKILL, segtrace);
    wait_until("its programs and maps to go", || !objects.iter().any(|&object| exists(object)));
}

/// Killed while it loads, or while it probes the job's calls, segtrace leaves nothing in either.
#[test]
fn killing_an_attached_segtrace_leaves_the_job_alone() {
    let lab = Lab::new();
    let library = lab.library("vendor.c", &[]);
    let mut job = lab.start(lab.scenario("hardships.c", "keeps_calling").arg(&library));
    let pid = lab.pid("calling");

    let loading = lab.start(lab.segtrace(["--pid", &pid.to_string()]));
    wait_until("its maps", || bpf_objects(loading.pid()).len() > 5);
    kill_and_wait_for_the_kernel(loading.pid());

    let probing = lab.attach(pid);
    let has_hit_a_probe =
        || fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("[uprobes]");
    wait_until("a probed call", has_hit_a_probe);
    kill_and_wait_for_the_kernel(probing.pid());

    lab.resume("calling");
    let job = job.wait();
    assert_eq!((job.status, job.stdout.as_str()), (7, "0 wrong\n"));
}

/// A job that segtrace has started outlives it, with its own output and status.
#[test]
fn killing_a_launching_segtrace_leaves_the_job_alone() {
    let lab = Lab::new();
    let job = lab.scenario("hardships.c", "keeps_calling").arg(lab.library("vendor.c", &[]));
    let job = job.under(Program::shell("\"$@\" || echo status=$? >> told"));
    let mut segtrace = lab.start_watching(lab.watching(job));
    lab.pid("calling");
    kill_and_wait_for_the_kernel(segtrace.pid());
    lab.resume("calling");
    assert_eq!(lab.told::<u8>("status"), 7);
    assert_eq!(segtrace.wait().stdout, "0 wrong\n");
}

/// Nor does `watch` leave anything, though it hooks the whole host.
#[test]
fn killing_a_watch_leaves_the_job_alone() {
    let lab = Lab::new();
    let job = lab.scenario("hardships.c", "keeps_calling").arg(lab.library("vendor.c", &[]));
    let mut job = lab.start(job);
    lab.pid("calling");
    let segtrace = lab.watch_host(&[]);
    kill_and_wait_for_the_kernel(segtrace.pid());
    lab.resume("calling");
    let job = job.wait();
    assert_eq!((job.status, job.stdout.as_str()), (7, "0 wrong\n"));
}

/// Killed as it writes an incident, as root or as the owner, segtrace leaves nothing of it.
#[test]
fn a_half_written_incident_does_not_stay() {
    for capabilities in ["+chown", "-chown"] {
        let lab = Lab::new();
        let job = lab.scenario("threads.c", "one_crashes_later").as_nobody();
        let _job = lab.start(job.after("mkdir -m 1777 incidents; touch told; chmod 666 told"));
        let segtrace = lab.segtrace(["--pid", &lab.paused_at("ready").to_string()]);
        let mut segtrace = lab.start_watching(segtrace.with_capabilities(capabilities));
        // The kernel kills it when a file passes this size, which report.json does.
        let limit = Program::new("prlimit").args(["--fsize=12000", "--pid"]);
        lab.run(limit.arg(segtrace.pid().to_string())).success();
        lab.resume("ready");
        assert_eq!(segtrace.wait().status, -(Signal::SIGXFSZ as i32));
        wait_until("an empty folder", || fs::read_dir(lab.output()).unwrap().count() == 0);
    }
}

/// Two segtraces on one job each record all of it.
#[test]
fn two_can_watch_at_once() {
    let lab = Lab::new();
    let job = lab.scenario("vendor_user.c", "calls_and_crashes");
    let _job = lab.start(job.arg(lab.library("vendor.c", &[])));
    let both = [(); 2].map(|()| lab.attach(lab.paused_at("loaded")));
    lab.resume("loaded");
    assert_eq!(both.map(|mut segtrace| segtrace.wait().status), [3, 3]);
    let incidents = lab.incidents();
    assert_eq!(incidents.len(), 2);
    for incident in incidents {
        incident.failing_thread().assert_innermost(&["store", "crash"]);
        assert_eq!(incident.cuda_calls().len(), 2);
    }
}

/// Wherever this host sends core files, a watched job's is dumped if an unwatched one's is.
#[test]
fn core_files_are_still_written() {
    const REPORT: &str = "import os, sys
print(os.WCOREDUMP(os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)[1]))";
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault").after("ulimit -c unlimited");
    let job = job.under(Program::new(segtrace_tests::tools::python()).args([
        "-c",
        REPORT,
        "/usr/bin/env",
    ]));
    let unwatched = lab.run(job.clone()).success();
    assert_eq!(unwatched, "True\n", "this host dumps no core files");
    fs::remove_file(lab.path("told")).unwrap();
    assert_eq!(lab.watch(job).success(), unwatched);
    lab.incident().assert_origin(lab.pid("main"), "SIGSEGV");
}

/// A job that may make only two system calls gets through a probed call, to its own fault.
#[test]
fn a_strict_seccomp_filter_is_no_danger() {
    let lab = Lab::new();
    let job = lab.scenario("hardships.c", "calls_under_seccomp");
    let _job = lab.start(job.arg(lab.library("vendor.c", &[])));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    lab.resume("ready");
    segtrace.wait();
    let incident = lab.incident();
    incident.failing_thread().assert_innermost(&["store", "crash"]);
    assert_eq!(only(incident.cuda_calls()).1.function, "cudaMalloc");
}

/// segtrace lets go of a volume with a probed library on it, while it still watches another job.
#[test]
fn a_volume_can_be_unmounted_after_the_job() {
    let lab = Lab::new();
    lab.library("vendor.c", &[]);
    let mounts = Mounts::new(&lab, "mkdir volume; mount -t tmpfs v volume; cp libvendor.so volume");
    let job = lab.scenario("vendor_user.c", "calls_and_crashes").arg("volume/libvendor.so");
    let mut job = lab.start(mounts.enter(job));
    let other = lab.start(Program::new("sleep").arg("600"));
    let pids = [lab.paused_at("loaded"), other.pid()].map(|pid| format!("--pid={pid}"));
    let mut segtrace = lab.start_watching(lab.segtrace(pids));
    lab.resume("loaded");
    job.wait();
    lab.wait_for_incident();
    wait_until("the volume to come off", || {
        thread::sleep(Duration::from_millis(200));
        lab.run(mounts.enter(Program::new("umount").arg("volume"))).status == 0
    });
    assert!(segtrace.is_alive());
}
