//! `watch --on-incident`.

use std::fs;

use segtrace_tests::{Lab, NOBODY, Program, Signal, assert_mentions, wait_for, wait_until};

use super::Host;

/// A command that runs `script`.
fn hook(lab: &Lab, script: &str) -> &'static str {
    fs::write(lab.path("hook"), script).unwrap();
    "sh hook"
}

fn runs(outcome: &str) -> String {
    format!("segtrace_on_incident_runs_total{{outcome={outcome:?}}}")
}

/// The lines that hooks have added to the file `ran`.
fn ran(lab: &Lab) -> Vec<String> {
    fs::read_to_string(lab.path("ran")).unwrap_or_default().lines().map(Into::into).collect()
}

/// Whether a process with this pid in segtrace's namespace is running.
fn is_running(host: &Host, pid: &str) -> bool {
    let stat = fs::read_to_string(host.proc(&format!("root/proc/{pid}/stat")));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

/// It gets its words as they were quoted and the report's path, reads the report, and writes to stderr.
#[test]
fn gets_the_path_of_the_report() {
    let lab = Lab::new();
    hook(&lab, r#"printf '%s\n' "$@" "$SEGTRACE_INCIDENT" >>ran; cat >copy; echo hello"#);
    let host = Host::start(&lab, &["--on-incident", "sh hook 'two words' $HOME ;"]);
    let name = "$(touch x);'`y`";
    fs::rename(lab.compile("faults.c", "plain", &[]), lab.path(name)).unwrap();
    lab.run(host.inside(Program::new(lab.path(name)).arg("segfault")));
    // A stop waits for the command of the last incident.
    assert_mentions(&host.stop(), &["\nhello\n"]);
    let incident = lab.incident();
    let report = incident.folder.join("report.json");
    assert_eq!(ran(&lab), ["two words", "$HOME", ";", report.to_str().unwrap(), &incident.id]);
    assert_eq!(fs::read(lab.path("copy")).unwrap(), fs::read(report).unwrap());
    assert!(!lab.path("x").exists());
}

/// It inherits no blocked signal and no descriptor of segtrace's.
#[test]
fn starts_clean() {
    for command in ["grep -h SigBlk /proc/self/status", "ls -m /proc/self/fd"] {
        let lab = Lab::new();
        // The test may itself have inherited descriptors.
        let expected = lab.run(Program::new("env").args(command.split(' '))).success();
        let host = Host::start(&lab, &["--on-incident", command]);
        host.crash();
        assert_mentions(&host.stop(), &[&format!("\n{expected}")]);
    }
}

/// At the time limit its whole group is killed, even if it ignores SIGTERM.
#[test]
fn is_killed_at_the_time_limit() {
    let lab = Lab::new();
    let command = hook(&lab, "trap '' TERM; sleep 600 & printf '%s\\n' $$ $! >ran; wait");
    let host = Host::start(&lab, &["--on-incident", command, "--on-incident-timeout", "5s"]);
    host.crash();
    host.wait_for_metric(&runs("timed-out"), 1);
    assert_eq!(ran(&lab).len(), 2);
    wait_until("the group to end", || !ran(&lab).iter().any(|pid| is_running(&host, pid)));
    let id = &lab.incident().id;
    assert_mentions(&host.stop(), &[&format!("--on-incident for {id} was killed after 5s")]);
}

/// Its failure is logged, and what it has left in the background is killed.
#[test]
fn its_failure_is_logged() {
    let lab = Lab::new();
    let host =
        Host::start(&lab, &["--on-incident", hook(&lab, "sleep 600 & echo $! >ran; exit 7")]);
    host.crash();
    host.wait_for_metric(&runs("failed"), 1);
    wait_until("its child to end", || !is_running(&host, &ran(&lab)[0]));
    let id = &lab.incident().id;
    assert_mentions(&host.stop(), &[&format!("--on-incident for {id} failed (exit status: 7)")]);
}

/// A crash in the command is recorded, and does not run the command again.
#[test]
fn its_own_crash_starts_no_loop() {
    let lab = Lab::new();
    let command = hook(
        &lab,
        "echo once >>ran; (env -i ./faults segfault; true); setsid --wait ./faults segfault; true",
    );
    let host = Host::start(&lab, &["--on-incident", command]);
    host.crash();
    host.wait_for_metric(r#"segtrace_incidents_total{cause="null-dereference"}"#, 3);
    let stderr = host.stop();
    let [first, second, third] = &lab.incidents()[..] else { panic!("not three incidents") };
    assert_eq!(third.origin.environment["SEGTRACE_INCIDENT"], first.id);
    for caused in [second, third] {
        assert_mentions(&stderr, &[&format!("--on-incident is not run for {}", caused.id)]);
    }
    assert_eq!(ran(&lab), ["once"]);
}

/// A job cannot pass for the command, with its variable or by becoming segtrace's orphan.
#[test]
fn a_job_cannot_switch_it_off() {
    let lab = Lab::new();
    let host = Host::start(&lab, &["--on-incident", hook(&lab, "echo $SEGTRACE_INCIDENT >>ran")]);
    let job = lab.scenario("faults.c", "segfault").env("SEGTRACE_INCIDENT", "forged");
    let orphan = r#"(while kill -0 $$; do sleep 0.1; done; exec "$@") &"#;
    let _job = lab.start(host.inside(job.under(Program::shell(orphan))));
    let incident = lab.wait_for_incident();
    host.stop();
    assert_eq!(ran(&lab), std::slice::from_ref(&incident.id));
}

/// The records of unfinished runs.
fn records(lab: &Lab) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(lab.output()).unwrap().flatten().map(|entry| entry.path());
    files.filter(|path| path.to_string_lossy().contains("/.on-incident-")).collect()
}

/// Runs that wait or are interrupted are done after a restart, once, and a record that another user
/// has made starts nothing.
#[test]
fn runs_after_a_restart() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let lab = Lab::new();
        let options = ["--on-incident", hook(&lab, "sleep 600"), "--on-incident-timeout", "1h"];
        let mut host = Host::start(&lab, &options);
        (0..7).for_each(|_| _ = host.crash());
        host.wait_for_metric(r#"segtrace_incidents_total{cause="null-dereference"}"#, 7);
        let is_written = |record: &&std::path::PathBuf| record.metadata().unwrap().len() > 0;
        wait_until("the records", || records(&lab).iter().filter(is_written).count() == 7);
        segtrace_tests::send(signal, host.pid);
        let stderr = host.unshare.wait().stderr;
        let mut ids: Vec<_> = lab.incidents().iter().map(|it| it.id.clone()).collect();
        for id in ids.iter().filter(|_| signal == Signal::SIGTERM) {
            assert_mentions(&stderr, &[&format!("{id} is left for the next start")]);
        }
        let forged = lab.output().join(".on-incident-forged");
        let text = fs::read_to_string(&records(&lab)[0]).unwrap();
        fs::write(&forged, text.replace("-faults-", "-forged-")).unwrap();
        std::os::unix::fs::chown(&forged, Some(NOBODY), None).unwrap();

        hook(&lab, "echo $SEGTRACE_INCIDENT >>ran");
        let host = Host::start(&lab, &options);
        host.wait_for_metric(&runs("succeeded"), 7);
        assert!(!host.stop().contains("forged"));
        let mut done = ran(&lab);
        done.sort();
        ids.sort();
        assert_eq!((done, records(&lab)), (ids, vec![forged]));
    }
}

/// A run that never outlives segtrace is given up, by name.
#[test]
fn is_not_started_for_ever() {
    let lab = Lab::new();
    let options = ["--on-incident", hook(&lab, "sleep 600"), "--on-incident-timeout", "1h"];
    for start in 1..=3 {
        let mut host = Host::start(&lab, &options);
        if start == 1 {
            host.crash();
        }
        let starts =
            |record| fs::read_to_string(record).unwrap_or_default().matches("started").count();
        wait_until("the start", || records(&lab).into_iter().map(starts).sum::<usize>() == start);
        segtrace_tests::send(Signal::SIGKILL, host.pid);
        host.unshare.wait();
    }
    let host = Host::start(&lab, &options);
    host.wait_for_metric(&runs("skipped"), 1);
    assert_mentions(&host.stop(), &[&format!("{} is skipped: 3 stops", lab.incident().id)]);
    assert_eq!(records(&lab).len(), 0);
}

/// While commands hang, four run, sixty wait, the user's further ones are skipped, and every crash
/// is stored. Another user still gets a place.
#[test]
fn is_bounded_and_delays_no_report() {
    let lab = Lab::new();
    let command = hook(&lab, "echo $$ >>ran; exec flock gate true");
    let gate = fs::File::create(lab.path("gate")).unwrap();
    gate.lock().unwrap();
    let options = ["--on-incident", command, "--on-incident-timeout", "1h", "--max-repeats", "99"];
    let host = Host::start(&lab, &options);
    (0..66).for_each(|_| _ = host.crash());
    host.wait_for_metric(&runs("skipped"), 2);
    wait_for("four commands", || (ran(&lab).len() >= 4).then_some(()));
    assert_eq!((ran(&lab).len(), lab.incidents().len()), (4, 66));
    lab.run(host.inside(lab.scenario("faults.c", "segfault").as_nobody()));
    host.wait_for_metric(r#"segtrace_incidents_total{cause="null-dereference"}"#, 67);
    gate.unlock().unwrap();
    host.wait_for_metric(&runs("succeeded"), 65);
    assert_eq!(host.stop().matches("is skipped: 64 earlier ones are unfinished").count(), 2);
}

/// A command that hangs does not keep segtrace from ending, and does not outlive it.
#[test]
fn ends_with_segtrace() {
    let lab = Lab::new();
    // Not in a namespace, whose end would kill the command whatever segtrace does.
    let job = lab.scenario("faults.c", "segfault");
    let command = hook(&lab, "exec 9>gate; flock --shared 9; echo $$ >>ran; sleep 600");
    let mut segtrace = lab.watch_host(&["--on-incident", command, "--on-incident-timeout", "1h"]);
    lab.run(job);
    wait_until("the command", || !ran(&lab).is_empty());
    assert_mentions(&segtrace.stop(), &["of --on-incident unfinished"]);
    let gate = fs::File::open(lab.path("gate")).unwrap();
    wait_until("the commands to end", || gate.try_lock().is_ok());
}

/// A command that could never run is refused at the start.
#[test]
fn refuses_a_bad_command() {
    let lab = Lab::new();
    hook(&lab, "not executable");
    for (command, status, complaint) in [
        ("no-such-program --flag", 1, "no program no-such-program"),
        ("./hook", 1, "no program ./hook"),
        ("sh 'hook", 2, "a quote is not closed"),
        (" ", 2, "it is empty"),
    ] {
        let run = lab.run(lab.segtrace(["watch", "--on-incident", command]));
        assert_eq!(run.status, status, "{command}");
        assert_mentions(&run.stderr, &[complaint]);
    }
}
