//! Jobs that run out of something.

use segtrace_tests::report::{Cause, Confidence, PointsTo, Resource};
use segtrace_tests::{Cgroup, Lab, Mounts, Program, Signal, only, send};

const SMALL_DISK: &str = "truncate -s 8M disk.img; mkfs.ext4 -qF -N 64 disk.img; mkdir disk; mount -o loop disk.img disk";

fn job(lab: &Lab, scenario: &str) -> Program {
    lab.library("gives_up.c", &[]);
    let job = lab.python("shortages.py").arg(scenario);
    let needs_disk = ["disk", "inodes", "coping"].iter().any(|word| scenario.contains(word));
    if needs_disk { job.with_mounts(SMALL_DISK) } else { job }
}

verdicts! { job;
    /// The file and its file system's figures are named.
    fills_the_disk => DiskFull, Certain, ["disk/model.pt", "MiB in use", "ENOSPC"];
    /// `torch.save` says no more than that.
    hides_a_full_disk => DiskFull, Likely, ["disk/model.pt", "iostream error"];
    /// `df` shows room then.
    uses_up_the_inodes => DiskFull, Certain, ["no inode left"];
    /// No call fails for a write through a mapping.
    maps_more_than_the_disk_has => DiskFull, Certain, ["SIGBUS", "disk/data.bin", "MiB in use"];
    /// The worker is the origin, since its parent gave up.
    loses_a_worker_to_the_disk => DiskFull, Certain, ["Fallout: 1 other", "disk/model.pt"];

    /// One of the files is named.
    leaks_files => ResourceLimit, Certain, ["`ulimit -n`", "64 of 64", "/etc/passwd"];
    /// The descriptors are told by kind.
    leaks_sockets => ResourceLimit, Certain, ["`ulimit -n`", "They were 61 sockets"];
    /// Threads count as processes.
    starts_too_many_threads => ResourceLimit, Certain, ["`ulimit -u`", "8 of 8", "had 8 threads"];
    /// The limit is named, though little of it was used.
    reserves_too_much => ResourceLimit, Certain, ["`ulimit -v`", "mmap of 2 GiB failed with ENOMEM"];
    /// The null pointer came from the refusal.
    ignores_a_null_pointer => ResourceLimit, Likely, ["`ulimit -v`", "through a null pointer"];
    /// With no limit, the size itself is suspected.
    asks_for_an_absurd_size => ResourceLimit, Likely, ["refused it 1 PiB", "shape"];
    /// The same error means another limit here.
    maps_too_many => ResourceLimit, Likely, ["vm.max_map_count"];
    /// The limit is given as it was set.
    passes_its_soft_cpu_time => ResourceLimit, Certain, ["SIGXCPU", "`ulimit -t`", "of 1 s"];
    /// The hard limit brings SIGKILL.
    passes_its_hard_cpu_time => ResourceLimit, Certain, ["SIGKILL", "`ulimit -t`"];
    /// Python ignores the signal, and gets an error.
    writes_too_large_a_file => ResourceLimit, Certain, ["`ulimit -f`", "model.pt failed with EFBIG"];
    /// Other programs do not.
    dies_of_too_large_a_file => ResourceLimit, Certain, ["SIGXFSZ", "`ulimit -f`", "1 MiB of 1 MiB"];
}

/// A container's limit is told apart from the user's.
#[test]
fn reaches_its_cgroups_pids() {
    let (lab, cgroup) = (Lab::new(), Cgroup::with_pids(6));
    let incident = lab.record(cgroup.confine(job(&lab, "starts_threads")));
    let words = ["pids.max", "6 of 6", "--pids-limit"];
    super::assert_verdict(&incident, Cause::ResourceLimit, Confidence::Certain, &words);
}

/// That is the host's to mend, and not the job's.
#[test]
fn reads_from_a_broken_mount() {
    let lab = Lab::new();
    for name in ["shard.tar", "broken"] {
        std::fs::write(lab.path(name), "data").unwrap();
    }
    let mounts = Mounts::bad(&lab, "shard.tar");
    let incident = lab.record(mounts.enter(job(&lab, "reads_from_a_broken_mount")));
    let words = ["Storage error", "remote/shard.tar", "EIO"];
    super::assert_verdict(&incident, Cause::Unknown, Confidence::Certain, &words);
    assert_eq!(incident.verdict.points_to, Some(PointsTo::Host));
}

/// A script gets the call and the limit from their keys.
#[test]
fn the_evidence_is_in_the_json() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, "leaks_files"));
    let (call, limit) = (only(&incident.origin.failed_calls), only(&incident.origin.limits));
    assert_eq!(
        (&*call.errno, call.path.as_deref(), call.count.get()),
        ("EMFILE", Some("/etc/passwd"), 1)
    );
    assert_eq!((limit.resource, limit.limit.get()), (Resource::Descriptors, 64));
    assert_eq!(incident.verdict.points_to, Some(PointsTo::Resources));
}

/// The checkpoint is named, and not the logs beside it.
#[test]
fn names_a_torn_checkpoint() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, "crashes_while_saving"));
    let torn = only(incident.verdict.evidence.iter().filter(|it| it.contains("incomplete")));
    assert!(
        torn.ends_with("/model.pt (3 MiB so far).") && torn.matches("so far").count() == 1,
        "{torn}"
    );
    assert_eq!(incident.origin.writing.len(), 3);
}

/// A shortage that the job got over, or a call that fails in every import, explains no exit.
#[test]
fn what_was_coped_with_is_no_incident() {
    for (scenario, status) in [
        ("copes_with_a_full_disk", 0),
        ("makes_a_mistake_after_coping", 1),
        ("fails_long_after_coping", 1),
        ("fails_after_reading_the_kernels_file", 1),
        ("fails_to_import", 1),
    ] {
        let lab = Lab::new();
        lab.assert_healthy(job(&lab, scenario), status);
    }
    let lab = Lab::new();
    lab.assert_healthy(job(&lab, "loses_a_worker_to_the_disk").arg("and_goes_on"), 0);
}

/// Nor does one explain an exit that was asked for.
#[test]
fn an_exit_on_request_is_no_incident() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(lab.watching(job(&lab, "is_stopped_after_a_full_disk")));
    send(Signal::SIGTERM, lab.paused_at("ready"));
    assert_eq!((segtrace.wait().status, lab.incidents().len()), (1, 0));
}
