//! Hosts that store in one folder, with jobs that only have a launcher's variables.

use std::fs;
use std::time::Instant;

use segtrace_tests::report::Report;
use segtrace_tests::{Lab, Program, assert_mentions, query_trace};
use serde_json::json;

use super::{crashes_in, export, jobs, listed, named};

/// Starts a rank on each of two hosts that seem to have kernels of their own, and crashes them in turn.
fn crash_in_turn(lab: &Lab, variables: &[(&str, &str)]) {
    let start = |(rank, host): (&str, &str)| {
        let folder = tempfile::TempDir::new_in(lab.path("")).unwrap().keep();
        let crash = lab.scenario("faults.c", "segfault");
        let wait = format!(
            "cd {}; echo ready >&2; until [ -e go ]; do sleep 0.01; done",
            folder.display()
        );
        let job =
            variables.iter().fold(crash.after(&wait), |job, (name, value)| job.env(name, value));
        let segtrace = lab.watching(job.env("RANK", rank).env("WORLD_SIZE", "2"));
        let own_kernel = format!(
            "echo boot-{host} > {host}; mount --bind {host} /proc/sys/kernel/random/boot_id"
        );
        let mut segtrace = lab.start_watching(named(host, segtrace.with_mounts(&own_kernel)));
        segtrace.wait_for_stderr("ready");
        (segtrace, folder)
    };
    let began = Instant::now();
    let ranks = [("1", "node-b"), ("0", "node-a")].map(start);
    // A start that is nearer to the failure than to the other rank's would look like a restart.
    std::thread::sleep(began.elapsed());
    for (mut segtrace, folder) in ranks {
        fs::write(folder.join("go"), "").unwrap();
        assert_eq!(segtrace.wait().status, 139);
    }
}

/// A Slurm step joins two hosts, and its id joins no later run. The clocks' errors are the kernel's.
#[test]
fn a_slurm_step_is_joined_once() {
    let lab = Lab::new();
    for _ in 0..2 {
        crash_in_turn(&lab, &[("SLURM_JOB_ID", "81234"), ("SLURM_STEP_ID", "0")]);
    }
    let (jobs, incidents) = (jobs(&lab), lab.incidents());
    assert_eq!(jobs.len(), 2);
    for (job, pair) in jobs.iter().zip(incidents.chunks(2)) {
        assert_eq!(
            (&job["slurm"], &job["hosts"]),
            (&json!("81234.0"), &json!(["node-a", "node-b"]))
        );
        assert_eq!((&job["first"]["host"], &job["first"]["rank"]), (&json!("node-b"), &json!(1)));
        let errors = pair.iter().map(|it| it.host.clock_error_ns.map(|error| error.get()));
        let uncertainty: u64 = errors.map(|error| error.unwrap_or(16_000_000_000)).sum();
        let gap = pair[1].time.duration_since(pair[0].time).as_nanos();
        let basis = if gap > uncertainty.into() { "clocks" } else { "too-close" };
        assert_eq!((&job["basis"], &job["uncertainty_ns"]), (&json!(basis), &json!(uncertainty)));
    }
    assert_mentions(&listed(&lab), &["Slurm job 81234.0: 2 incidents on 2 hosts"]);
}

/// Two hosts' jobs that each meet at a loopback address have nothing to do with each other.
#[test]
fn loopback_joins_no_hosts() {
    let lab = Lab::new();
    crash_in_turn(&lab, &[("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500")]);
    let hosts: Vec<_> = jobs(&lab).iter().map(|job| job["hosts"].clone()).collect();
    assert_eq!(hosts, [json!(["node-b"]), json!(["node-a"])]);
}

/// A folder, a link to it and a copy from before an amendment give each incident once.
#[test]
fn an_incident_reached_twice_counts_once() {
    let lab = Lab::new();
    let incident = lab.record(lab.scenario("faults.c", "segfault"));
    std::os::unix::fs::symlink(lab.output(), lab.path("link")).unwrap();
    let older = Report { revision: incident.revision - 1, ..(*incident).clone() };
    fs::write(lab.path("older.json"), serde_json::to_vec(&older).unwrap()).unwrap();

    let list = lab.run(lab.segtrace(["list", "--json", "older.json", "link", "incidents"])).json();
    assert_eq!(list["crashes"][0]["count"], 1);
    assert_eq!(list["crashes"][0]["incidents"][0]["path"], format!("link/{}", incident.id));
    let export = lab.segtrace(["export", "--format", "json", "older.json", &incident.id]);
    assert_eq!(lab.run(export).json(), incident.json);
}

/// Equal pids on two hosts get tracks, counters and samples of their own.
#[test]
fn a_trace_keeps_equal_pids_apart() {
    let lab = Lab::new();
    let incident = lab.record(lab.scenario("shm.c", "maps_each_kind").with_dev_shm("4m"));
    let copies = ["node-a", "node-b"].map(|host| {
        let mut copy = Report { id: host.into(), ..(*incident).clone() };
        copy.host.name = host.into();
        fs::write(lab.path(host), serde_json::to_vec(&copy).unwrap()).unwrap();
        json!({"id": host})
    });
    export(&lab, &json!({"incidents": copies}), "both.pftrace");

    let (trace, pid) = (lab.path("both.pftrace"), incident.origin.pid);
    let mut hosts: Vec<_> = crashes_in(&trace).iter().map(|it| it["host"].to_string()).collect();
    hosts.sort();
    assert_eq!(hosts, [r#""node-a""#, r#""node-b""#]);
    let [marks, counters, sampled] = query_trace(
        &trace,
        [
            "select track.name host from slice join track on track.id = track_id
             where category = 'incident' order by 1",
            "select host.name host, count(*) points from counter
             join track on track.id = track_id and track.name = 'shared memory mapped'
             join track process on process.id = track.parent_id
             join track host on host.id = process.parent_id group by 1 order by 1",
            // A sample may also find `mount`, which the job runs first.
            "select distinct process.name from perf_sample
             join thread using (utid) join process using (upid)
             where process.name glob '*shm*' order by 1",
        ],
    );
    let hosts = ["node-a", "node-b"];
    assert_eq!(marks, hosts.map(|host| json!({"host": host})));
    assert_eq!(counters, hosts.map(|host| json!({"host": host, "points": 4})));
    assert_eq!(sampled, hosts.map(|host| json!({"name": format!("{host}: shm (pid {pid})")})));
}

/// Hosts that crash at once, each with the same pid, all store whole incidents and leave nothing else.
#[test]
fn hosts_store_side_by_side() {
    let lab = Lab::new();
    let start = |host: &str| {
        let crash =
            lab.scenario("faults.c", "segfault").after("until [ -e go ]; do sleep 0.01; done");
        lab.start_watching(named(host, lab.watching(crash).in_container()))
    };
    let segtraces = ["node1.east", "node1.west", "node2.east"].map(start);
    lab.run(Program::new("touch").arg("go")).success();
    for mut segtrace in segtraces {
        assert_eq!(segtrace.wait().status, 139);
    }
    assert_eq!((lab.incidents().len(), fs::read_dir(lab.output()).unwrap().count()), (3, 3));
    assert_mentions(&listed(&lab), &["3 × ", "node1.east, node1.west, node2.east"]);
}
