//! The end of a process's stderr.

use std::fs;

use segtrace_tests::{Lab, Program, assert_mentions, only};

fn job(lab: &Lab, scenario: &str) -> Program {
    lab.scenario("last_words.c", scenario)
}

/// They are read wherever stderr leads, even where the write fails.
#[test]
fn are_kept_wherever_they_go() {
    for target in ["&1", "log", "/dev/null", "/dev/full"] {
        let lab = Lab::new();
        let incident = lab.record(job(&lab, "counts").after(&format!("exec 2>{target}")));
        let expected = Vec::from_iter((481..=500).map(|line| format!("line {line}")));
        assert_eq!(incident.origin.last_lines, expected, "{target}");
        assert_mentions(&incident.text(), &["│ line 500"]);
    }
}

/// C++ streams write so.
#[test]
fn come_from_vectors_too() {
    let lab = Lab::new();
    assert_eq!(lab.record(job(&lab, "writes_vectors")).origin.last_lines, ["in three parts"]);
}

/// With 0, not even a fatal message is read.
#[test]
fn are_as_many_as_were_asked_for() {
    let record = |count, scenario| {
        let lab = Lab::new();
        let segtrace = lab.segtrace(["--last-lines", count]).arg("--");
        lab.start_watching(job(&lab, scenario).under(segtrace)).wait();
        let incident = lab.incident();
        (incident.origin.last_lines.clone(), incident.json.to_string())
    };
    assert_eq!(record("2", "counts").0, ["line 499", "line 500"]);
    assert!(!record("0", "logs_a_fatal_message").1.contains("Unknown flag"));
}

/// A bar takes one line, however it is redrawn.
#[test]
fn outlast_progress_bars() {
    let lab = Lab::new();
    let lines = lab.record(job(&lab, "draws_bars")).origin.last_lines.clone();
    assert_eq!(lines.first().unwrap(), "sample 1207 is damaged", "{lines:?}");
    assert!(lines.len() <= 6 && lines.last().unwrap().starts_with("4999/5000"), "{lines:?}");
}

/// The verdict has what was said as the process gave up, and no older line.
#[test]
fn are_quoted_in_the_verdict() {
    for (scenario, expected) in [
        ("logs_a_fatal_message", Some("Unknown flag: --fast")),
        ("logs_it_beside_a_bar", Some("said \"F0114")),
        ("aborts_long_after_a_fatal_line", Some("last words on stderr were \"the index file")),
        ("panics", Some("src/lib.rs:3:5:\", then \"vocabulary is empty")),
        ("complains_and_aborts", Some("the index file is of another version")),
        ("aborts_long_after_a_line", None),
    ] {
        let lab = Lab::new();
        let verdict = lab.record(job(&lab, scenario)).verdict.clone();
        match expected {
            Some(words) => assert_mentions(&verdict.evidence.concat(), &[words]),
            None => assert!(!verdict.evidence.concat().contains("loading"), "{verdict:?}"),
        }
        assert!(!verdict.advice.concat().contains("stderr"), "{verdict:?}");
    }
}

/// A secret that two writes make up is masked, and no view lets a line steer its reader's program.
#[test]
fn are_masked_and_inert() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, "writes_secrets_and_escapes").after("exec 2>/dev/null"));
    assert_mentions(&incident.text(), &["HF_TOKEN=*** was refused"]);
    lab.run(lab.segtrace(["export", "--format", "html", "--file", "page.html"])).success();
    let page = fs::read_to_string(lab.path("page.html")).unwrap();
    assert_mentions(&page, &["&lt;script&gt;HF_TOKEN=***"]);
    let shown = [["show", "--full"], ["show", "--json"], ["list", "--json"]]
        .map(|words| lab.run(lab.segtrace(words)).success());
    for view in shown.iter().chain([&page, &incident.text()]) {
        assert!(
            !view.contains("hunter2") && !view.contains(['\x1b', '\x07', '\u{202e}']),
            "{view}"
        );
    }
}

/// What a process wrote while the kernel hid it from its user stays hidden afterwards.
#[test]
fn are_not_for_a_user_who_could_not_see_them() {
    for (arguments, expected) in [(&[][..], &[][..]), (&["again"], &["back again"])] {
        let lab = Lab::new();
        let incident = lab.record(job(&lab, "speaks_while_hidden").args(arguments).as_nobody());
        assert_eq!(incident.origin.last_lines, expected);
    }
}

/// A million lines and a million failed calls cost neither the crash nor the count.
#[test]
fn a_flood_loses_nothing() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, "floods"));
    assert_eq!(incident.origin.last_lines.last().unwrap(), "done");
    let call = only(&incident.origin.failed_calls);
    assert_eq!((&*call.errno, call.count.get()), ("ENOSPC", 1_000_000));
    assert_eq!(call.path.as_deref(), Some("/dev/full"));
    assert_eq!(incident.json["verdict"]["cause"], "null-dereference");
    assert!(incident.lost.keys().all(|what| what.contains("samples")), "{:?}", incident.lost);
}
