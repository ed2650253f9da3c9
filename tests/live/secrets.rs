//! Secrets are masked in every kind of text that a job supplies.

use std::fs;

use segtrace_tests::{Incident, Lab, Program, assert_mentions};

const SECRET: &str = "q7Zk2Lw9xT4bVn8R";

#[track_caller]
fn assert_has_no_part(incident: &Incident) {
    for file in fs::read_dir(&incident.folder).unwrap().flatten() {
        let bytes = fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(&SECRET[..4]), "in {:?}", file.path());
    }
}

/// A quoted line keeps its code and loses its secrets, also the one in which the quote is cut.
#[test]
fn in_arguments_and_source_lines() {
    let lab = Lab::new();
    let padding = "x".repeat(115);
    let line = format!(
        "crash(api_key='{SECRET}', token=tokens[0], note='{padding}', url='https://u:{SECRET}@h')"
    );
    let script = format!("import os\ntokens = [1]\ndef crash(**_): os.abort()\n{line}\n");
    fs::write(lab.path("job.py"), script).unwrap();
    let job = Program::new(segtrace_tests::tools::provided("SEGTRACE_TEST_PYTHON"));
    let job = job.args(["-u", "job.py", "--openai_key", SECRET, "--label_key", "species"]);
    let incident = lab.record(job);
    assert_eq!(incident.origin.cmdline[3..], ["--openai_key", "***", "--label_key", "species"]);
    assert_mentions(&incident.json.to_string(), &["crash(api_key=***, token=tokens[0], "]);
    assert_has_no_part(&incident);
}

/// So do the messages of an exception and of an assertion, also where their copy is cut.
#[test]
fn in_messages() {
    let url = format!("cannot get https://name:{SECRET}@host");
    let cut = format!("{} {url}", "x".repeat(735));
    for (way, message, expected) in [
        ("throws_a_message", &url, "cannot get https://name:***@host"),
        ("asserts_a_message", &url, "cannot get https://name:***@host"),
        ("throws_a_message", &cut, "cannot get…"),
    ] {
        let lab = Lab::new();
        let job = Program::new(lab.compile("terminations.cpp", "job", &[])).arg(way);
        let incident = lab.record(job.env("MESSAGE", message));
        assert_mentions(&incident.json["origin"]["fault"].to_string(), &[expected]);
        assert_has_no_part(&incident);
    }
}
