//! Interpreters however they are built, named and linked, and those that cannot be read.

use std::path::{Path, PathBuf};
use std::{env, fs};

use object::{Object, ObjectSection, ObjectSymbol};
use segtrace_tests::{Frames, Incident, Lab, Program, Signal, assert_mentions, send, tools};

use super::versions::{check_shapes, record_each};
use super::{lab, python_frames, script};

/// Stripped, static and not position-independent.
const DEBIAN: &str = "/usr/bin/python3";

fn ask(lab: &Lab, python: &Path, expression: &str) -> String {
    let code =
        format!("import sys; from sysconfig import get_config_var as v; print({expression})");
    lab.run(Program::new(python).args(["-c", &code])).success().trim().to_owned()
}

/// Several versions run at once, each stripped and under a name that tells nothing.
#[test]
#[ignore = "needs every interpreter"]
fn stripped_and_renamed_versions_run_side_by_side() {
    let lab = lab();
    let pythons: Vec<_> = env::split_paths(&tools::provided("SEGTRACE_TEST_PYTHONS")).collect();
    let jobs = ["3.6.15", "3.9.23", "3.10.22", "3.12.15", "3.15.1"].map(|release| {
        let prefix = format!("conda-python-{release}/bin/python");
        let python = pythons.iter().find(|python| python.ends_with(&prefix)).unwrap();
        let copy = lab.path(&format!("trainer{}", release.replace('.', "")));
        lab.run(Program::new("strip").arg(python).arg("-o").arg(&copy)).success();
        script(&copy, "shapes.py").env("PYTHONHOME", ask(&lab, python, "sys.prefix"))
    });
    for incident in record_each(&lab, jobs.into_iter()) {
        assert_mentions(&incident.origin.python.as_ref().unwrap().module, &["trainer"]);
        check_shapes(&lab, &incident);
    }
}

/// A program embeds Python as a library whose variables it has moved, or statically, with or
/// without exporting it. Its own functions are not taken for the interpreter's.
#[test]
#[ignore = "needs Debian's python3-dev"]
fn embedded_interpreters_are_found() {
    let lab = Lab::new();
    let variable = |name| ask(&lab, DEBIAN.as_ref(), &format!("v('{name}')"));
    let include = format!("-I{}", variable("INCLUDEPY"));
    let shared = format!("-lpython{}", variable("LDVERSION"));
    let archive =
        format!("{}/{} {} -lm", variable("LIBPL"), variable("LIBRARY"), variable("MODLIBS"));
    let links =
        [("shared", shared), ("exported", format!("{archive} -rdynamic")), ("hidden", archive)];
    let jobs = links.map(|(name, link)| {
        let libraries = link.split(' ').filter(|word| word.starts_with(['-', '/']));
        let flags: Vec<_> =
            [&include, "-fno-pic", "-no-pie"].into_iter().chain(libraries).collect();
        Program::new(lab.compile("python/embedder.c", name, &flags))
    });
    for incident in record_each(&lab, jobs.into_iter()) {
        let thread = incident.failing_thread();
        thread.assert_calls(&["apply_setting", "host_configure", "plugin", "<module>", "main"]);
        assert_eq!(thread.frame("plugin").line, Some(4));
        let names = ["apply_setting", "host_configure", "_PyEval_EvalFrameDefault", "main"];
        assert_eq!(names.map(|name| thread.frame(name).interpreter), [false, false, true, false]);
    }
}

/// A copy of Debian's interpreter, which segtrace cannot have seen.
fn unseen_interpreter(lab: &Lab, edit: impl FnOnce(&mut [u8])) -> PathBuf {
    let mut bytes = fs::read(DEBIAN).unwrap();
    edit(&mut bytes);
    fs::write(lab.path("bytes"), bytes).unwrap();
    lab.run(Program::new("install").args(["bytes", "unseen"])).success();
    lab.path("unseen")
}

fn assert_explained(incident: &Incident, why: &str) {
    let thread = incident.failing_thread();
    assert!(python_frames(thread).is_empty());
    thread.assert_calls(&["abort", "_PyEval_EvalFrameDefault", "__libc_start_main"]);
    assert_mentions(incident.origin.python.as_ref().unwrap().note.as_ref().unwrap(), &[why]);
    assert_mentions(&incident.text(), &["no Python frames"]);
}

/// A version from the future keeps its native stack, and is named as the reason.
#[test]
#[ignore = "needs Debian's python3 to be 3.11 or later"]
fn an_unknown_version_is_explained() {
    let lab = Lab::new();
    let python = unseen_interpreter(&lab, |bytes| {
        let elf = object::read::elf::ElfFile64::<object::Endianness>::parse(&bytes[..]).unwrap();
        let version = elf.dynamic_symbols().find(|it| it.name() == Ok("Py_Version")).unwrap();
        let section = elf.section_by_index(version.section_index().unwrap()).unwrap();
        let minor = section.file_range().unwrap().0 + version.address() - section.address() + 2;
        bytes[minor as usize] = 99;
    });
    let job = Program::new(python).args(["-c", "import os; os.abort()"]);
    assert_explained(&lab.record(job), "Python 3.99");
}

/// Runs a job that fails right after its exec while segtrace is stopped.
fn record_unattended(lab: &Lab, python: &Path, before: &str) -> Incident {
    let wait = "echo ready=$$ >told; until [ -e resume-ready ]; do sleep 0.1; done";
    let job = Program::new(python).args(["-ISc", "import posix; posix.abort()"]);
    let mut job = lab.start(job.after(&format!("{before}\n{wait}")));
    let mut segtrace = lab.attach(lab.paused_at("ready"));
    send(Signal::SIGSTOP, segtrace.pid());
    lab.resume("ready");
    job.wait();
    send(Signal::SIGCONT, segtrace.pid());
    segtrace.wait();
    lab.incident()
}

/// An interpreter that segtrace meets only after the death has no frames, and the report says so.
#[test]
fn an_interpreter_seen_too_late_is_explained() {
    let lab = Lab::new();
    let incident = record_unattended(&lab, &unseen_interpreter(&lab, |_| {}), "");
    assert_explained(&incident, "before segtrace had examined");
}

/// Once a file is known, a new process needs no set-up, however soon it fails.
#[test]
fn a_known_interpreter_needs_no_time() {
    let lab = Lab::new();
    let earlier = "/usr/bin/python3 -c \"import os, time; open('up', 'w')
while not os.path.exists('resume-ready'): time.sleep(0.05)\" & until [ -e up ]; do sleep 0.1; done";
    let incident = record_unattended(&lab, DEBIAN.as_ref(), earlier);
    incident.failing_thread().assert_calls(&["abort", "<module>"]);
}
