//! `segtrace watch` cannot fill the disk.

use std::fs;

use segtrace_tests::{Lab, Program, Signal, assert_mentions, wait_until};
use serde_json::Value;

/// The `count` and `not_stored` that `list` has for the program `looping`.
fn listed(lab: &Lab) -> (u64, u64) {
    // Not too often: the output of each is kept.
    std::thread::sleep(std::time::Duration::from_millis(200));
    let list = lab.run(lab.segtrace(["list", "--json"])).json();
    let is_ours = |crash: &&Value| crash["incidents"][0]["cmdline"][0] == "./looping";
    let crash = list["crashes"].as_array().unwrap().iter().find(is_ours);
    let number = |key| crash.map_or(0, |crash| crash[key].as_u64().unwrap());
    (number("count"), number("not_stored"))
}

/// Repeats beyond the limit are counted and not printed, and a restart forgets neither.
#[test]
fn counts_repeats() {
    let lab = Lab::new();
    // An abort from outside goes by the program's name, which no other test uses.
    lab.compile("faults.c", "looping", &[]);
    for (total, printed) in [(7, 2), (14, 0)] {
        let mut segtrace = lab.watch_host(&["--max-repeats", "2", "--print-reports"]);
        for _ in 0..7 {
            _ = fs::remove_file(lab.path("told"));
            let mut job = lab.start(Program::new("./looping").arg("segfault_later"));
            lab.paused_at("ready");
            job.signal(Signal::SIGABRT);
            job.wait();
        }
        wait_until("the count", || listed(&lab) == (total, total - 2));
        let stderr = segtrace.stop();
        assert_eq!(stderr.matches(": ./looping segfault_later\n").count(), printed);
        assert_mentions(&stderr, &["repeats counted, not stored"]);
    }
    let text = lab.run(lab.segtrace(["list"])).success();
    assert_mentions(&text, &["14 × ", "12 repeats counted, not stored"]);
}

/// The oldest incidents make way for new ones, and other files stay.
#[test]
fn keeps_to_the_size() {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault");
    let first = lab.record(job.clone());
    let notes = lab.output().join("notes");
    fs::write(&notes, vec![1; 1 << 20]).unwrap();
    let mut segtrace = lab.watch_host(&["--max-size", "200KiB"]);
    for _ in 0..20 {
        lab.run(job.clone());
    }
    wait_until("the first incident to go", || !first.folder.exists());
    // The newest incident may be a large one of another test's user.
    let is_within = || {
        let du = lab.run(Program::shell("du -sk incidents/2*/ || true")).success();
        let kib: Vec<u64> =
            du.lines().map(|it| it.split_once('\t').unwrap().0.parse().unwrap()).collect();
        kib.iter().max().is_some_and(|largest| kib.iter().sum::<u64>() - largest <= 200)
    };
    wait_until("the store to shrink", is_within);
    segtrace.stop();
    assert!(notes.exists());
}

/// What is too old goes at the start, and what grows too old goes later.
#[test]
fn keeps_to_the_age() {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault");
    let old = lab.record(job.clone());
    lab.run(Program::new("touch").args(["-d", "31 days ago"]).arg(old.folder.join("report.json")));
    lab.watch(job);
    let young = lab.incidents().pop().unwrap();
    assert_ne!(young.id, old.id);

    let mut segtrace = lab.watch_host(&[]);
    wait_until("the old incident to go", || !old.folder.exists());
    segtrace.stop();
    assert!(young.folder.exists());

    lab.run(Program::new("touch").arg(young.folder.join("report.json"))).success();
    let _segtrace = lab.watch_host(&["--max-age", "5s"]);
    wait_until("the young incident to go", || !young.folder.exists());
}
