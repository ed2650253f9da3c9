//! Who can read an incident, what it holds, and the rights that segtrace needs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use segtrace_tests::{
    Frames, Incident, Lab, NOBODY, Program, READY_LINE, Signal, Timeline, assert_mentions,
    wait_until,
};

/// As docs/security.md lists them.
const LEAST_CAPABILITIES: [&str; 7] =
    ["sys_admin", "sys_ptrace", "dac_read_search", "setuid", "setgid", "chown", "kill"];

fn job_of_nobody(lab: &Lab) -> Program {
    lab.scenario("faults.c", "segfault").as_nobody()
}

/// The users, of root, nobody and a third, who can read each of the incident's files.
fn readers(lab: &Lab, incident: &Incident) -> Vec<u32> {
    let can_read = |uid: &u32| {
        let user =
            Program::new("setpriv").args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        let files = fs::read_dir(&incident.folder).unwrap().map(|entry| entry.unwrap().path());
        let read = user.args(["--clear-groups", "head", "-qc1"]).args(files);
        !lab.run(read).stdout.is_empty()
    };
    [0, NOBODY, 4321].into_iter().filter(can_read).collect()
}

/// Root and the job's owner can read an incident, and nobody else, whatever the umask.
#[test]
fn only_root_and_the_owner_read_an_incident() {
    let lab = Lab::new();
    lab.run(lab.watching(job_of_nobody(&lab)).after("umask 0"));
    assert_eq!(readers(&lab, &lab.incident()), [0, NOBODY]);
}

/// What a set-user-id program held is not for the user who started it.
#[test]
fn a_set_user_id_program_is_not_its_callers() {
    let lab = Lab::new();
    let job = job_of_nobody(&lab).after("chmod u+s faults");
    assert_eq!(readers(&lab, &lab.record(job)), [0]);
}

/// Nor if it has gone back to that user, nor what a set-group-id program held.
#[test]
fn lent_rights_are_not_the_callers() {
    for (program, scenario, mode) in [
        ("hardships", "crashes_as_its_caller", "u+s"),
        ("hardships", "crashes_as_its_caller", "g+s"),
        ("faults", "segfault", "g+s"),
    ] {
        let lab = Lab::new();
        let job = lab.scenario(&format!("{program}.c"), scenario);
        // The caller is a shell, so that segtrace sees which group it has.
        let job = job.after("true").as_nobody();
        let job = job.after(&format!("chown 4321:4321 {program}; chmod {mode} {program}"));
        let incident = lab.record(job);
        assert_eq!((incident.origin.uid, readers(&lab, &incident)), (NOBODY, vec![0]), "{mode}");
    }
}

/// Nor is what a process held that has become root, or has been root, since its fork or exec.
#[test]
fn a_process_that_changed_its_user_is_roots() {
    for scenario in ["crashes_with_regained_rights", "crashes_with_dropped_rights"] {
        let lab = Lab::new();
        assert_eq!(readers(&lab, &lab.record(lab.scenario("hardships.c", scenario))), [0]);
    }
}

/// An incident with the stacks of two users is for root alone.
#[test]
fn one_user_does_not_get_anothers_stacks() {
    let lab = Lab::new();
    let incident = lab.record(lab.scenario("hardships.c", "crashes_after_another_user"));
    assert_eq!((incident.origin.uid, readers(&lab, &incident)), (4321, vec![0]));
}

/// Where `chown` is refused, the owner writes the incident; where that is refused too, root does.
#[test]
fn is_written_as_its_owner_where_chown_is_refused() {
    for (mode, expected) in [("1777", &[0, NOBODY][..]), ("755", &[0])] {
        let lab = Lab::new();
        let segtrace = lab.watching(job_of_nobody(&lab)).with_capabilities("-chown");
        lab.run(segtrace.after(&format!("mkdir -m {mode} incidents")));
        assert_eq!(readers(&lab, &lab.incident()), expected);
    }
}

/// Under sudo, a folder of the invoking user will do even if root may not write there.
#[test]
fn is_written_as_its_owner_where_root_is_refused() {
    let lab = Lab::new();
    let id = NOBODY.to_string();
    let segtrace = lab.watching(lab.scenario("faults.c", "segfault"));
    let segtrace = segtrace
        .with_capabilities("-chown,-dac_override")
        .env("SUDO_UID", &id)
        .env("SUDO_GID", &id);
    lab.run(segtrace.after(&format!("mkdir incidents; chown {id} incidents")));
    assert_eq!(lab.incident().folder.metadata().unwrap().uid(), NOBODY);
}

