//! What must hold on every interpreter.

use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::{env, fs, panic};

use segtrace_tests::report::{Gil, PythonState};
use segtrace_tests::{
    Frames, Incident, Lab, Program, Running, assert_mentions, only, tools, wait_for,
};

use super::{assert_as_witnessed, assert_frames, lab, python_frames, script, witnessed};

type Check = fn(&Lab, &Incident);

const CASES: &[(&[&str], Check)] = &[
    (&["shapes.py"], check_shapes),
    (&["endings.py", "worker", "fork"], check_worker),
    (&["endings.py", "worker", "spawn"], check_worker),
    (&["endings.py", "worker", "forkserver"], check_worker),
    (&["endings.py", "at_exit"], |lab, incident| drop(assert_as_witnessed(lab, incident))),
    (&["endings.py", "teardown"], |_, incident| check_shutdown(incident, &["__del__"])),
    (&["endings.py", "after_shutdown"], |_, incident| check_shutdown(incident, &[])),
    (&["damage.py", "cycle"], |lab, incident| check_cut(lab, incident, 2, "cycle")),
    (&["damage.py", "wild"], |lab, incident| check_cut(lab, incident, 2, "cannot be read")),
    (&["damage.py", "unreadable"], |lab, incident| check_cut(lab, incident, 2, "cannot be read")),
    (&["damage.py", "zeros"], |lab, incident| check_cut(lab, incident, 2, "no code object")),
    (&["damage.py", "threads"], |lab, incident| check_cut(lab, incident, 0, "list of threads")),
    (&["damage.py", "name"], check_damaged_name),
];

/// Every shape of stack, kind of worker, stage of shutdown and kind of damage, on `python3`.
#[test]
fn frames_match_traceback() {
    check_interpreter(&tools::python());
}

/// The same on each interpreter that pyenv, Debian and conda-forge supply.
#[test]
#[ignore = "needs every interpreter"]
fn frames_match_traceback_on_every_version() {
    on_every_version_from((2, 7), |python| {
        let version = check_interpreter(python);
        // Not `eprintln`, which cargo hides when a test passes.
        writeln!(stderr(), "covered {version:9} {}", python.display()).unwrap();
    });
}

pub fn on_every_version_from(oldest: (u32, u32), check: fn(&Path)) {
    let pythons = tools::provided("SEGTRACE_TEST_PYTHONS");
    let ask = format!("import sys; sys.exit(sys.version_info < {oldest:?})");
    let is_new_enough =
        |it: &PathBuf| Lab::new().run(Program::new(it).args(["-c", &ask])).status == 0;
    let pythons: Vec<_> = env::split_paths(&pythons).filter(is_new_enough).collect();
    let failed = pythons.iter().filter(|python| panic::catch_unwind(|| check(python)).is_err());
    let failed: Vec<_> = failed.collect();
    assert!(failed.is_empty() && !pythons.is_empty(), "failed on {failed:#?}");
}

/// Gives the version that was covered.
fn check_interpreter(python: &Path) -> String {
    let lab = lab();
    let ask = "import sys; print(sys.version.split()[0] + 't' * ('free-threading' in sys.version))";
    let version = lab.run(Program::new(python).args(["-c", ask])).success().trim().to_owned();
    let jobs = CASES.iter().map(|(words, _)| script(python, words[0]).args(&words[1..]));
    for (incident, (_, check)) in record_each_on(python, &lab, jobs).iter().zip(CASES) {
        let found = incident.origin.python.as_ref().expect("the origin has no interpreter");
        let suffix = if found.free_threaded { "t" } else { "" };
        assert_eq!(found.version.clone().unwrap() + suffix, version);
        assert_eq!(found.note, None);
        check(&lab, incident);
    }
    version
}

/// Runs each job to its one incident, all under one segtrace.
pub fn record_each(lab: &Lab, jobs: impl Iterator<Item = Program>) -> Vec<Incident> {
    record_each_with(lab, jobs, &[], |_| {})
}

/// For jobs that can fail sooner than a busy host examines their interpreter: segtrace examines
/// those that are running before it says that it is watching.
pub fn record_each_on(
    python: &Path,
    lab: &Lab,
    jobs: impl Iterator<Item = Program>,
) -> Vec<Incident> {
    let code = "import os, time; os.write(2, b'ready'); time.sleep(200)";
    let mut running = lab.start(Program::new(python).args(["-c", code]));
    running.wait_for_stderr("ready");
    record_each_with(lab, jobs, &["--pid", &running.pid().to_string()], |_| {})
}

