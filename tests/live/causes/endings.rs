//! Processes that end themselves or are ended, and what becomes of their jobs.

use segtrace_tests::report::{Cause, Confidence, JobOutcome, PointsTo, Role};
use segtrace_tests::{Lab, Program, Signal, assert_mentions, send};

fn job(lab: &Lab, scenario: &str) -> Program {
    lab.library("gives_up.c", &[]);
    lab.compile("gives_up.c", "libstale.so", &["-shared", "-fPIC", "-DSTALE", "-Wl,-z,lazy"]);
    lab.python("endings.py").arg(scenario)
}

verdicts! { job;
    /// The function, its last words and the Python line are named.
    exits_in_native_code => AbruptExit, Certain,
        ["read_config (libgives_up.so) ended the process with status 3", "solver.cfg", "▸ exits_in_native_code"];
    /// SIGTERM is no request to end if the process sends it itself.
    signals_itself_in_native_code => AbruptExit, Certain, ["terminate (libgives_up.so) sent SIGTERM"];
    /// The dynamic loader exits with 127.
    calls_a_removed_function => VersionMismatch, Certain, ["removed_in_version_2", "libstale.so"];
}

/// The worker is the origin if its parent gives up, and the parent's own error is fallout.
#[test]
fn a_workers_exit_matters_only_if_its_parent_fails() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, "loses_a_pool_worker"));
    assert_eq!(
        (incident.verdict.cause, incident.origin.role),
        (Cause::AbruptExit, Some(Role::PoolWorker))
    );
    assert!(incident.fallout_pids().contains(&incident.root_pid));
    assert_eq!(incident.outcome, Some(JobOutcome::Failed));

    let lab = Lab::new();
    lab.assert_healthy(job(&lab, "replaces_a_pool_worker"), 0);
}

/// The parent fails soon after these exits too, but not because of them.
#[test]
fn an_exit_that_was_handled_explains_nothing() {
    let lab = Lab::new();
    lab.assert_healthy(job(&lab, "raises_after_a_program_was_not_found"), 1);
    lab.assert_healthy(job(&lab, "raises_after_replacing_a_worker"), 1);
    for (scenario, cause) in [
        ("crashes_after_replacing_a_worker", Cause::NullDereference),
        ("aborts_after_replacing_a_worker", Cause::Abort),
    ] {
        let lab = Lab::new();
        assert_eq!(lab.record(job(&lab, scenario)).verdict.cause, cause);
    }
    let incident = lab.record(job(&lab, "gives_up_after_many_helpers"));
    assert_eq!(incident.origin.pid, incident.root_pid);
}

/// A lone script may end as it likes.
#[test]
fn an_exit_in_python_is_no_incident() {
    let lab = Lab::new();
    for status in [0, 3] {
        lab.assert_healthy(job(&lab, "exits_in_python").arg(status.to_string()), status);
    }
}

/// The request is remembered beyond the window. The same kill is no failure if nobody asked.
#[test]
fn a_preempted_job_that_its_launcher_kills() {
    for is_preempted in [true, false] {
        let lab = Lab::new();
        let segtrace = lab.segtrace(["--window", "200ms"]).arg("--");
        let mut segtrace = lab.start_watching(job(&lab, "launches").under(segtrace));
        let (launcher, worker) = (lab.paused_at("launcher"), lab.paused_at("saving"));
        if is_preempted {
            send(Signal::SIGTERM, launcher)
        } else {
            lab.resume("launcher")
        }
        segtrace.wait();
        assert_eq!(lab.incidents().len(), usize::from(is_preempted));
        for incident in lab.incidents() {
            incident.assert_origin(worker, "SIGKILL");
            assert_eq!(incident.verdict.points_to, Some(PointsTo::Outside));
            let words = ["It had got SIGTERM from python", "That began when", "outside the job"];
            assert_mentions(&super::unwrapped(&incident.text()), &words);
        }
    }
}

/// The kernel signals the youngest first.
#[test]
fn a_killed_group_has_its_root_as_the_origin() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(lab.watching(job(&lab, "leads_a_group")));
    let leader = lab.paused_at("leader");
    lab.run(Program::shell(&format!("kill -KILL -{leader}"))).success();
    segtrace.wait();
    let incident = lab.incident();
    assert_eq!((incident.origin.pid, incident.fallout.len()), (leader, 4));
}

/// The stored report is amended when the job ends, also after its time for fallout is over.
#[test]
fn the_outcome_follows_the_job() {
    for (status, expected) in [("0", JobOutcome::Recovered), ("1", JobOutcome::Failed)] {
        let lab = Lab::new();
        let mut segtrace = lab.start_watching(lab.watching(job(&lab, "restarts").arg(status)));
        let stored = lab.wait_for_incident();
        assert_eq!(stored.outcome, Some(JobOutcome::Running));
        // A clean exit is fallout for this long.
        std::thread::sleep(std::time::Duration::from_secs(10));
        lab.resume("restarted");
        segtrace.wait();
        let incident = lab.incident();
        assert_eq!((incident.outcome, incident.revision), (Some(expected), stored.revision + 1));
        assert_eq!(incident.origin, stored.origin);
    }
}
