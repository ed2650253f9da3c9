use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};

use nix::unistd::{getegid, geteuid};
use tempfile::tempdir;

use crate::store::*;

pub(crate) fn me() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    entries.map(|name| name.into_string().unwrap()).collect()
}

/// Anyone may list the folders, only the owner may read the files, and nothing temporary stays.
#[test]
fn stores_an_incident_for_its_owner() {
    let base = tempdir().unwrap();
    let store = Store::create(base.path().join("new/output")).unwrap();
    let owner = if geteuid().is_root() { (1234, 5678) } else { me() };
    let folder = store.save("id", owner, [("report.json", "one")]).unwrap();

    let facts = |path: &Path| fs::metadata(path).map(|m| (m.mode() & 0o777, m.uid())).unwrap();
    assert_eq!([store.path.as_path(), &folder].map(facts), [(0o755, me().0); 2]);
    assert_eq!(facts(&folder.join("report.json")), (0o600, owner.0));
    assert_eq!(names(store.path.as_path()), ["id"]);
}

/// An amendment replaces a file rather than writing into it, or through a link in its place.
#[test]
fn amends_by_replacing() {
    let base = tempdir().unwrap();
    let store = Store::create(base.path().join("output")).unwrap();
    let folder = store.save("id", me(), [("a", "one")]).unwrap();
    let reader = File::open(folder.join("a")).unwrap();
    symlink(base.path().join("victim"), folder.join("b")).unwrap();

    store.save("id", me(), [("a", "two"), ("b", "two")]).unwrap();
    assert_eq!(io::read_to_string(reader).unwrap(), "one");
    assert_eq!(["a", "b"].map(|name| fs::read_to_string(folder.join(name)).unwrap()), ["two"; 2]);
    assert_eq!([base.path(), store.path.as_path()].map(names), [["output"], ["id"]]);
}

/// A link in the place of an incident's folder is refused.
#[test]
fn does_not_follow_a_link_to_another_folder() {
    let (output, victim) = (tempdir().unwrap(), tempdir().unwrap());
    let store = Store::create(output.path()).unwrap();
    symlink(victim.path(), output.path().join("id")).unwrap();
    let error = store.save("id", me(), [("a", "one")]).unwrap_err().to_string();
    assert!(error.contains("in the place of id"), "{error}");
    assert!(names(victim.path()).is_empty());
}

/// A save that fails halfway leaves nothing, and no name can lead out of the folder.
#[test]
fn a_failed_save_leaves_nothing() {
    let output = tempdir().unwrap();
    let store = Store::create(output.path()).unwrap();
    assert!(store.save("id", me(), [("a", "one"), ("a", "again")]).is_err());
    assert!(store.save("../id", me(), [("a", "one")]).is_err());
    assert!(names(output.path()).is_empty());
}

/// One's own links lead to the output folder; a loop of them and a file get a clear error.
#[test]
fn opens_the_output_folder() {
    let base = tempdir().unwrap();
    let path = |name| base.path().join(name);
    symlink("real", path("link")).unwrap();
    symlink("loop", path("loop")).unwrap();
    fs::write(path("file"), "").unwrap();

    Store::create(path("link/output")).unwrap();
    assert!(path("real/output").is_dir());
    for (name, cause) in [("loop", "Too many levels"), ("file", "Not a directory")] {
        let error = Store::create(path(name)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.ends_with("with --output"), "{error}");
    }
}

/// Another user's link is refused wherever it stands in the path.
#[test]
fn refuses_a_strangers_link() {
    let (base, victim) = (tempdir().unwrap(), tempdir().unwrap());
    symlink(victim.path(), base.path().join("link")).unwrap();
    for path in ["link", "link/output"] {
        let error = folder::open_or_make(&base.path().join(path), |_| false).unwrap_err();
        assert!(error.to_string().contains("is a link that user"), "{error}");
    }
    assert!(names(victim.path()).is_empty());
}

