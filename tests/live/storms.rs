//! No crash is lost among many, and none is taken for another.

use std::collections::BTreeSet;
use std::fs;

use segtrace_tests::report::Cause;
use segtrace_tests::{Frames, Incident, Lab, Mounts, Program, Signal, only, wait_for, wait_until};
use serde_json::Value;

use crate::users::hub;

/// A hub's helper crashes beyond the limit, and another process 0.3 s later.
#[test]
fn a_repeat_takes_no_other_crash_with_it() {
    let lab = Lab::new();
    let _hub = lab.start(hub(&lab, "helper_crashes_first", "kernel"));
    lab.paused_at("ready");
    let _segtrace = lab.watch_host(&["--max-repeats", "1"]);
    lab.resume("ready");
    lab.wait_for_incident_of(lab.pid("first"));
    for (name, signal) in [("user", "SIGFPE"), ("session", "SIGFPE"), ("plain", "SIGABRT")] {
        lab.resume(&format!("{name}_next"));
        lab.wait_for_incident_of(lab.pid(name)).assert_origin(lab.pid(name), signal);
    }
}

/// Kills of a script repeat only within one container, one scheduler's job and one command line.
#[test]
fn the_first_kill_of_each_job_is_stored() {
    let lab = Lab::new();
    lab.compile("tenant.c", "killed_alike", &[]);
    let mut segtrace = lab.watch_host(&["--all", "--max-repeats", "1"]);
    let job = Program::new("./killed_alike").arg("waits");
    let containers = [(); 2].map(|()| {
        _ = fs::remove_file(lab.path("told"));
        Mounts::new(&lab, "true")
    });
    let jobs = [
        (containers[0].enter(job.clone()), true),
        (containers[0].enter(job.clone()), false),
        (containers[1].enter(job.clone()), true),
        (containers[1].enter(job.clone().arg("--fold=2")), true),
        (containers[1].enter(job.clone().env("SLURM_JOB_ID", "7")), true),
        (containers[1].enter(job.env("SLURM_JOB_ID", "7")), false),
    ];
    let killed = jobs.map(|(job, is_first)| {
        fs::remove_file(lab.path("told")).unwrap();
        let mut job = lab.start(job);
        let pid = lab.paused_at("never");
        lab.run(Program::shell(&format!("kill -KILL {pid}"))).success();
        job.wait();
        segtrace.wait_for_stderr(&format!(" pid={pid} "));
        (pid, is_first)
    });
    segtrace.stop();
    assert_eq!(killed.map(|(pid, _)| lab.incident_of(pid).is_some()), killed.map(|it| it.1));
}

/// Once the stored ones are removed, the same crash is stored again.
#[test]
fn nothing_repeats_a_report_that_is_gone() {
    let lab = Lab::new();
    lab.compile("tenant.c", "removed_alike", &[]);
    let _segtrace = lab.watch_host(&["--max-repeats", "1"]);
    for _ in 0..2 {
        _ = fs::remove_file(lab.path("told"));
        let job = lab.start(Program::new("./removed_alike").arg("waits"));
        let pid = lab.paused_at("never");
        job.signal(Signal::SIGABRT);
        fs::remove_dir_all(&lab.wait_for_incident_of(pid).folder).unwrap();
    }
}

/// 150 Python processes that are killed at once all have whole stacks.
#[test]
#[ignore = "keeps both CPUs busy for a while"]
fn many_are_killed_at_once() {
    let lab = Lab::new();
    let _hub = lab.start(hub(&lab, "many_are_killed", "tenant"));
    let _segtrace = lab.attach(lab.paused_at("ready"));
    lab.resume("ready");
    lab.run(Program::shell(&format!("kill -KILL {}", lab.told::<String>("children")))).success();

    let stacks = || {
        let incidents = lab.incidents();
        let threads = incidents.iter().flat_map(|it| it.processes()).flat_map(|it| &it.threads);
        Some(threads.cloned().collect::<Vec<_>>()).filter(|threads| threads.len() == 150)
    };
    for thread in wait_for("every stack", stacks) {
        thread.assert_calls(&["many_are_killed", "<module>", "_start"]);
        assert_eq!(thread.notes, [""; 0]);
    }
}

/// A library whose mount answers too late has its frames named by a later revision.
#[test]
fn stacks_that_miss_a_deadline_are_tried_again() {
    let lab = Lab::new();
    lab.library("decoder.c", &[]);
    let mounts = Mounts::bad(&lab, "libdecoder.so");
    let job = lab.scenario("loader.c", "loads_and_pauses").arg("remote/libdecoder.so");
    let job = lab.start(mounts.enter(job));
    lab.paused_at("ready");
    let bystander = lab.start(Program::new("sleep").arg("600"));
    let pids = [job.pid(), bystander.pid()].map(|pid| format!("--pid={pid}"));
    let _segtrace = lab.start_watching(lab.segtrace(pids));
    let _mounts = mounts;
    fs::write(lab.path("hang"), "").unwrap();
    lab.resume("ready");

    let name = |it: &Incident| Some(it.origin.threads.first()?.frames[0].function.clone());
    assert_eq!(wait_for("the stacks", || name(&lab.incidents().pop()?)), None);
    fs::remove_file(lab.path("hang")).unwrap();
    wait_until("the names", || name(&lab.incident()).flatten().is_some());
}

/// However fast a crash repeats, and however deep its stack, it is listed as one kind.
#[test]
#[ignore = "keeps both CPUs busy for a while"]
fn a_crash_loop_is_one_kind() {
    for (fixture, scenario, runs, cause) in [
        ("faults", "segfault", 3000, Cause::NullDereference),
        ("overflow", "on_the_main_thread", 60, Cause::StackOverflow),
    ] {
        let lab = Lab::new();
        lab.compile(&format!("{fixture}.c"), "looping", &[]);
        // In a PID namespace of its own, where no other test's crash is seen.
        let script = format!(
            r#""$@" 2> log & segtrace=$!
            until grep -qs watching log; do sleep 0.05; done
            for run in $(seq {runs}); do ./looping {scenario} || :; done 2> /dev/null
            kill $segtrace; wait $segtrace"#
        );
        let segtrace = lab.segtrace(["watch"]).under(Program::shell(&script));
        lab.start(segtrace.in_container()).wait_long().success();

        let list = lab.run(lab.segtrace(["list", "--json"])).json();
        assert_eq!(only(list["crashes"].as_array().unwrap())["count"], Value::from(runs));
        let causes: BTreeSet<_> = lab.incidents().iter().map(|it| it.verdict.cause).collect();
        assert_eq!(causes, [cause].into());
    }
}
