//! `list`, `show`, `export` and `doctor`, on incidents that were really recorded.

use std::ffi::OsStr;
use std::fs;

use segtrace_tests::{Incident, Lab, NOBODY, Program, assert_mentions, query_trace, tools};
use serde_json::json;

fn record_each<const N: usize>(lab: &Lab, scenarios: [&str; N]) -> [Incident; N] {
    for scenario in scenarios {
        lab.watch(lab.scenario("faults.c", scenario));
    }
    lab.incidents().try_into().ok().expect("one incident for each crash")
}

/// `list` shows every incident, with the same crash grouped, from the output folder or a named one.
#[test]
fn list_groups_the_same_crash() {
    let lab = Lab::new();
    let incidents = record_each(&lab, ["segfault", "aborts", "segfault"]);
    for list in
        [lab.segtrace(["list"]), Program::new(tools::segtrace()).arg("list").arg(lab.output())]
    {
        assert_mentions(&lab.run(list).success(), &incidents.each_ref().map(|i| i.id.as_str()));
    }

    let groups = lab.run(lab.segtrace(["list", "--json"])).json()["crashes"].take();
    let group_of = |incident: &Incident| {
        groups
            .as_array()
            .unwrap()
            .iter()
            .position(|g| g.to_string().contains(&incident.id))
            .unwrap()
    };
    let [first, other, again] = incidents.each_ref().map(group_of);
    assert!(first == again && first != other, "{groups}");
}

/// `show` takes an id, a unique prefix, a folder or a report.json, and by default the newest.
#[test]
fn show_finds_an_incident() {
    let lab = Lab::new();
    let [older, newer] = record_each(&lab, ["segfault", "aborts"]);
    assert_eq!(lab.run(lab.segtrace(["show", "--json"])).json(), newer.json);
    let (prefix, file) = (&older.id[..older.id.len() - 2], older.folder.join("report.json"));
    let names: [&OsStr; 4] =
        [older.id.as_ref(), prefix.as_ref(), older.folder.as_ref(), file.as_ref()];
    for name in names {
        assert_eq!(lab.run(lab.segtrace(["show", "--json"]).arg(name)).json(), older.json);
    }
    assert_mentions(&lab.run(lab.segtrace(["show", &older.id])).success(), &[&older.text()]);

    for name in ["no-such-incident", &older.id[..1]] {
        let run = lab.run(lab.segtrace(["show", name]));
        assert_eq!((run.status, run.stdout.as_str()), (1, ""));
        assert_mentions(&run.stderr, &[name]);
    }
}

/// `export` makes the stored trace and the JSON from a report.json alone.
#[test]
fn export_needs_only_the_json() {
    let lab = Lab::new();
    let [incident] = record_each(&lab, ["segfault"]);
    let stored_trace = fs::read(incident.folder.join("timeline.pftrace")).unwrap();
    fs::rename(incident.folder.join("report.json"), lab.path("copied.json")).unwrap();
    fs::remove_dir_all(lab.output()).unwrap();
    fs::remove_file(lab.path("faults")).unwrap();

    let export = |format| lab.segtrace(["export", "copied.json", "--format", format]);
    assert_eq!(lab.run(export("json")).json(), incident.json);
    lab.run(export("perfetto").args(["--file", "out.pftrace"])).success();
    assert_eq!(fs::read(lab.path("out.pftrace")).unwrap(), stored_trace);
}

/// An export is as private as a report, also over an older file, and sudo's user can read a new one.
#[test]
fn an_export_is_private() {
    use std::os::unix::fs::MetadataExt;
    let lab = Lab::new();
    let report = concat!(env!("CARGO_MANIFEST_DIR"), "/stored/format-1/report.json");
    lab.run(Program::shell("echo older >old; chmod 644 old")).success();
    for (name, owner) in [("new", NOBODY), ("old", 0)] {
        let export = lab.segtrace(["export", report, "--format", "html", "--file", name]);
        lab.run(export.env("SUDO_UID", NOBODY.to_string()).after("umask 022")).success();
        let file = lab.path(name).metadata().unwrap();
        assert_eq!((file.mode() & 0o777, file.uid()), (0o600, owner), "{name}");
    }
}

