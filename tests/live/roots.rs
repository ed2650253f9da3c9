//! A job's paths are opened only in its own view of the file system.

use std::fs;
use std::os::unix::fs::MetadataExt;

use segtrace_tests::{Frames, Lab, Mounts, Program, Signal, wait_until};

const WAYS: [&str; 3] = ["chroot", "unshare", "setns"];

fn holds_the_root_of(segtrace: u32, job: u32) -> bool {
    let identify = |path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    let open = fs::read_dir(format!("/proc/{segtrace}/fd")).unwrap().flatten();
    let open: Vec<_> = open.map(|entry| identify(entry.path())).collect();
    ["root", "ns/mnt"].iter().all(|it| open.contains(&identify(format!("/proc/{job}/{it}").into())))
}

/// The line that is quoted for a job which has moved to where another file has its source's path.
fn quoted_after(way: &str, is_seen_in_time: bool) -> Option<String> {
    let lab = Lab::new();
    let files = "mkdir -p jail$PWD; echo host > quoted.py; echo own > jail$PWD/quoted.py";
    lab.run(Program::shell(files)).success();
    let _mounts = Mounts::new(&lab, "mount --bind jail$PWD/quoted.py quoted.py");
    let mut job =
        lab.start(lab.python("moves_root.py").arg(way).arg(lab.pid("mounted").to_string()));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    if !is_seen_in_time {
        segtrace.signal(Signal::SIGSTOP);
    }
    lab.resume("ready");
    let pid = lab.paused_at("moved");
    wait_until("its new root", || !is_seen_in_time || holds_the_root_of(segtrace.pid(), pid));
    lab.resume("moved");
    job.wait();
    segtrace.signal(Signal::SIGCONT);
    segtrace.wait();
    let incident = lab.incident();
    incident.failing_thread().assert_calls(&["abort", "<module>"]);
    let frame = incident.failing_thread().frame("<module>");
    assert_eq!(frame.file.as_deref(), lab.path("quoted.py").to_str());
    frame.source.clone()
}

/// A job that changes its root folder or its mounts in mid-run gets the lines of its own files.
#[test]
fn a_job_that_has_moved_gets_its_own_lines() {
    for way in WAYS {
        assert_eq!(quoted_after(way, true).as_deref(), Some("own"), "{way}");
    }
}

/// If it is gone before its new root can be held, the host's file of that name is not quoted.
#[test]
fn nothing_is_quoted_from_an_unknown_root() {
    for way in &WAYS[..2] {
        assert_eq!(quoted_after(way, false), None, "{way}");
    }
}
