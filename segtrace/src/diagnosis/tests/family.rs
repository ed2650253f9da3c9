//! Roles, and what the job's other processes add to a verdict.

use super::*;
use crate::report::Process;
use crate::report::build::MS;

pub(crate) fn member(pid: u32, parent: u32, program: &str, variables: &[(&str, &str)]) -> Process {
    Process {
        cmdline: vec![program.into()],
        environment: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..process(pid, parent, program)
    }
}

fn rank(pid: u32, rank: &str) -> Process {
    member(pid, 2, "python", &[("RANK", rank), ("SLURM_PROCID", "0")])
}

/// Under srun everything inherits a rank of 0, which makes no shell, launcher or helper a rank.
#[test]
fn roles_under_srun_and_torchrun() {
    let slurm = [("SLURM_PROCID", "0"), ("SLURM_JOB_ID", "8"), ("SLURM_STEP_ID", "1")];
    let mut report = build::report(rank(10, "3"));
    report.others = vec![
        member(1, 0, "bash", &slurm),
        member(2, 1, "torchrun", &slurm),
        member(3, 2, "nvidia-smi", &slurm),
        Process { parent_pid: 10, name: "pt_data_worker".into(), ..rank(11, "3") },
        Process { parent_pid: 10, ..rank(12, "3") },
    ];
    let report = diagnosed(report);
    let titles: Vec<_> = report.processes().map(|it| it.title().unwrap_or_default()).collect();
    assert_eq!(
        titles,
        ["rank 3", "", "launcher", "", "loader worker of rank 3", "child of rank 3"]
    );
    assert_eq!(report.others[1].slurm_job.as_deref(), Some("8.1"));
}

/// A rank that had just exited is pointed out. A helper that failed, or a rank that ended later, is not.
#[test]
fn peer_that_exited_before() {
    let with = |peer: Process| {
        let mut report = build::report(rank(10, "0"));
        report.others = vec![member(2, 1, "torchrun", &[]), peer];
        diagnosed(report)
    };
    let before = with(rank(11, "1").exited(-200 * MS, 1));
    assert!(says(&before, "rank 1 (pid 11) had exited with status 1 200 ms before"));
    assert!(!says(&with(rank(11, "1").exited(200 * MS, 1)), "peer"));
    assert!(!says(&with(member(11, 10, "grep", &[]).exited(-200 * MS, 1)), "peer"));
}

/// A connection that was refused before the failure is not called its consequence.
#[test]
fn only_later_refusals_came_afterwards() {
    for (time, is_fallout) in [(-MS, false), (MS, true)] {
        let mut report = segfault(0, []);
        report.add_events(7, [(time, build::connect(TRAINER, Some("ECONNREFUSED")))]);
        assert_eq!(says(&diagnosed(report), "came afterwards"), is_fallout);
    }
}
