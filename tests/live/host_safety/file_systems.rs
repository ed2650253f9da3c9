//! A probe on a file whose server hangs would stop every fork. No server hangs here.

use segtrace_tests::{Frames, Incident, Lab, Mounts, Program, Timeline, assert_mentions};

const OVERLAY: &str = "mount -t overlay -o lowerdir=$1:empty overlay merged";

/// The library lies on FUSE in `remote`, and in memory in `local`.
fn lab_with_mounts() -> (Lab, Mounts) {
    let lab = Lab::new();
    lab.library("vendor.c", &[]);
    let mounts = Mounts::bad(&lab, "libvendor.so");
    let script = "mkdir local merged empty; mount -t tmpfs local local; cp libvendor.so local";
    lab.run(mounts.enter(Program::shell(script))).success();
    (lab, mounts)
}

/// Records a job that calls the library in `folder` twice, and crashes.
fn record(lab: &Lab, mounts: &Mounts, folder: &str, variables: &[(&str, &str)]) -> Incident {
    let job = lab.scenario("vendor_user.c", "calls_and_crashes");
    let _job = lab.start(mounts.enter(job.arg(format!("{folder}/libvendor.so"))));
    let segtrace = lab.segtrace(["--pid", &lab.paused_at("loaded").to_string()]);
    let segtrace = variables.iter().fold(segtrace, |it, (name, value)| it.env(name, value));
    let mut segtrace = lab.start_watching(segtrace);
    lab.resume("loaded");
    segtrace.wait();
    let incident = lab.incident();
    incident.failing_thread().assert_innermost(&["store", "crash"]);
    incident
}

#[track_caller]
fn assert_not_probed(incident: &Incident, why: &str) {
    assert_eq!(incident.cuda_calls().len(), 0);
    assert_mentions(&incident.notes.concat(), &["libvendor.so", why, "not recorded"]);
}

/// A library on FUSE gets no probe, and both the report and `doctor` say why.
#[test]
fn a_served_file_is_not_probed() {
    let (lab, mounts) = lab_with_mounts();
    assert_not_probed(&record(&lab, &mounts, "remote", &[]), "it is on fuse");
    let said = lab.run(mounts.enter(lab.segtrace(["doctor"]))).success();
    let line = said.lines().find(|line| line.contains("CUDA probes")).unwrap();
    let (on, off) = line.split_once("; off").unwrap();
    assert_mentions(on, &["warning", "tmpfs ("]);
    assert_mentions(off, &["fuse (", "SEGTRACE_PROBE_FILE_SYSTEMS"]);
}

/// A file of an overlay counts by the layer that holds it.
#[test]
fn an_overlay_counts_by_what_lies_beneath() {
    for (layer, calls) in [("remote", 0), ("local", 2)] {
        let (lab, mounts) = lab_with_mounts();
        lab.run(mounts.enter(Program::shell(OVERLAY).arg(layer))).success();
        assert_eq!(record(&lab, &mounts, "merged", &[]).cuda_calls().len(), calls, "{layer}");
    }
}

/// An administrator can accept the risk for a type of file system.
#[test]
fn a_file_system_can_be_allowed() {
    let (lab, mounts) = lab_with_mounts();
    let incident = record(&lab, &mounts, "remote", &[("SEGTRACE_PROBE_FILE_SYSTEMS", "nfs,fuse")]);
    assert_eq!(incident.cuda_calls().len(), 2);
}

/// Or have no probes at all.
#[test]
fn all_probes_can_be_left_out() {
    let (lab, mounts) = lab_with_mounts();
    let incident = record(&lab, &mounts, "local", &[("SEGTRACE_WITHOUT_HOOKS", "uprobes")]);
    assert_not_probed(&incident, "SEGTRACE_WITHOUT_HOOKS");
}
