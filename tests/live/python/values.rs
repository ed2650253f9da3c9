//! The values in the failing thread's frames, compared with each interpreter's own `repr`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use segtrace_tests::report::Frame;
use segtrace_tests::{Frames, Incident, Lab, Program, assert_mentions, tools};

use super::exceptions::as_rank;
use super::script;
use super::versions::{on_every_version_from, record_each_on};

const SUMMARISED: [(&str, &str); 11] = [
    ("shard", "'shard-7'"),
    ("path", "Path('/data/train/7.jpg')"),
    ("many", "[0, 1, 2, 3, …] (1,000 items)"),
    ("nested", "[<list of 2>, {}]"),
    ("unique", "<set of 3>"),
    ("ordered", "OrderedDict{'a': 1}"),
    ("model", "<Model>"),
    ("vast", "<int>"),
    ("cyclic", "[<list of 1>]"),
    ("captured", "5"),
    ("closure", "<function>"),
];

#[track_caller]
pub fn local<'a>(frame: &'a Frame, name: &str) -> &'a str {
    let found = frame.locals.iter().find(|local| local.name == name);
    &found.unwrap_or_else(|| panic!("no {name} in {frame:?}")).value
}

fn has(frame: &Frame, name: &str) -> bool {
    frame.locals.iter().any(|local| local.name == name)
}

/// An interpreter that is new to segtrace takes a moment to examine.
fn after_a_start(python: &Path, name: &str) -> Program {
    let warm_up = format!("{} -c 'import time; time.sleep(1)'", python.display());
    as_rank(script(python, name)).after(&warm_up)
}

#[test]
fn values_match_repr() {
    check_interpreter(&tools::python());
}

#[test]
#[ignore = "needs every interpreter"]
fn values_match_repr_on_every_version() {
    on_every_version_from((3, 6), check_interpreter);
}

fn check_interpreter(python: &Path) {
    let lab = Lab::new();
    let failing = ["crash", "raise"].map(|how| as_rank(script(python, "values.py").arg(how)));
    let jobs = failing.into_iter().chain([script(python, "damaged_values.py")]);
    let incidents = record_each_on(python, &lab, jobs);
    incidents[..2].iter().for_each(|incident| check_values(&lab, incident));
    check_damage(incidents[2].failing_thread().frame("crash"));
}

fn check_values(lab: &Lab, incident: &Incident) {
    let frame = |function| incident.failing_thread().frame(function);
    let written = fs::read(lab.path(&format!("values-{}", incident.origin.pid))).unwrap();
    let expected: BTreeMap<String, (String, String)> = serde_json::from_slice(&written).unwrap();
    let found = frame("plain").locals.iter().cloned().map(|it| (it.name, (it.type_name, it.value)));
    assert_eq!(found.collect::<BTreeMap<_, _>>(), expected);

    let summarised = frame("summarised");
    for (name, value) in SUMMARISED {
        assert_eq!(local(summarised, name), value, "{name}");
    }
    assert_eq!(local(summarised, "long"), format!("'{}'… (5,000 characters)", "x".repeat(200)));
    assert_eq!(local(summarised, "blob"), format!("b'{}'… (5,000 bytes)", "\\x00".repeat(32)));
    assert!(!has(summarised, "deleted"));
    assert_eq!(local(frame("closure"), "captured"), "5");
    assert_eq!(local(frame("<module>"), "EPOCH"), "3223");
    assert!(!has(frame("<module>"), "UNUSED") && !has(frame("<module>"), "os"));
}

fn check_damage(frame: &Frame) {
    let values =
        ["before", "no_type", "endless", "wild", "text", "after"].map(|it| local(frame, it));
    assert_eq!(values, ["41", "<unreadable>", "<list>", "<list of 1>", "<str>", "'sound'"]);
}

