//! Hosts that store their incidents in one folder.

use std::fs;
use std::os::unix::fs::MetadataExt;

use segtrace_tests::{Lab, NOBODY, Program, wait_until};

/// Runs segtrace as on a host of its own: with another boot id, and its own mount of the folder.
///
/// Like root-squashed NFS, the mount shares no locks or caches with another, has no `O_TMPFILE` and
/// refuses `chown`, and root has no rights over others' files.
fn on_a_host(segtrace: Program) -> Program {
    let mount = "cat /proc/sys/kernel/random/uuid > boot-$$
        mount --bind boot-$$ /proc/sys/kernel/random/boot_id
        mkdir -p mount-$$; bindfs -f --chown-deny incidents mount-$$ &
        until mountpoint -q mount-$$; do kill -0 $!; sleep 0.05; done
        mount --bind mount-$$ incidents";
    segtrace.with_capabilities("-dac_override,-dac_read_search,-fowner").with_mounts(mount)
}

/// A host whose clock is a year ahead removes what is old, though its owner wrote it, and leaves
/// both what is young and what another host is writing.
#[test]
fn a_host_prunes_only_what_is_old() {
    let lab = Lab::new();
    let run = |script: &str| lab.run(Program::shell(script)).success();
    run("mkdir -m 1777 incidents");
    let job = lab.scenario("faults.c", "segfault").as_nobody();
    let [old, young] = [(); 2].map(|()| {
        lab.run(on_a_host(lab.watching(job.clone())));
        lab.incidents().pop().unwrap().folder
    });
    assert_eq!(old.metadata().unwrap().uid(), NOBODY);
    run(&format!(
        "touch -d '31 days ago' {}/report.json; cd incidents
        mkdir -m 700 .segtrace-a .segtrace-b; touch .segtrace-a/x .segtrace-b/x
        chown {NOBODY}:{NOBODY} .segtrace-?; touch -d '11 minutes ago' .segtrace-b",
        old.display()
    ));

    let watch = lab.segtrace(["watch"]).env("LD_PRELOAD", lab.library("wrong_clock.c", &[]));
    let mut segtrace = lab.start_watching(on_a_host(watch));
    wait_until("the old incident to go", || !old.exists());
    assert!(!segtrace.stop().contains("within its limits"));
    assert_eq!(fs::read_dir(young).unwrap().count(), 4);
    let exists = |name| lab.output().join(name).exists();
    assert_eq!([".segtrace-a/x", ".segtrace-b"].map(exists), [true, false]);
}
