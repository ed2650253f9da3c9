//! Real frameworks: who is who, and what is only their teardown.

use segtrace_tests::report::Role;
use segtrace_tests::{Frames, Incident, Lab, Program, assert_mentions, fixture, tools};

pub fn python() -> Program {
    Program::new(tools::libraries_python())
        .env("OMP_NUM_THREADS", "1")
        .env("GLOO_SOCKET_IFNAME", "lo")
}

fn job(scenario: &str) -> Program {
    python().arg(fixture("frameworks.py")).arg(scenario)
}

fn record(job: Program) -> (Lab, Incident) {
    let lab = Lab::new();
    lab.start_watching(lab.watching(job.env("HF_HOME", lab.path("hub")))).wait_long();
    let incident = lab.incident();
    incident.assert_origin(lab.pid("victim"), "SIGSEGV");
    (lab, incident)
}

fn ranks(incident: &Incident) -> Vec<u32> {
    let ranks = incident.processes().filter(|process| process.role == Some(Role::Rank));
    let mut ranks: Vec<_> = ranks.filter_map(|process| process.rank).collect();
    ranks.sort_unstable();
    ranks
}

/// Rank 0 is the launcher too, and kills the rest and itself.
#[test]
#[ignore = "needs the libraries"]
fn lightning() {
    let (_lab, incident) = record(job("lightning"));
    assert_eq!((incident.origin.rank, ranks(&incident)), (Some(2), vec![0, 1, 2]));
    assert!(incident.fallout_pids().contains(&incident.root_pid));
    let job = incident.job.as_ref().unwrap();
    assert_eq!((job.world_size, &job.ranks[..]), (Some(3), &[0, 1, 2][..]));
}

/// With several devices it starts its ranks as torchrun does.
#[test]
#[ignore = "needs the libraries"]
fn accelerate() {
    let launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
        "--main_process_port=0",
    ];
    let (_lab, incident) =
        record(python().args(launch).arg(fixture("frameworks.py")).arg("accelerate_rank"));
    assert_eq!((incident.origin.rank, ranks(&incident)), (Some(1), vec![0, 1]));
    assert_eq!(incident.process(incident.root_pid).unwrap().role, Some(Role::Launcher));
}

/// The worker's siblings have no stacks, and are known by it.
#[test]
#[ignore = "needs the libraries"]
fn pools() {
    for scenario in ["pool", "loky", "datasets_map"] {
        let (_lab, incident) = record(job(scenario));
        let workers = incident.processes().filter(|it| it.role == Some(Role::PoolWorker));
        assert!(workers.count() >= 2, "{scenario}: {}", incident.text());
        assert_eq!(incident.origin.role, Some(Role::PoolWorker), "{scenario}");
    }
}

/// A cell's code is in no file.
#[test]
#[ignore = "needs the libraries"]
fn a_notebooks_frames_have_their_cells() {
    let (_lab, incident) = record(job("notebook"));
    assert_eq!(incident.origin.role, Some(Role::NotebookKernel));
    let decode = incident.failing_thread().frame("decode");
    assert_eq!((decode.cell, decode.source.as_deref()), (Some(2), Some("ctypes.string_at(0)")));
    assert_mentions(&super::unwrapped(&incident.text()), &["In [2]:3", "In [3]:2 decode()"]);
}

/// On a whole host the kernel is a job of its own, so its server is outside it.
#[test]
#[ignore = "needs the libraries"]
fn a_kernels_restart_is_no_incident() {
    let lab = Lab::new();
    let mut segtrace = lab.watch_host(&[]);
    lab.start(job("restarts_a_busy_kernel")).wait_long().success();
    segtrace.stop();
    let server = Some(lab.pid("server"));
    let is_its =
        |incident: &&Incident| incident.origin.sender.as_ref().is_some_and(|it| it.pid == server);
    assert_eq!(lab.incidents().iter().filter(is_its).count(), 0);
}