/// What the line uses and what locates the sample are in the text, and all of it is elsewhere.
#[test]
fn the_text_has_the_few_that_tell_most() {
    let lab = Lab::new();
    let incident = lab.record(after_a_start(&tools::python(), "values.py").arg("crash"));
    let text = incident.text();
    assert_mentions(&text, &["index=3228", "shard='shard-7'", "path=Path('/data/train/7.jpg')"]);
    assert!(!text.contains("cyclic=") && !text.contains('\x1b'), "{text}");
    assert_mentions(
        &lab.run(lab.segtrace(["show", "--full"])).success(),
        &["cyclic=[<list of 1>]"],
    );
    let page = lab.run(lab.segtrace(["export", "--format", "html"])).success();
    assert_mentions(&page, &["cyclic=</span>[&lt;list of 1&gt;]"]);
}

#[test]
fn a_kill_has_them_too() {
    let lab = Lab::new();
    let code = "import os, time\ndef train(step): time.sleep(1); print(os.getpid(), file=__import__('sys').stderr, flush=True); time.sleep(60)\ntrain(3223)";
    let mut job = lab.start(Program::new(tools::python()).args(["-c", code]));
    job.wait_for_stderr(&job.pid().to_string());
    let mut segtrace = lab.attach(job.pid());
    job.signal(segtrace_tests::Signal::SIGKILL);
    segtrace.wait();
    assert_eq!(local(lab.incident().failing_thread().frame("train"), "step"), "3223");
}

#[test]
fn none_are_kept_when_they_are_off() {
    for how in ["crash", "raise"] {
        let lab = Lab::new();
        let job = after_a_start(&tools::python(), "values.py").arg(how);
        lab.start_watching(job.under(lab.segtrace(["--locals", "off"]).arg("--"))).wait();
        let incident = lab.incident();
        incident.failing_thread().assert_calls(&["plain", "summarised"]);
        assert!(!incident.json.to_string().contains("\"locals\""));
    }
}

#[test]
fn secrets_are_masked() {
    let lab = Lab::new();
    let job = after_a_start(&tools::python(), "secret_values.py");
    let incident = lab.record(job.env("WANDB_API_KEY", "hunter2-in-variable"));
    let connect = incident.failing_thread().frame("connect");
    for name in ["password", "api_key", "aws_secret_access_key", "passed_on", "copied", "shaped"] {
        assert_eq!(local(connect, name), "***", "{name}");
    }
    let kept =
        ["tokens", "tokenizer", "max_tokens", "within", "options"].map(|it| local(connect, it));
    let options = "{'secret': ***, 'retries': 3}";
    assert_eq!(
        kept,
        ["[101, 2023]", "'bert-base-uncased'", "512", "'signed with *** today'", options]
    );
    assert_eq!(incident.origin.exception.as_ref().unwrap().message, "refused *** and ***");
    for file in fs::read_dir(&incident.folder).unwrap().map(|entry| entry.unwrap().path()) {
        let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        // The quoted line of source has the halves apart.
        let leak = content
            .match_indices("hunter2-")
            .find(|(at, _)| content[at + 8..].starts_with(char::is_alphabetic));
        assert_eq!(leak.map(|(at, _)| &content[at.saturating_sub(40)..at + 20]), None, "{file:?}");
    }
}

#[test]
#[ignore = "needs old and new torch"]
fn tensors_and_arrays_have_their_shapes() {
    let old = tools::provided("SEGTRACE_TEST_OLD_TORCH_PYTHONS");
    for python in std::env::split_paths(&old).chain([tools::torch_python()]) {
        let lab = Lab::new();
        let incident = lab.record(script(&python, "arrays.py"));
        let written = fs::read(lab.path("arrays")).unwrap();
        let expected: BTreeMap<String, String> = serde_json::from_slice(&written).unwrap();
        let found = incident.failing_thread().frame("step").locals.iter().cloned();
        assert_eq!(found.map(|it| (it.name, it.value)).collect::<BTreeMap<_, _>>(), expected);
        assert!(expected.contains_key("batch"), "{python:?} has no torch");
        assert!(!incident.json.to_string().contains(&0x5E_C2E7.to_string()), "contents are stored");
    }
}
