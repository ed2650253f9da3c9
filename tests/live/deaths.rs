//! Which ends of a process are incidents.

use segtrace_tests::report::Address;
use segtrace_tests::{Cgroup, Frames, Lab, MIB, Program, Signal, assert_mentions, send};

/// Each kind of fault, and an abort, is an incident with its signal, code and function.
#[test]
fn faults_and_aborts_are_incidents() {
    for (scenario, signal, code) in [
        ("segfault", Signal::SIGSEGV, "SEGV_MAPERR"),
        ("aborts", Signal::SIGABRT, "SI_TKILL"),
        ("illegal_instruction", Signal::SIGILL, "ILL_ILLOPN"),
        ("divides_by_zero", Signal::SIGFPE, "FPE_INTDIV"),
        ("writes_past_a_file", Signal::SIGBUS, "BUS_ADRERR"),
    ] {
        let lab = Lab::new();
        assert_eq!(lab.watch(lab.scenario("faults.c", scenario)).status, 128 + signal as i32);
        let incident = lab.incident();
        incident.assert_origin(lab.pid("main"), signal.as_str());
        assert_eq!(incident.fault().code, code);
        incident.failing_thread().assert_calls(&[scenario, "main"]);
        if signal == Signal::SIGBUS {
            assert_eq!(incident.fault().address, Some(Address(lab.told("address"))));
        }
    }
}

/// The signals that ask a job to stop are no incident, though the kernel ends its threads by SIGKILL.
#[test]
fn requests_to_stop_are_no_incident() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGPIPE] {
        let lab = Lab::new();
        let mut segtrace = lab.start_watching(lab.watching(lab.scenario("threads.c", "all_wait")));
        send(signal, lab.paused_at("ready"));
        assert_eq!((segtrace.wait().status, lab.incidents().len()), (128 + signal as i32, 0));
    }
}

/// Nor is an exit or an exec with threads alive.
#[test]
fn ending_other_threads_is_no_incident() {
    let lab = Lab::new();
    lab.assert_healthy(lab.scenario("threads.c", "exits"), 3);
    lab.assert_healthy(lab.scenario("threads.c", "execs"), 0);
}

/// SIGKILL from a live ancestor in the job is how jobs tidy up.
#[test]
fn a_kill_by_an_ancestor_is_no_incident() {
    let lab = Lab::new();
    for scenario in ["parent_kills", "grandparent_kills", "parent_kills_a_group"] {
        lab.assert_healthy(lab.scenario("family.c", scenario), 0);
    }
}

/// SIGKILL from any other process of the job is an incident that names the sender.
#[test]
fn a_kill_by_another_relative_is_an_incident() {
    for scenario in ["sibling_kills", "child_kills", "kills_itself"] {
        let lab = Lab::new();
        let incident = lab.record(lab.scenario("family.c", scenario));
        incident.assert_origin(lab.pid("victim"), "SIGKILL");
        assert_eq!(incident.origin.sender.as_ref().unwrap().pid, Some(lab.pid("killer")));
    }
}

/// SIGKILL from outside the job, here its own parent, is an incident with every thread's stack.
#[test]
fn a_kill_from_outside_is_an_incident() {
    let lab = Lab::new();
    let job = lab.start(lab.scenario("threads.c", "all_wait"));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    job.signal(Signal::SIGKILL);
    assert_eq!(segtrace.wait().status, 3);

    let incident = lab.incident();
    incident.assert_origin(job.pid(), "SIGKILL");
    let sender = incident.origin.sender.as_ref().unwrap();
    assert_eq!((sender.pid, sender.uid), (Some(std::process::id()), Some(0)));
    assert_eq!((incident.failing_thread().tid, incident.origin.threads.len()), (job.pid(), 23));
    incident.failing_thread().assert_calls(&["pause_at", "all_wait", "main"]);
    incident.thread(lab.pid("reader")).assert_calls(&["settle", "read_samples"]);
}

/// An OOM kill is an incident with a stack, the cgroup and its limit.
#[test]
fn an_oom_kill_is_an_incident() {
    let lab = Lab::new();
    let cgroup = Cgroup::with_memory(32 * MIB);
    let run = lab.watch(cgroup.confine(lab.scenario("faults.c", "fills_memory")));
    assert_eq!(run.status, 128 + 9);

    let incident = lab.incident();
    incident.assert_origin(lab.pid("main"), "SIGKILL");
    incident.failing_thread().assert_calls(&["fills_memory", "main"]);
    let out_of_memory = incident.origin.out_of_memory.as_ref().unwrap();
    assert_mentions(out_of_memory.cgroup.as_ref().unwrap(), &[cgroup.name()]);
    assert_eq!(out_of_memory.usage.unwrap().limit_bytes.get(), 32 * MIB);
}

/// The OOM killer may run in the context of a live ancestor, but the kill is not that ancestor's.
#[test]
fn an_oom_kill_that_an_ancestor_sets_off_is_an_incident() {
    let lab = Lab::new();
    let cgroup = Cgroup::with_memory(32 * MIB);
    let incident = lab.record(cgroup.confine(lab.scenario("family.c", "parent_fills_memory")));
    incident.assert_origin(lab.pid("victim"), "SIGKILL");
    assert!(incident.origin.out_of_memory.is_some());
}

/// A crash of a process outside the job is not the job's incident.
#[test]
fn a_stranger_is_not_watched() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(lab.watching(lab.scenario("threads.c", "all_wait")));
    assert_eq!(lab.run(Program::shell("kill -SEGV $$")).status, -11);
    lab.resume("ready");
    assert_eq!((segtrace.wait().status, lab.incidents().len()), (0, 0));
}
