//! `segtrace watch`: whom it sees, whom it follows, and what it takes for a job.

use segtrace_tests::report::{Cause, Tag};
use segtrace_tests::{
    Cgroup, Frames, Incident, Lab, MIB, NOBODY, Program, Running, Signal, Timeline, assert_mentions,
};

/// A scenario of busy.py, whose library has no frame pointers.
pub fn busy(lab: &Lab, scenario: &str) -> Program {
    let library = lab.path("libspinner.so");
    if !library.exists() {
        lab.library("spinner.c", &["-g"]);
    }
    lab.python("busy.py").arg(library).arg(scenario)
}

/// A crash of any program is caught, with its stack, while segtrace runs on.
#[test]
fn catches_any_crash() {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault");
    let mut segtrace = lab.watch_host(&[]);
    let incident = lab.wait_for_incident_of(lab.run(job).pid);
    incident.failing_thread().assert_innermost(&["store", "crash"]);
    assert_eq!(incident.verdict.cause, Cause::NullDereference);
    assert_mentions(&segtrace.stop(), &[&incident.id]);
}

/// A container needs no set-up, even if its program is gone with it.
#[test]
fn catches_a_crash_in_a_container() {
    let lab = Lab::new();
    _ = lab.scenario("faults.c", "segfault");
    let private = "mkdir own; mount -t tmpfs tmpfs own; cp faults own/contained";
    let job = Program::new("own/contained").arg("segfault_later").in_container();
    let segtrace = lab.watch_host(&[]);
    let unshare = lab.start(job.with_mounts(private));
    assert_eq!(lab.paused_at("ready"), 1);
    let children = format!("/proc/{0}/task/{0}/children", unshare.pid());
    let pid = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    // On a busy host the container could end before segtrace has run at all.
    let held = Program::shell(&format!("ls -l /proc/{}/fd | grep -q contained", segtrace.pid()));
    segtrace_tests::wait_until("segtrace to hold it", || lab.run(held.clone()).status == 0);
    lab.resume("ready");

    let incident = lab.wait_for_incident_of(pid);
    incident.failing_thread().assert_innermost(&["store", "crash"]);
    assert!(incident.origin.ns_pid == 1 && incident.verdict.tags.contains(&Tag::Container));
}

/// A job that loads CUDA has a history, with no Python in it.
#[test]
fn follows_a_cuda_job() {
    let lab = Lab::new();
    let job = lab.scenario("vendor_user.c", "calls_and_crashes").arg(lab.library("vendor.c", &[]));
    let _job = lab.start(job);
    let pid = lab.paused_at("loaded");
    let _segtrace = lab.watch_host(&[]);
    lab.resume("loaded");
    assert_eq!(lab.wait_for_incident_of(pid).cuda_calls().len(), 2);
}

/// The root of a worker's job is the Python process above it, not the shell above that.
#[test]
fn finds_the_root_of_a_job() {
    let lab = Lab::new();
    let _shell = lab.start(busy(&lab, "loses_a_worker").under(Program::shell("\"$@\" || true")));
    let trainer = lab.paused_at("ready");
    let mut segtrace = lab.watch_host(&[]);
    lab.resume("ready");
    let is_whole = |incident: Incident| incident.fallout_pids() == [trainer];
    let worker = lab.pid("worker");
    segtrace_tests::wait_until("the fallout", || lab.incident_of(worker).is_some_and(is_whole));
    segtrace.stop();
    assert_eq!(lab.wait_for_incident_of(worker).root_pid, trainer);
}

/// Two jobs that fail at the same moment are two incidents.
#[test]
fn tells_jobs_apart() {
    let lab = Lab::new();
    let jobs = [(); 2].map(|()| lab.start(busy(&lab, "waits")));
    wait_until_all_pause(&lab, 2);
    let _segtrace = lab.watch_host(&[]);
    jobs.iter().for_each(|job| job.signal(Signal::SIGABRT));
    for job in &jobs {
        let incident = lab.wait_for_incident_of(job.pid());
        assert_eq!((incident.root_pid, incident.processes().count()), (job.pid(), 1));
    }
}

fn wait_until_all_pause(lab: &Lab, jobs: usize) {
    let told = || std::fs::read_to_string(lab.path("told")).unwrap_or_default();
    segtrace_tests::wait_until("the jobs to pause", || told().matches("ready=").count() == jobs);
}

/// Starts `jobs` and then segtrace, kills the jobs, and says which of them were reported.
fn reported_when_killed<const N: usize>(
    lab: &Lab,
    options: &[&str],
    jobs: [Program; N],
) -> [bool; N] {
    lab.run(Program::shell("umask 0; touch told")).success();
    let mut jobs: [Running; N] = jobs.map(|job| lab.start(job));
    wait_until_all_pause(lab, N);
    let mut segtrace = lab.watch_host(options);
    for job in &mut jobs {
        // Not from here: a parent's kill may be no incident.
        lab.run(Program::shell(&format!("kill -KILL {}", job.pid()))).success();
        job.wait();
    }
    segtrace.stop();
    jobs.map(|job| lab.incident_of(job.pid()).is_some_and(|it| it.verdict.cause == Cause::Killed))
}

fn plain(lab: &Lab) -> Program {
    lab.scenario("faults.c", "segfault_later")
}

/// By default a kill is reported for a Python job, and not for just any program.
#[test]
fn reports_kills_of_followed_jobs_only() {
    let lab = Lab::new();
    assert_eq!(reported_when_killed(&lab, &[], [busy(&lab, "waits"), plain(&lab)]), [true, false]);
}

/// `--all` follows any program.
#[test]
fn follows_all() {
    let lab = Lab::new();
    assert_eq!(reported_when_killed(&lab, &["--all"], [plain(&lab)]), [true]);
}

/// `--user` follows that user's programs, and not another's Python.
#[test]
fn follows_a_user() {
    let lab = Lab::new();
    let jobs = [plain(&lab).as_nobody(), busy(&lab, "waits")];
    assert_eq!(reported_when_killed(&lab, &["--user", &NOBODY.to_string()], jobs), [true, false]);
}

/// `--cgroup` follows the programs in it, and not a Python outside.
#[test]
fn follows_a_cgroup() {
    let (lab, cgroup) = (Lab::new(), Cgroup::with_memory(256 * MIB));
    let jobs = [cgroup.confine(plain(&lab)), busy(&lab, "waits")];
    let options = ["--cgroup", cgroup.folder().to_str().unwrap()];
    assert_eq!(reported_when_killed(&lab, &options, jobs), [true, false]);
}

/// A bad option is refused in words that name it, before anything is watched.
#[test]
fn refuses_bad_options() {
    let lab = Lab::new();
    for (option, value, status, complaint) in [
        ("--user", "no-such-user", 1, "no user"),
        ("--cgroup", "/no/such/cgroup", 1, "no cgroup"),
        ("--max-size", "much", 2, "such as 500MB"),
        ("--max-size", "0", 2, "more than 0"),
        ("--max-age", "0s", 2, "--max-age"),
        ("--max-repeats", "0", 2, "--max-repeats"),
    ] {
        let run = lab.run(lab.segtrace(["watch", option, value]));
        assert_eq!(run.status, status, "{option} {value}");
        assert_mentions(&run.stderr, &[complaint]);
    }
}
