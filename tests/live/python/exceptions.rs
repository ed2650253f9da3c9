//! Exceptions and exits, compared with what each interpreter says of them.

use std::fs;
use std::path::Path;

use segtrace_tests::report::{Cause, IncidentKind, PythonException, Role, Thread};
use segtrace_tests::{Frames, Incident, Lab, Program, Signal, assert_mentions, tools};
use serde_json::Value;

use super::values::local;
use super::versions::{on_every_version_from, record_each_with};
use super::{Entry, assert_frames, script};

type Check = fn(&Lab, &Incident);

/// These run as a rank.
const OWN: &[(&str, Check)] = &[
    ("uncaught", check_key_error),
    ("replaced_hook", check_key_error),
    ("silent_hook", check_key_error),
    ("logged_then_exits", check_key_error),
    ("exits_in_handler", check_key_error),
    ("in_generator", check_key_error),
    ("chained", check_key_error),
    ("from_none", check_as_raised),
    ("wrapped", check_as_raised),
    ("recursion", check_as_raised),
    ("exits sys", check_exit),
    ("exits os", check_exit),
    ("raises_system_exit", |_, incident| {
        assert_eq!(incident.verdict.cause, Cause::AbruptExit);
        incident.failing_thread().assert_calls(&["raises_system_exit", "<module>"]);
    }),
];
/// These are incidents for what they do to their parent.
const OF_CHILDREN: &[&str] =
    &["child fork", "child spawn", "child forkserver", "pool fork", "pool spawn", "executor"];

pub fn as_rank(job: Program) -> Program {
    job.env("RANK", "1").env("WORLD_SIZE", "2")
}

fn raising(python: &Path, words: &str) -> Program {
    script(python, "raises.py").args(words.split(' '))
}

#[test]
fn exceptions_match_traceback() {
    check_interpreter(&tools::python());
}

#[test]
#[ignore = "needs every interpreter"]
fn exceptions_match_traceback_on_every_version() {
    on_every_version_from((3, 8), check_interpreter);
}

fn check_interpreter(python: &Path) {
    let lab = Lab::new();
    let own = OWN.iter().map(|(words, _)| as_rank(raising(python, words)));
    let jobs = own.chain(OF_CHILDREN.iter().map(|words| raising(python, words)));
    let incidents = record_each_with(&lab, jobs, &["-v"], |segtrace| {
        segtrace.wait_for_stderr("probing an interpreter's sys.exit");
        lab.resume("probed");
    });
    for (incident, (_, check)) in incidents.iter().zip(OWN) {
        assert_eq!(incident.origin.pid, incident.root_pid);
        check(&lab, incident);
    }
    for incident in &incidents[OWN.len()..] {
        assert_ne!(incident.origin.pid, incident.root_pid, "{}", incident.text());
        check_key_error(&lab, incident);
    }
}

fn check_as_raised(lab: &Lab, incident: &Incident) {
    let (origin, text) = (&incident.origin, incident.text());
    let kind = (incident.kind, incident.verdict.cause, &origin.signal);
    assert_eq!(kind, (IncidentKind::Exception, Cause::PythonException, &None), "{text}");
    let written = fs::read(lab.path(&format!("raised-{}", origin.pid))).unwrap();
    let expected: Value = serde_json::from_slice(&written).unwrap();
    let mut thread = incident.failing_thread().clone();
    // A child writes it down before it has passed the frames of `multiprocessing`.
    if origin.pid != incident.root_pid {
        thread.frames.truncate(expected["frames"].as_array().unwrap().len());
    }
    assert_same(origin.exception.as_ref().unwrap(), &thread, &expected, &text);
}

fn assert_same(found: &PythonException, traceback: &Thread, expected: &Value, text: &str) {
    assert_eq!(found.type_name, expected["type"], "{text}");
    assert_eq!(found.message, expected["message"], "{text}");
    let frames: Vec<Entry> = serde_json::from_value(expected["frames"].clone()).unwrap();
    assert_frames(traceback, &frames, text);
    assert_eq!(found.cause.is_none(), expected["cause"].is_null(), "{text}");
    if let Some(cause) = &found.cause {
        let traceback = Thread { frames: cause.frames.clone(), ..Thread::default() };
        assert_same(cause, &traceback, &expected["cause"], text);
    }
}

fn check_key_error(lab: &Lab, incident: &Incident) {
    check_as_raised(lab, incident);
    let load = incident.failing_thread().frame("load");
    assert_eq!(local(load, "index"), "41");
    assert_eq!(local(load, "sample"), "{'image': 'shard-7.tar'}");
    assert_mentions(&incident.text(), &["KeyError in load", "index=41"]);
}