/// Removing the output folder during a watch does not lose later incidents.
#[test]
fn makes_the_output_folder_again() {
    let output = tempdir().unwrap();
    let store = Store::create(output.path()).unwrap();
    fs::remove_dir(output.path()).unwrap();
    assert_eq!(names(&store.save("id", me(), [("a", "one")]).unwrap()), ["a"]);
}

/// What a killed segtrace left is cleared, while what a running one is writing stays.
#[test]
fn clears_only_abandoned_work() {
    let output = tempdir().unwrap();
    let folder = File::open(output.path()).unwrap();
    let running = Staging::new(&folder).unwrap();
    let name = names(output.path()).remove(0);
    let [killed, remote, old] = [&format!("{name}0"), ".segtrace-other-0", ".segtrace-other-1"]
        .map(|name| output.path().join(name));
    for folder in [&killed, &remote, &old] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("report.json"), "{").unwrap();
    }
    File::open(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    Store::create(output.path()).unwrap();
    assert_eq!([killed, remote, old].map(|folder| folder.exists()), [false, true, false]);
    running.publish("id").unwrap();
}

/// A writer whose work another host has taken for abandoned begins again, and stores all of it.
#[test]
fn survives_being_cleared_away() {
    let output = tempdir().unwrap();
    let (store, folder) = (Store::create(&output).unwrap(), File::open(&output).unwrap());
    let is_first = std::cell::Cell::new(true);
    let finish = |staging: Staging| {
        if is_first.replace(false) {
            staging::withdraw(&folder, &names(output.path())[0]).unwrap();
        }
        staging.publish("id")
    };
    store.write("id", me(), &[("a", b"one"), ("b", b"two")], finish).unwrap();
    assert_eq!(
        (names(output.path()), names(&output.path().join("id")).len()),
        (vec!["id".into()], 2)
    );
}

/// Amendments that race with another host's pruning never leave a folder with only some files.
#[test]
fn an_amendment_that_meets_pruning_is_whole() {
    let output = tempdir().unwrap();
    let (store, folder) = (Store::create(&output).unwrap(), File::open(&output).unwrap());
    let files: Vec<_> = (0..20).map(|number| (number.to_string(), "")).collect();
    let incident = store.save("id", me(), files.clone()).unwrap();
    for _ in 0..10 {
        let first = || fs::metadata(incident.join("0")).unwrap().ino();
        let before = first();
        std::thread::scope(|scope| {
            let amending = scope.spawn(|| store.save("id", me(), files.clone()).unwrap());
            while first() == before && !amending.is_finished() {}
            staging::withdraw(&folder, "id").unwrap();
        });
        let left = fs::read_dir(&incident).map_or(0, Iterator::count);
        assert!(left == 0 || left == files.len(), "{left} files");
        store.save("id", me(), files.clone()).unwrap();
    }
}

/// Hosts of one name whose jobs have the same pids and fail in the same second.
#[test]
fn ids_of_like_hosts_differ() {
    let ids = (0..1000).map(|_| new_id(Timestamp::UNIX_EPOCH, "localhost", "python", 7));
    // One pair is alike in one run of 8,600, and two in none that anybody will see.
    assert!(std::collections::HashSet::<_>::from_iter(ids).len() >= 999);
}

/// An id is a plain file name whatever the host and the job call themselves.
#[test]
fn ids_are_safe_names() {
    let time = "2027-01-14T03:15:02.4Z".parse().unwrap();
    for (host, name, expected) in [
        ("node17.cluster.example", "python3.11", "node17-python3.11"),
        ("", "../../x y\n\x1b", "host-x_y"),
        ("gpu-1", "训练", "gpu-1-process"),
    ] {
        let id = new_id(time, host, name, 4242);
        assert_eq!(id[..id.len() - 8], format!("20270114T031502Z-{expected}-4242-"));
    }
    assert!(new_id(time, &"h".repeat(300), &"p".repeat(300), u32::MAX).len() < 128);
}
