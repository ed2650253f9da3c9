//! Users are kept apart.

use std::fs;
use std::os::unix::fs::MetadataExt;

use segtrace_tests::{Frames, Incident, Lab, NOBODY, Program, Signal, only, wait_for};

pub const ALICE: u32 = 4321;

/// A scenario of hub.py, whose jobs are a copy of tenant.c with this `name`.
pub fn hub(lab: &Lab, scenario: &str, name: &str) -> Program {
    lab.run(Program::shell("umask 0; touch told")).success();
    let tenant = lab.compile("tenant.c", name, &[]);
    lab.python("hub.py").arg(scenario).arg(tenant).arg("--motto=the-hubs-own-business")
}

fn owner(incident: &Incident) -> u32 {
    incident.folder.join("report.json").metadata().unwrap().uid()
}

#[track_caller]
fn assert_holds_none_of(incident: &Incident, texts: &[&str]) {
    for file in fs::read_dir(&incident.folder).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = fs::read(&file).unwrap();
        for text in texts {
            assert_eq!(memchr::memmem::find(&bytes, text.as_bytes()), None, "{text} in {file:?}");
        }
    }
}

/// A job that says torchrun started it gets nothing of its hub's, nor of the hub's other jobs.
/// Neither does one whose hub is named as the job.
#[test]
fn a_report_holds_one_users_data() {
    for is_named in [false, true] {
        let lab = Lab::new();
        let mut hub = lab.start(hub(&lab, "one_claims_torchrun", "tenant"));
        let pid = lab.paused_at("ready");
        let mut segtrace = if is_named { lab.attach(pid) } else { lab.watch_host(&["--all"]) };
        lab.resume("ready");
        hub.wait();
        _ = if is_named { segtrace.wait().stderr } else { segtrace.stop() };

        let incident = lab.wait_for_incident_of(lab.pid("alice"));
        assert_eq!(owner(&incident), ALICE);
        let profile = incident.profile.as_ref().unwrap();
        assert!(profile.frames.iter().any(|it| it.function.as_deref() == Some("use_cpu")));
        assert!(profile.samples.iter().all(|sample| sample.pid == incident.origin.pid));
        assert!(incident.process(lab.pid("bob")).is_none());
        assert_holds_none_of(
            &incident,
            &["own-business", "bobs_own", "hub_of_the_secret", "hub.py"],
        );
    }
}

/// What the kernel would keep from a process's own user, segtrace keeps for root.
#[test]
fn a_process_that_is_not_dumpable_is_roots() {
    let lab = Lab::new();
    let incident = lab.record(lab.scenario("tenant.c", "hides_and_crashes").as_nobody());
    assert_eq!((incident.origin.uid, owner(&incident)), (NOBODY, 0));
    incident.failing_thread().assert_innermost(&["store", "crash"]);
}

/// So is a set-group-id program whose exec segtrace has not seen.
#[test]
fn a_set_group_id_program_that_ran_first_is_roots() {
    let lab = Lab::new();
    let job = lab.scenario("tenant.c", "crashes_later").as_nobody();
    let _job = lab.start(job.after("umask 0; touch told; chgrp 4321 tenant; chmod g+s tenant"));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    lab.resume("ready");
    segtrace.wait();
    assert_eq!(owner(&lab.incident()), 0);
}

/// One that only dies with the job costs the user neither the report, nor shows its stack there.
#[test]
fn fallout_that_is_not_dumpable_has_no_stacks() {
    let lab = Lab::new();
    let job = lab.scenario("tenant.c", "crashes_beside_a_hidden_child").as_nobody();
    let mut segtrace = lab.start_watching(lab.watching(job).after("umask 0; touch told"));
    let child = lab.paused_at("hidden");
    lab.resume("ready");
    segtrace.wait();

    let incident = lab.incident();
    let fallout = only(&incident.fallout);
    assert_eq!((owner(&incident), fallout.pid, fallout.threads.len()), (NOBODY, child, 0));
    assert_holds_none_of(&incident, &["keep_a_secret"]);
}

/// What was lost of one job's records is not told in another's report.
#[test]
fn losses_are_those_of_the_job() {
    let lab = Lab::new();
    let mut flood = lab.start(lab.scenario("floods.c", "maps_later"));
    let mut quiet = lab.start(Program::new("sleep").arg("600"));
    let pids = [lab.paused_at("ready"), quiet.pid()].map(|pid| format!("--pid={pid}"));
    let segtrace = lab.start_watching(lab.segtrace(pids));
    segtrace.signal(Signal::SIGSTOP);
    lab.resume("ready");
    flood.wait();
    segtrace.signal(Signal::SIGCONT);
    assert!(lab.wait_for_incident_of(flood.pid()).lost.contains_key("routine events"));

    quiet.signal(Signal::SIGABRT);
    quiet.wait();
    let incident = wait_for("its incident", || lab.incident_of(quiet.pid()));
    assert_eq!(incident.lost, Default::default());
}
