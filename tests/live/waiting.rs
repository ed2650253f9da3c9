//! Watching goes on while the output folder, or a job's part of `/proc`, does not answer.

use std::fs;

use segtrace_tests::{Frames, Lab, Mounts, Program, Running, Signal, send, wait_until};

/// Crashes a program whose file is then removed, which only a segtrace that is awake can name.
fn crash_and_vanish(lab: &Lab, name: &str, segtrace: &mut Running) -> u32 {
    let program = lab.compile("tenant.c", name, &[]);
    _ = fs::remove_file(lab.path("told"));
    let mut job = lab.start(Program::new(&program).arg("waits"));
    let pid = lab.paused_at("never");
    let held = format!("ls -l /proc/{}/fd | grep -q {}", segtrace.pid(), program.display());
    wait_until("segtrace to hold the file", || lab.run(Program::shell(&held)).status == 0);
    fs::remove_file(program).unwrap();
    job.signal(Signal::SIGABRT);
    job.wait();
    segtrace.wait_for_stderr(&format!(" pid={pid} "));
    pid
}

#[track_caller]
fn assert_whole(lab: &Lab, pid: u32) {
    lab.wait_for_incident_of(pid).failing_thread().assert_calls(&["pause_at", "waits", "main"]);
}

/// Whether the folder hangs from the start or from later on, crashes are recorded whole meanwhile,
/// and stored once it answers.
#[test]
fn a_folder_that_hangs_loses_no_crash() {
    for from_the_start in [false, true] {
        let lab = Lab::new();
        let script = "mkdir incidents; bindfs -f incidents incidents & echo server=$! >> told
            until grep -q $PWD/incidents /proc/mounts; do sleep 0.05; done";
        let mounts = Mounts::new(&lab, script);
        let server = lab.pid("server");
        from_the_start.then(|| send(Signal::SIGSTOP, server));
        let watch = lab.segtrace(["watch", "--max-repeats=100000"]);
        let mut segtrace = lab.start_watching(mounts.enter(watch));
        // Dropped first, which frees segtrace if the test fails.
        let _mounts = mounts;
        send(Signal::SIGSTOP, server);

        let pids = ["first", "second"].map(|name| crash_and_vanish(&lab, name, &mut segtrace));
        assert!(pids.iter().all(|&pid| lab.incident_of(pid).is_none()));
        send(Signal::SIGCONT, server);
        pids.into_iter().for_each(|pid| assert_whole(&lab, pid));
    }
}

/// `watch` starts on a full disk, and stores what it has held once there is room.
#[test]
fn a_full_folder_loses_no_crash() {
    let lab = Lab::new();
    let script = "mkdir incidents; mount -t tmpfs -o size=64m disk incidents
        fallocate -l 64m incidents/filler";
    let mounts = Mounts::new(&lab, script);
    let watch = lab.segtrace(["watch", "--max-repeats=100000", "--max-size=32MiB"]);
    let mut segtrace = lab.start_watching(mounts.enter(watch));
    let pid = crash_and_vanish(&lab, "first", &mut segtrace);
    let told = |outcome: &str| {
        let is_it = |line: &str| line.contains(outcome) && line.contains(&format!(" pid={pid} "));
        segtrace.stderr().lines().any(is_it)
    };
    assert!(told("outcome=error") && segtrace.stderr().contains("No space left"));

    let inside = |script: &str| lab.run(mounts.enter(Program::shell(script)));
    inside("rm incidents/filler").success();
    wait_until("the report to be stored", || told("outcome=stored"));
    inside(&format!("grep -q pause_at incidents/*-{pid}-*/report.json")).success();
}

/// A process whose command line cannot be read keeps segtrace neither from starting nor from a crash.
#[test]
fn a_process_that_is_stuck_holds_up_no_other() {
    let lab = Lab::new();
    fs::write(lab.path("data"), [b'x'; 4096]).unwrap();
    let mounts = Mounts::bad(&lab, "data");
    let stuck = lab.scenario("tenant.c", "has_its_arguments_in_a_file").arg("remote/data");
    let stuck = lab.start(mounts.enter(stuck));
    let _mounts = mounts;
    lab.paused_at("mapped");
    send(Signal::SIGSTOP, lab.pid("mounted"));
    lab.resume("mapped");
    lab.paused_at("stuck");

    let other = lab.start(lab.scenario("faults.c", "segfault_later"));
    let pids = [stuck.pid(), lab.paused_at("ready")].map(|pid| format!("--pid={pid}"));
    let _segtrace = lab.start_watching(lab.segtrace(pids));
    lab.resume("ready");
    lab.wait_for_incident_of(other.pid()).failing_thread().assert_innermost(&["store", "crash"]);
}