/// A link that a user has put in the output folder's place is not followed, even in mid-watch.
#[test]
fn nothing_is_written_through_a_planted_link() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(lab.watching(lab.scenario("faults.c", "segfault_later")));
    let plant =
        format!("mkdir etc; rmdir incidents; ln -s etc incidents; chown -h {NOBODY} incidents");
    lab.run(Program::shell(&plant)).success();
    lab.resume("ready");
    assert_mentions(&segtrace.wait().stderr, &["segfault_later", "not stored", "a link that user"]);
    assert_eq!(fs::read_dir(lab.path("etc")).unwrap().count(), 0);
}

/// A secret in the environment, on the stack and in the arguments is in no file and no message.
#[test]
fn secrets_are_not_stored() {
    const SECRET: &str = "correct-horse-battery";
    for attach in [false, true] {
        let lab = Lab::new();
        let job = lab.scenario("hardships.c", "has_a_name_and_a_secret").arg("trainer");
        let job = job.args(["--token", SECRET, &format!("--url=https://user:{SECRET}@host")]);
        let job = job.env("SECRET", SECRET).env("RANK", "3");
        let _job = attach.then(|| lab.start(job.clone()));
        let mut segtrace = match attach {
            true => lab.attach(lab.paused_at("ready")),
            false => lab.start_watching(lab.watching(job)),
        };
        lab.resume("ready");
        let (printed, incident) = (segtrace.wait().stderr, lab.incident());
        assert_eq!(incident.origin.cmdline[3..], ["--token", "***", "--url=https://user:***@host"]);
        assert_eq!(incident.origin.environment["RANK"], "3");
        let files = fs::read_dir(&incident.folder).unwrap().flatten();
        for bytes in files.map(|file| fs::read(file.path()).unwrap()).chain([printed.into()]) {
            assert_eq!(memchr::memmem::find(&bytes, SECRET.as_bytes()), None);
        }
    }
}

pub fn with_least_capabilities_but(lacking: &str, segtrace: Program) -> Program {
    let kept = LEAST_CAPABILITIES.iter().filter(|name| **name != lacking);
    segtrace.with_capabilities(&kept.fold("-all".into(), |all, name| format!("{all},+{name}")))
}

/// The first thing that segtrace fails to do for another user's job, whose library is deleted.
fn shortcoming(lacking: &str) -> Option<&'static str> {
    let lab = Lab::new();
    let job = lab.scenario("vendor_user.c", "calls_and_crashes").arg(lab.library("vendor.c", &[]));
    let _job = lab.start(job.as_nobody().after("touch told; chmod 666 told"));
    let segtrace = lab.segtrace(["--pid", &lab.paused_at("loaded").to_string()]);
    fs::remove_file(lab.path("libvendor.so")).unwrap();
    let mut segtrace = lab.start(with_least_capabilities_but(lacking, segtrace));
    wait_until("its start", || !segtrace.is_alive() || segtrace.stderr().contains(READY_LINE));
    lab.resume("loaded");
    if segtrace.wait().status != 3 {
        return Some("the incident");
    }
    let incident = lab.incident();
    let checks = [
        ("names", incident.failing_thread().functions().starts_with(&["store", "crash"])),
        ("calls", incident.cuda_calls().len() == 2 && incident.notes.is_empty()),
        ("the owner", readers(&lab, &incident) == [0, NOBODY]),
    ];
    checks.into_iter().find_map(|(what, holds)| (!holds).then_some(what))
}

fn passes_a_signal_on(lacking: &str) -> bool {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault_later").as_nobody();
    let segtrace = lab.watching(job).after("touch told; chmod 666 told");
    let mut segtrace = lab.start_watching(with_least_capabilities_but(lacking, segtrace));
    lab.paused_at("ready");
    segtrace.signal(Signal::SIGTERM);
    wait_until("an answer", || !segtrace.is_alive() || segtrace.stderr().contains("CAP_KILL"));
    !segtrace.is_alive() && segtrace.wait().status == 128 + 15
}

/// The documented capabilities do for another user's job: its stack, calls, incident and signals.
#[test]
fn the_least_capabilities_suffice() {
    assert_eq!((shortcoming("none"), passes_a_signal_on("none")), (None, true));
}

/// And none of them can be left out.
#[test]
fn each_of_the_least_capabilities_is_needed() {
    let [rest @ .., kill] = LEAST_CAPABILITIES;
    let expected = ["the incident", "calls", "calls", "names", "names", "the owner"];
    assert_eq!(rest.map(shortcoming), expected.map(Some));
    assert!(!passes_a_signal_on(kill));
}

/// In a PID namespace whose `/proc` is the host's, segtrace refuses and says how to mend it.
#[test]
fn a_foreign_proc_is_refused() {
    let lab = Lab::new();
    let segtrace = lab.watching(Program::new("true"));
    let refusal = lab.run(segtrace.under(Program::new("unshare").args(["--pid", "--fork"])));
    assert_eq!(refusal.status, 125);
    assert_mentions(&refusal.stderr, &["mount -t proc"]);
}
