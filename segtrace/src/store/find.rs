//! Finds stored incidents.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use anyhow::{Result, anyhow, bail};

use super::{REPORT_FILE, ReadError, Summary};

/// Far more than the cores of a small host: readers mostly wait for a disk or a file server.
const READERS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub path: PathBuf,
    pub summary: Summary,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// Oldest first, without copies.
    pub incidents: Vec<Stored>,
    /// How many belong to other users.
    pub denied: usize,
    pub unreadable: Vec<(PathBuf, ReadError)>,
}

/// Lists the incidents in some output folders. An incident's own folder or file stands for itself.
pub(crate) fn scan(folders: &[impl AsRef<Path>]) -> Result<Listing> {
    let mut paths = Vec::new();
    for folder in folders.iter().map(AsRef::as_ref) {
        if folder.is_file() || folder.join(REPORT_FILE).exists() {
            paths.push(folder.to_owned());
        } else {
            paths.extend(subfolders(folder)?);
        }
    }
    let mut results: Vec<_> = paths.iter().map(|_| Err(ReadError::NotAnIncident)).collect();
    let share = paths.len().div_ceil(READERS).max(64);
    thread::scope(|scope| {
        for (paths, results) in paths.chunks(share).zip(results.chunks_mut(share)) {
            scope.spawn(move || {
                for (path, result) in paths.iter().zip(results) {
                    *result = read_shared(path);
                }
            });
        }
    });

    let mut listing = Listing::default();
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for (path, result) in paths.into_iter().zip(results) {
        match result {
            Ok((summary, owner)) => {
                by_id
                    .entry(summary.id.clone())
                    .or_default()
                    .push((Stored { path, summary }, owner));
            }
            Err(ReadError::NotAnIncident) => {}
            Err(ReadError::Denied) => listing.denied += 1,
            Err(error) => listing.unreadable.push((path, error)),
        }
    }
    listing.incidents.extend(by_id.into_values().flat_map(without_copies));
    listing.incidents.sort_by_key(|it| it.summary.time);
    Ok(listing)
}

/// Takes the reports of one id, each with its file's owner. Anybody can put any id in a file of their
/// own, so another owner's report stands for one only if it tells the same.
pub(super) fn without_copies(mut reports: Vec<(Stored, u32)>) -> Vec<Stored> {
    // A copy may have been made before an amendment, or before the last repeats.
    reports.sort_by_key(|(it, _)| {
        Reverse((it.summary.revision, it.summary.repeats.map(|repeats| repeats.count)))
    });
    let mut owners = HashSet::new();
    reports.retain(|&(_, owner)| owners.insert(owner));
    reports.sort_by_key(|(it, _)| !it.path.ends_with(&it.summary.id));
    let gist = |it: &Stored| Summary { revision: 0, repeats: None, ..it.summary.clone() };
    let mut kept = Vec::new();
    for (report, _) in reports {
        if kept.iter().all(|earlier| gist(earlier) != gist(&report)) {
            kept.push(report);
        }
    }
    kept
}

/// Another segtrace may amend or remove an incident at any moment. On NFS either makes an open
/// file stale.
fn read_shared(path: &Path) -> Result<(Summary, u32), ReadError> {
    use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    let result = match Summary::read_with_owner(path) {
        Err(ReadError::Io(error)) if error.kind() == StaleNetworkFileHandle => {
            Summary::read_with_owner(path)
        }
        result => result,
    };
    match result {
        Err(ReadError::Io(error)) if matches!(error.kind(), NotFound | StaleNetworkFileHandle) => {
            Err(ReadError::NotAnIncident)
        }
        result => result,
    }
}

/// The incident that `name` means: a path, or an id or a unique prefix of one in `output`.
pub(crate) fn find(output: &Path, name: &Path) -> Result<PathBuf> {
    if name.is_file() || name.join(REPORT_FILE).exists() {
        return Ok(name.to_owned());
    }
    let prefix = name.as_os_str().as_encoded_bytes();
    if prefix.contains(&b'/') {
        return match name.try_exists() {
            Ok(false) => bail!("{} does not exist", name.display()),
            _ => Ok(name.to_owned()),
        };
    }
    let mut matches = if output.exists() { subfolders(output)? } else { Vec::new() };
    matches.retain(|path| {
        path.file_name().is_some_and(|id| id.as_encoded_bytes().starts_with(prefix))
    });
    // In order of name, an exact match comes before the longer ids.
    match matches.as_slice() {
        [] if name.exists() => Ok(name.to_owned()),
        [] => bail!(
            "{} is no file, and no incident in {} has an id that starts so; see `segtrace list`",
            name.display(),
            output.display()
        ),
        [only] => Ok(only.clone()),
        [first, ..] if first.file_name() == Some(name.as_os_str()) => Ok(first.clone()),
        [first, .., last] => bail!(
            "{} incidents start with {}, from {} to {}; give more of the id",
            matches.len(),
            name.display(),
            first.file_name().unwrap_or_default().display(),
            last.file_name().unwrap_or_default().display()
        ),
    }
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> io::Result<_> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, path) = (entry.file_name(), entry.path());
            let hidden = name.as_encoded_bytes().starts_with(b".") || name == "lost+found";
            if !hidden && (entry.file_type().is_ok_and(|kind| kind.is_dir()) || path.is_dir()) {
                paths.push(path);
            }
        }
        paths.sort();
        Ok(paths)
    };
    list().map_err(|error| anyhow!("cannot list {}: {error}", folder.display()))
}
