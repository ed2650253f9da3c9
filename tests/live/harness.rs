//! The harness signals only what the tests have started.

use std::fs;

use segtrace_tests::{Lab, Program, Signal, send, wait_until};

fn status_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

/// A leader that has ended keeps its pid from strangers until its group has been killed.
#[test]
fn a_pid_is_kept_until_its_group_is_killed() {
    let lab = Lab::new();
    let mut leader = lab.start(Program::shell("sleep 600 & echo orphan=$! > told; exit 7"));
    assert_eq!(leader.wait().status, 7);
    let status = status_of(leader.pid());
    assert!(status.contains(&format!("PPid:\t{}\n", std::process::id())), "it was reaped");

    let orphan = lab.pid("orphan");
    send(Signal::SIGSTOP, orphan);
    wait_until("the orphan to stop", || status_of(orphan).contains("(stopped)"));
    drop(leader);
    wait_until("the orphan to end", || !status_of(orphan).contains("(stopped)"));
}

/// A process that no test has started, such as the test itself, gets no signal.
#[test]
#[should_panic = "no process of the tests"]
fn a_stranger_gets_no_signal() {
    send(Signal::SIGURG, std::process::id());
}