fn check_exit(_: &Lab, incident: &Incident) {
    assert_eq!((incident.kind, incident.verdict.cause), (IncidentKind::Crash, Cause::AbruptExit));
    incident.failing_thread().assert_calls(&["give_up", "exits", "<module>"]);
    assert_eq!(local(incident.failing_thread().frame("give_up"), "index"), "41");
    assert_mentions(&incident.verdict.summary, &["give_up", "status 3"]);
}

/// As it does when one of gloo's threads still wants the GIL.
#[test]
fn a_fault_in_the_shutdown_that_follows_is_not_the_cause() {
    for (words, cause, function) in
        [("uncaught", Cause::PythonException, "load"), ("exits sys", Cause::AbruptExit, "give_up")]
    {
        let lab = Lab::new();
        let job = as_rank(raising(&tools::python(), &format!("faults_at_exit_after {words}")));
        let mut segtrace = lab.start_watching(job.under(lab.segtrace(["-v"]).arg("--")));
        segtrace.wait_for_stderr("probing an interpreter's sys.exit");
        lab.resume("probed");
        assert_eq!(segtrace.wait().status, 128 + Signal::SIGSEGV as i32);
        let incident = lab.incident();
        assert_eq!(incident.verdict.cause, cause, "{}", incident.text());
        assert_eq!(local(incident.failing_thread().frame(function), "index"), "41");
        assert_mentions(&incident.text(), &["died of SIGSEGV only afterwards"]);
    }
}

/// Nobody failed but a lone script, or nothing did.
#[test]
fn no_false_alarm() {
    let lab = Lab::new();
    let harmless = |name| script(&tools::python(), "harmless.py").arg(name);
    let alone =
        ["lone_script", "lone_exit", "fails_later_by_itself", "fails_later_with_like_words"];
    let as_ranks = [
        "exits_with_zero",
        "asks_for_help",
        "catches_its_exit",
        "logs_and_goes_on",
        "thread_fails",
        "handles_a_task",
        "handles_a_child",
        "native_code_prints_an_error",
    ];
    for name in alone {
        lab.assert_healthy(harmless(name), 1);
    }
    for name in as_ranks {
        lab.assert_healthy(as_rank(harmless(name)), 0);
    }
    lab.assert_healthy(as_rank(harmless("ctrl_c")), 130);
    let probe = format!(
        "{} -c 'import time; time.sleep(1); import apex' || true",
        tools::python().display()
    );
    lab.assert_healthy(as_rank(harmless("exits_with_zero").after(&probe)), 0);

    let mut segtrace = lab.start_watching(lab.watching(as_rank(harmless("exits_when_asked"))));
    segtrace_tests::send(Signal::SIGTERM, lab.pid("ready"));
    assert_eq!((segtrace.wait().status, lab.incidents().len()), (1, 0));
}

#[test]
fn the_option_says_which_are_incidents() {
    let incidents = |which, job: Program| {
        let lab = Lab::new();
        lab.resume("probed");
        let job = job.after("sleep 0.5").under(lab.segtrace(["--exceptions", which]).arg("--"));
        assert_eq!(lab.start_watching(job).wait().status, 1);
        Vec::from_iter(lab.incidents().iter().map(|it| it.verdict.cause))
    };
    let lone = || raising(&tools::python(), "uncaught");
    assert_eq!(incidents("all", lone()), [Cause::PythonException]);
    assert_eq!(incidents("jobs", lone()), []);
    assert_eq!(incidents("off", as_rank(lone())), []);
}

/// No process is named, so the job must be found and followed first.
#[test]
fn a_whole_host_has_them_too() {
    let lab = Lab::new();
    let mut segtrace = lab.watch_host(&["-v"]);
    let mut job = lab.start(as_rank(raising(&tools::python(), "uncaught")));
    segtrace.wait_for_stderr("probing an interpreter's sys.exit");
    std::thread::sleep(std::time::Duration::from_secs(2));
    lab.resume("probed");
    let incident = lab.wait_for_incident_of(job.wait().pid);
    check_key_error(&lab, &incident);
    assert_eq!((incident.origin.role, incident.origin.rank), (Some(Role::Rank), Some(1)));
    let log = segtrace.stop();
    assert!(!log.contains("'label'") && !log.contains("shard-7"), "{log}");
}
