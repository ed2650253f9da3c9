//! Python frames at each kind of failure, and what the report quotes and shows of them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use segtrace_tests::{
    Frames, Lab, Program, Signal, assert_mentions, fixture, send, tools, wait_until,
};

use super::{assert_as_witnessed, lab, python_frames, script};

fn ending(name: &str) -> Program {
    script(&tools::python(), "endings.py").arg(name)
}

/// SIGKILL leaves no time for a handler, but every thread has its frames.
#[test]
fn a_killed_process_has_python_frames() {
    let lab = lab();
    let mut segtrace =
        lab.start_watching(lab.watching(ending("killed").after("echo main=$$ >told")));
    wait_until("both threads to park", || lab.path("ready").exists());
    send(Signal::SIGKILL, lab.pid("main"));
    segtrace.wait();
    assert_eq!(assert_as_witnessed(&lab, &lab.incident()).len(), 2);
}

/// The frames are those of the failed call, not of the exit that follows.
#[test]
fn a_failed_reservation_has_python_frames() {
    let lab = lab();
    assert_as_witnessed(&lab, &lab.record(ending("reservation").with_dev_shm("1m")));
}

/// Each of 200 threads has its own frames.
#[test]
fn many_threads_have_python_frames() {
    let lab = lab();
    assert_eq!(assert_as_witnessed(&lab, &lab.record(ending("crowd"))).len(), 201);
}

/// Shutdown frees a daemon thread's state, but its frames are found all the same.
#[test]
fn a_daemon_thread_keeps_its_frames() {
    let lab = lab();
    assert_eq!(assert_as_witnessed(&lab, &lab.record(ending("daemon"))).len(), 1);
}

/// Python's frames merge with those of the first fault, not of faulthandler's re-raise. The default
/// view has the user's code and its source, and `--full` has the interpreter's too.
#[test]
fn the_text_shows_the_users_code() {
    let lab = lab();
    let incident = lab.record(ending("handled"));
    assert_as_witnessed(&lab, &incident);
    incident.failing_thread().assert_innermost(&["fault"]);
    let text = incident.text();
    let quoted = r#"native_with_gil.fault(witness("failing"))"#;
    assert_mentions(&text, &["holds the GIL", "▸ fail", "endings.py:13", quoted]);
    assert!(!text.contains("_PyEval_EvalFrameDefault"), "{text}");
    let full = lab.run(lab.segtrace(["show", "--full"])).success();
    assert_mentions(&full, &["_PyEval_EvalFrameDefault", quoted]);
}

/// Autograd calls Python, which calls autograd, which calls a hook.
#[test]
#[ignore = "needs torch"]
fn autograd_hooks_merge() {
    let lab = lab();
    let incident = lab.record(script(&tools::torch_python(), "endings.py").arg("autograd"));
    assert_as_witnessed(&lab, &incident);
    let engine = "Engine::evaluate_function";
    let calls = ["fault", "hook", engine, "backward", "PyNode::apply", engine, "autograd"];
    incident.failing_thread().assert_calls(&calls);
}

/// Copies the fixtures to where any user can read them.
fn share_fixtures(lab: &Lab) {
    for name in ["endings.py", "witness.py"] {
        fs::copy(fixture("python").join(name), lab.path(name)).unwrap();
    }
}

/// A line is quoted, also by a relative path, unless its file has changed, is closed to the job's
/// user, or is no regular file.
#[test]
fn only_readable_unchanged_files_are_quoted() {
    let lab = lab();
    share_fixtures(&lab);
    let files = [("changed.py", 0o666), ("open.py", 0o644), ("closed.py", 0o600)];
    for (name, mode) in files.into_iter().chain([("witnessed", 0o666)]) {
        let text = if name.ends_with(".py") { format!("\n  line_of({name})\n") } else { "".into() };
        fs::write(lab.path(name), text).unwrap();
        fs::set_permissions(lab.path(name), Permissions::from_mode(mode)).unwrap();
    }
    let job = Program::new("/usr/bin/python3").args(["endings.py", "quoting"]);
    let incident = lab.record(job.args(files.map(|(name, _)| name)).arg("/dev/null").as_nobody());
    assert_as_witnessed(&lab, &incident);
    let frames = python_frames(incident.failing_thread());
    let quotes: Vec<_> = frames[1..5].iter().map(|frame| frame.source.as_deref()).collect();
    assert_eq!(quotes, [None, Some("line_of(open.py)"), None, None]);
}

/// The interpreter and the script exist only in the container, which is gone by the report.
#[test]
fn a_container_has_python_frames_and_source() {
    let lab = lab();
    share_fixtures(&lab);
    let fill = "mkdir inside; mount -t tmpfs tmpfs inside; cp /usr/bin/python3 *.py inside";
    // A file that the job itself has written counts as changed, so the job starts afterwards.
    let pause = "echo ready=$$ >told; until [ -e resume-ready ]; do sleep 0.1; done";
    let job = Program::new("inside/python3").args(["inside/endings.py", "fail"]).in_container();
    let start = Program::shell("\"$@\" & wait").arg("sh").args([
        "-ec",
        &format!("{pause}; exec \"$@\""),
        "sh",
    ]);
    let _job = lab.start(job.under(start).with_mounts(fill));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    lab.resume("ready");
    segtrace.wait();
    let incident = lab.incident();
    assert!(incident.origin.in_container);
    let frame = incident.failing_thread().frame("fail");
    assert_eq!(frame.source.as_deref(), Some(r#"native_with_gil.fault(witness("failing"))"#));
}