/// Several incidents make one trace.
#[test]
fn export_joins_incidents() {
    let lab = Lab::new();
    let [first, second] = record_each(&lab, ["segfault", "aborts"]);
    let words = ["export", &first.id, &second.id, "--format", "perfetto", "--file", "both"];
    lab.run(lab.segtrace(words)).success();
    let signals =
        "select distinct name from slice where name in ('SIGSEGV', 'SIGABRT') order by ts";
    let [found] = query_trace(&lab.path("both"), [signals]);
    assert_eq!(found, [json!({"name": "SIGSEGV"}), json!({"name": "SIGABRT"})]);
}

/// With no `--output` and no root, a user finds the incident that `sudo segtrace` has stored.
#[test]
fn a_user_reads_what_sudo_stored() {
    let mut lab = Lab::new();
    lab.share_segtrace();
    fs::create_dir(lab.path("var-lib")).unwrap();
    let segtrace = || Program::new(lab.path("segtrace"));
    let run = |program: Program| lab.run(program.with_mounts("mount --bind var-lib /var/lib"));
    let job = lab.scenario("faults.c", "segfault");
    let user = NOBODY.to_string();
    run(job.under(segtrace().arg("--")).env("SUDO_UID", &user).env("SUDO_GID", &user));
    assert!(lab.path("var-lib/segtrace").is_dir());

    for words in [&["show"][..], &["list"], &["export", "--format", "json"]] {
        assert_mentions(&run(segtrace().args(words).as_nobody()).success(), &["store"]);
    }
}

/// Where nothing has been stored, `list` is empty and `show` is an error.
#[test]
fn nothing_stored() {
    let lab = Lab::new();
    assert_eq!(
        lab.run(lab.segtrace(["list", "--json"])).json(),
        json!({"crashes": [], "jobs": []})
    );
    let run = lab.run(lab.segtrace(["show"]));
    assert_eq!(run.status, 1);
    assert_mentions(&run.stderr, &["no incidents"]);
}

/// `doctor` passes a host that works, in text and in JSON.
#[test]
fn doctor_passes_this_host() {
    let lab = Lab::new();
    assert_mentions(&lab.run(lab.segtrace(["doctor"])).success(), &["BTF"]);
    assert_mentions(&lab.run(lab.segtrace(["doctor", "--json"])).json().to_string(), &["BTF"]);
}

/// The faster reads are used wherever the kernel has them: a refusal would only fall back silently.
#[test]
fn reads_directly_where_the_kernel_allows() {
    let lab = Lab::new();
    let btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let allowed = String::from_utf8_lossy(&btf).contains("BPF_FEAT_RDONLY_CAST_TO_VOID");
    let reads = if allowed { "memory directly" } else { "memory through helpers" };
    assert_mentions(&lab.run(lab.segtrace(["doctor"])).success(), &[reads]);
    let without = lab.segtrace(["doctor"]).env("SEGTRACE_WITHOUT_HOOKS", "direct_reads");
    assert_mentions(&lab.run(without).success(), &["memory through helpers"]);
}

/// `doctor` says how to mend a kernel without BTF.
#[test]
fn doctor_names_a_remedy() {
    let lab = Lab::new();
    let run = lab.run(lab.segtrace(["doctor"]).with_mounts("mount -t tmpfs tmpfs /sys/kernel/btf"));
    assert_eq!(run.status, 1);
    assert_mentions(&run.stdout, &["CONFIG_DEBUG_INFO_BTF"]);
}

/// Without root `doctor` checks what it can, and says that the rest needs root.
#[test]
fn doctor_needs_no_root() {
    let mut lab = Lab::new();
    lab.share_segtrace();
    assert_mentions(&lab.run(lab.segtrace(["doctor"]).as_nobody()).stdout, &["BTF", "sudo"]);
}