/// `meanwhile` gets the segtrace, once the jobs have been let go.
pub fn record_each_with(
    lab: &Lab,
    jobs: impl Iterator<Item = Program>,
    options: &[&str],
    meanwhile: impl FnOnce(&mut Running),
) -> Vec<Incident> {
    let wait = "until [ -e go ]; do sleep 0.1; done";
    let mut jobs: Vec<_> = jobs.map(|job| lab.start(job.after(wait))).collect();
    // A job that lives on, so that segtrace is in no hurry to end.
    let idle = lab.start(Program::new("sleep").arg("200"));
    let pids = jobs.iter().chain([&idle]).flat_map(|job| ["--pid".into(), job.pid().to_string()]);
    let mut segtrace = lab.start_watching(lab.segtrace(pids).args(options));
    fs::write(lab.path("go"), "").unwrap();
    meanwhile(&mut segtrace);
    let pids: Vec<_> = jobs.iter_mut().map(|job| job.wait().pid).collect();
    let mut incidents = wait_for("each job's stacks", || {
        let mut incidents = lab.incidents();
        incidents.retain(|incident| !incident.origin.threads.is_empty());
        (incidents.len() >= pids.len()).then_some(incidents)
    });
    incidents.sort_by_key(|incident| pids.iter().position(|&pid| pid == incident.root_pid));
    assert_eq!(incidents.iter().map(|incident| incident.root_pid).collect::<Vec<_>>(), pids);
    incidents
}

pub fn check_shapes(lab: &Lab, incident: &Incident) {
    let stacks = assert_as_witnessed(lab, incident);
    let named = |name| {
        incident.thread(only(stacks.iter().filter_map(|it| (it.name == name).then_some(it.tid))))
    };

    let through_c = |callee, caller| [callee, "call_back", "through_c", caller];
    named("callbacks").assert_calls(
        &[through_c("inner", "outer"), ["call_back", "through_c", "callbacks", "run"]].concat(),
    );
    named("generators").assert_calls(&through_c("<lambda>", "produce"));
    named("rare").assert_calls(&through_c("<lambda>", "__pos__"));
    if !incident.origin.python.as_ref().unwrap().version.as_ref().unwrap().starts_with('2') {
        named("coroutines").assert_calls(&through_c("<lambda>", "leaf"));
        named("cancelled").assert_calls(&through_c("<lambda>", "leaf"));
    }

    let failing = incident.failing_thread();
    failing.assert_innermost(&["fault", "fault_after"]);
    assert!(failing.frames.len() < 200, "the recursion is not folded");
    assert!(!failing.frames[0].interpreter && failing.frames.iter().any(|it| it.interpreter));
    let expected = &stacks.iter().find(|stack| stack.name == "failing").unwrap().frames;
    for (frame, (.., source)) in python_frames(failing).iter().zip(expected) {
        assert_eq!(&frame.source, source);
    }

    let (python, holder) = (incident.origin.python.as_ref().unwrap(), named("holder"));
    let expected = match python.free_threaded {
        true => (Gil::Disabled, None, Some(PythonState::Attached)),
        false => (Gil::Held, Some(holder.tid), Some(PythonState::HoldsGil)),
    };
    assert_eq!((python.gil, python.gil_holder, holder.python_state), expected);
    assert_eq!(failing.python_state, Some(PythonState::Released));
    assert!(!python.finalizing);
    let threads = incident.origin.threads.iter();
    only(threads.filter(|it| it.python_state == Some(PythonState::NoState)))
        .assert_calls(&["park", "native_thread"]);
}

fn check_worker(lab: &Lab, incident: &Incident) {
    assert_ne!(incident.origin.pid, incident.root_pid);
    assert_as_witnessed(lab, incident);
    let state = incident.failing_thread().python_state;
    assert!(matches!(state, Some(PythonState::HoldsGil | PythonState::Attached)), "{state:?}");
}

fn check_shutdown(incident: &Incident, functions: &[&str]) {
    let frames = python_frames(incident.failing_thread());
    let found: Vec<_> = frames.iter().map(|frame| frame.function.as_deref().unwrap()).collect();
    assert_eq!(found, functions);
    assert!(incident.origin.python.as_ref().unwrap().finalizing);
}

/// The sound frames are there and no others, with the reason, and the native stack is whole.
fn check_cut(lab: &Lab, incident: &Incident, sound: usize, reason: &str) {
    let thread = incident.failing_thread();
    assert_frames(thread, &witnessed(lab, incident)[0].frames[..sound], reason);
    assert_mentions(only(&thread.notes), &["Python frames end early", reason]);
    thread.assert_calls(&["fault", "overwrite_and_fault", "__libc_start_main"]);
}

fn check_damaged_name(_: &Lab, incident: &Incident) {
    let frames = python_frames(incident.failing_thread());
    let names: Vec<_> = frames.iter().map(|frame| frame.function.as_deref()).collect();
    assert_eq!(names, [Some("inner"), None, Some("outer"), Some("<module>")]);
    assert!(frames[1].unnamed_because.is_some());
    assert_eq!(frames[1].source.as_deref(), Some("inner()"));
}
