//! The line that each incident has in the log.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use segtrace_tests::{Lab, Program, READY_LINE, Signal, assert_mentions, only};

use super::Host;

fn incident_lines(stderr: &str) -> Vec<&str> {
    stderr.lines().filter_map(|line| line.strip_prefix("segtrace: incident ")).collect()
}

/// The line has the report's facts, and a job cannot forge another with its name.
#[test]
fn an_incident_is_one_line() {
    let lab = Lab::new();
    let name = "\"\x1b\nsegtrace: incident uid=7";
    fs::rename(lab.compile("faults.c", "plain", &[]), lab.path(name)).unwrap();
    let host = Host::start(&lab, &[]);
    let job = Program::new(lab.path(name)).arg("segfault");
    lab.run(host.inside(job.under(Program::new("env").arg("SLURM_JOB_ID=77").arg("nice"))));
    let incident = lab.wait_for_incident();
    let stderr = host.stop();
    let line = only(incident_lines(&stderr));
    assert!(line.starts_with(&format!("outcome=stored id={} time=", incident.id)), "{line}");
    assert_mentions(
        line,
        &[
            " cause=null-dereference ",
            &format!(" signal=SIGSEGV pid={} uid=0 ", incident.origin.pid),
            r#" process="\"\\u{1b}\\nsegtrace: in" "#,
            " slurm_job=77 ",
            &format!(" report={}/report.json summary=\"", incident.folder.display()),
        ],
    );
}

/// A repeat and a report that cannot be written have their lines and their counts too.
#[test]
fn tells_of_what_is_not_stored() {
    let lab = Lab::new();
    let host = Host::start(&lab, &["--max-repeats", "1"]);
    let crashes = r#"segtrace_incidents_total{cause="null-dereference"}"#;
    for count in 1..=3 {
        if count == 3 {
            fs::rename(lab.output(), lab.path("moved")).unwrap();
            fs::write(lab.output(), "no folder").unwrap();
        }
        host.crash();
        host.wait_for_metric(crashes, count);
    }
    for reason in ["repeat", "error"] {
        host.wait_for_metric(
            &format!("segtrace_incidents_not_stored_total{{reason={reason:?}}}"),
            1,
        );
    }
    let stderr = host.stop();
    let outcomes = incident_lines(&stderr).into_iter().map(|line| line.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(outcomes), ["outcome=stored", "outcome=repeat", "outcome=error"]);
}

/// By default the log has nothing of a job's arguments, code or messages.
#[test]
fn holds_nothing_private() {
    let lab = Lab::new();
    let host = Host::start(&lab, &[]);
    let code = "import mmap; f = open('private-path', 'w+b'); f.truncate(1 << 20); \
        m = mmap.mmap(f.fileno(), 0); f.truncate(0); m[99999]";
    lab.run(host.inside(Program::new("python3").args(["-uc", code, "private-argument"])));
    let incident = lab.wait_for_incident();
    assert_mentions(&incident.verdict.summary, &["private-path"]);
    let stderr = host.stop();
    assert_mentions(only(incident_lines(&stderr)), &[r#"summary="Mapped file truncated.""#]);
    assert!(!stderr.contains("private"), "{stderr}");
    assert!(stderr.lines().all(|line| line.starts_with("segtrace: ")), "{stderr}");
}

/// On a terminal, `watch` prints the reports unasked.
#[test]
fn prints_reports_on_a_terminal() {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault");
    let (_watch, mut terminal) =
        lab.start_on_terminal(lab.segtrace(["watch", "--max-repeats=100000"]));
    terminal.wait_for(READY_LINE);
    terminal.wait_for(&format!("(pid {}) died of SIGSEGV", lab.run(job).pid));
}

/// Neither a job's name nor a value that is wrapped starts a line, in a report or about a repeat.
#[test]
fn a_job_starts_no_line() {
    let lab = Lab::new();
    let host = Host::start(&lab, &["--print-reports", "--max-repeats=1"]);
    let long = "x".repeat(95);
    let forged = format!("SLURM_JOB_ID={long} <0>panic {long} segtrace: incident uid=7");
    for (count, name) in [(1, "<0>name"), (2, "incident uid=7")] {
        fs::rename(lab.compile("faults.c", "plain", &[]), lab.path(name)).unwrap();
        let job = Program::new(lab.path(name)).arg("segfault");
        lab.run(host.inside(job.under(Program::new("env").arg(&forged).arg("nice"))));
        host.wait_for_metric(r#"segtrace_incidents_total{cause="null-dereference"}"#, count);
    }
    let stderr = host.stop();
    assert_mentions(&stderr, &["\n| <0>name (pid", "\n| <0>panic", "\n| segtrace: incident uid=7"]);
    assert!(stderr.lines().all(|line| line.starts_with('|') || line.starts_with("segtrace: ")));
    assert!(incident_lines(&stderr).iter().all(|line| line.starts_with("outcome=")), "{stderr}");
}

/// While nobody reads stderr, crashes are stored. Their lines come once it is read, and segtrace
/// can end even if it never is.
#[test]
fn a_stalled_reader_holds_up_nothing() {
    for is_read_later in [true, false] {
        let lab = Lab::new();
        let job = lab.scenario("faults.c", "segfault");
        lab.run(Program::new("mkfifo").arg("log")).success();
        let watch = lab.segtrace(["watch", "--print-reports", "--max-repeats=100000"]);
        let mut watch = lab.start(watch.after("exec 2>log"));
        let mut log = BufReader::new(File::open(lab.path("log")).unwrap());
        assert!((&mut log).lines().any(|line| line.unwrap().starts_with(READY_LINE)));
        let mut options = File::options();
        let filler = options.write(true).custom_flags(nix::libc::O_NONBLOCK).open(lab.path("log"));
        let mut filler = filler.unwrap();
        while filler.write(b"\n").is_ok() {}
        drop(filler);

        let ids = [(); 2].map(|()| lab.wait_for_incident_of(lab.run(job.clone()).pid).id.clone());
        watch.signal(Signal::SIGTERM);
        if is_read_later {
            let mut text = String::new();
            log.read_to_string(&mut text).unwrap();
            let [first, second] = ids.map(|id| text.find(&format!("stored id={id}")).unwrap());
            assert!(first < second);
        }
        assert_eq!(watch.wait().status, 0);
    }
}
