//! Exceptions under real frameworks: who raised first, and on which sample.

use segtrace_tests::report::{Cause, Role};
use segtrace_tests::{Frames, Incident, Lab, Program, assert_mentions, fixture};

use super::frameworks::python;
use super::unwrapped;

fn job(scenario: &str) -> Program {
    python().arg(fixture("raising_jobs.py")).arg(scenario)
}

fn torchrun(scenario: &str) -> Program {
    let launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"];
    python().args(launch).arg(fixture("raising_jobs.py")).arg(scenario)
}

fn run(lab: &Lab, job: Program) -> i32 {
    lab.start_watching(lab.watching(job.env("HF_HOME", lab.path("hub")))).wait_long().status
}

/// The victim is the origin of the one incident, with its own traceback and its sample.
fn record_key_error(job: Program, index: &str) -> (Lab, Incident) {
    let lab = Lab::new();
    run(&lab, job);
    let incident = lab.incident();
    let found = (incident.origin.pid, incident.verdict.cause);
    assert_eq!(found, (lab.pid("victim"), Cause::PythonException), "{}", incident.text());
    assert_eq!(incident.origin.exception.as_ref().unwrap().told(), "KeyError: 'label'");
    incident.failing_thread().assert_innermost(&["load_label"]);
    assert_mentions(&incident.text(), &[&format!("index={index}"), &format!("'{index}.jpg'")]);
    (lab, incident)
}

/// torchrun names rank 0, which exits first.
#[test]
#[ignore = "needs the libraries"]
fn the_rank_that_raised_first_however_slowly_it_exits() {
    let (_lab, incident) = record_key_error(torchrun("slow_rank"), "3");
    assert_eq!(incident.origin.rank, Some(1));
    let peer = incident.fallout.iter().find(|it| it.rank == Some(0)).unwrap();
    assert!(peer.exception.as_ref().unwrap().is_of_lost_peer());
    assert_mentions(&unwrapped(&incident.text()), &["raised only for want of a peer"]);
}

#[test]
#[ignore = "needs the libraries"]
fn under_record_and_spawn() {
    for job in [torchrun("recorded_rank"), job("spawn")] {
        assert_eq!(record_key_error(job, "3").1.origin.rank, Some(1));
    }
}

#[test]
#[ignore = "needs the libraries"]
fn a_loader_workers_own_frames() {
    let (_lab, incident) = record_key_error(job("loader"), "41");
    assert_eq!(incident.origin.role, Some(Role::LoaderWorker));
    assert_mentions(&unwrapped(&incident.text()), &["only raised it again, in loader"]);
}

#[test]
#[ignore = "needs the libraries"]
fn a_batch_that_cannot_be_collated_has_its_indices() {
    let lab = Lab::new();
    run(&lab, job("uneven_batch"));
    assert_mentions(&lab.incident().text(), &["index=[40, 41, 42, 43]", "Tensor[1, 8, 8]"]);
}

/// Rank 0 kills the others and itself.
#[test]
#[ignore = "needs the libraries"]
fn under_lightning() {
    let (_lab, incident) = record_key_error(job("lightning"), "3");
    assert_eq!(incident.origin.rank, Some(1));
    assert!(!incident.text().contains("watchdog"));
}

#[test]
#[ignore = "needs the libraries"]
fn under_a_transformers_trainer() {
    let (_lab, incident) = record_key_error(torchrun("trainer"), "41");
    incident.failing_thread().assert_calls(&["__getitem__", "train", "trainer"]);
}

#[test]
#[ignore = "needs the libraries"]
fn a_rank_that_exits_silently() {
    let lab = Lab::new();
    run(&lab, torchrun("exiting_rank"));
    let incident = lab.incident();
    assert_eq!(
        (incident.origin.pid, incident.verdict.cause),
        (lab.pid("victim"), Cause::AbruptExit)
    );
    incident.failing_thread().assert_calls(&["give_up", "train", "exiting_rank"]);
}

/// torch says only "iostream error".
#[test]
#[ignore = "needs the libraries"]
fn a_shortage_behind_it_wins() {
    let lab = Lab::new();
    let mount = "truncate -s 2M disk.img; mkfs.ext4 -qF disk.img; mkdir small; mount -o loop disk.img small";
    run(&lab, job("saves_to_full_disk").with_mounts(mount));
    let incident = lab.incident();
    assert_eq!(incident.verdict.cause, Cause::DiskFull);
    assert_mentions(&unwrapped(&incident.text()), &["small/model.pt", "it raised RuntimeError"]);
    incident.failing_thread().assert_calls(&["save", "saves_to_full_disk"]);
}

#[test]
#[ignore = "needs the libraries"]
fn torchs_own_words_name_a_cuda_cause() {
    let lab = Lab::new();
    run(&lab, job("out_of_gpu_memory").env("RANK", "0").env("WORLD_SIZE", "2"));
    let incident = lab.incident();
    assert_eq!(incident.verdict.cause, Cause::CudaOutOfMemory);
    assert_mentions(&unwrapped(&incident.text()), &["It raised OutOfMemoryError", "2.00 GiB"]);
}

#[test]
#[ignore = "needs the libraries"]
fn frameworks_raise_no_false_alarm() {
    let pytest =
        python().args(["-m", "pytest", "-p", "no:cacheprovider"]).arg(fixture("failing_tests.py"));
    for (job, status) in [(job("joblib_goes_on"), 0), (job("lightning_at_ctrl_c"), 1), (pytest, 1)]
    {
        let (lab, described) = (Lab::new(), format!("{job:?}"));
        assert_eq!((run(&lab, job), lab.incidents().len()), (status, 0), "{described}");
    }
}
