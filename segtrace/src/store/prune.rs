//! Removes old incidents and profiles, and nothing that segtrace did not write.
//!
//! Several hosts may do this at once: each picks the same victims, and one of them wins each.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, UNIX_EPOCH};

use nix::unistd::{UnlinkatFlags, unlinkat};

use super::victims::{self, Entry};
use super::{
    INCIDENT_FILES, PROFILE_ENDING, PROFILES_FOLDER, REPORT_FILE, folder, read, staging, time_of_id,
};

/// Some file systems round a file's dates, each in its own way.
const DATES_DIFFER_BY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub max_bytes: u64,
    pub max_age: Duration,
}

/// What stays after pruning.
#[derive(Debug, Default)]
pub(crate) struct Remainder {
    pub bytes: u64,
    pub greatest_age: Duration,
    /// Why something that had to go is still there.
    pub error: Option<io::Error>,
}

/// `writer` is the user that owns the folders which segtrace makes in `output` with its own rights.
pub(crate) fn prune(output: &File, writer: u32, limits: Retention) -> io::Result<Remainder> {
    let profiles = own_folder(output, PROFILES_FOLDER, writer).map(|(folder, _)| folder);
    let weigh =
        |id: String| as_its_writer(output, &id, writer, |uid| Ok(incident(output, &id, uid)));
    let mut entries: Vec<_> = ids(output, "")?.flat_map(weigh).flatten().collect();
    if let Some(profiles) = &profiles {
        entries.extend(ids(profiles, PROFILE_ENDING)?.filter_map(|name| profile(profiles, name)));
    }

    let now = folder::now(output);
    let age = |entry: &Entry| now.duration_since(entry.written).unwrap_or_default();
    let is_expired = |entry: &Entry| age(entry) > limits.max_age;
    let (mut victims, mut kept): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_expired);
    victims.extend(victims::take_excess(&mut kept, limits.max_bytes));

    let mut error = None;
    for victim in victims {
        let removed = match &profiles {
            Some(profiles) if !victim.is_incident => {
                unlinkat(profiles, victim.name.as_str(), UnlinkatFlags::NoRemoveDir)
                    .map_err(io::Error::from)
            }
            _ => as_its_writer(output, &victim.name, writer, |_| {
                staging::withdraw(output, &victim.name)
            }),
        };
        if let Some(failure) = removed.err().filter(|it| !folder::is_gone(it)) {
            error = Some(io::Error::other(format!("cannot remove {}: {failure}", victim.name)));
        }
    }
    let greatest_age = kept.iter().map(age).max().unwrap_or_default();
    Ok(Remainder { bytes: victims::bytes(&kept), greatest_age, error })
}

/// An incident that was written as its owner is looked at and removed as that user.
fn as_its_writer<T>(
    output: &File,
    id: &str,
    writer: u32,
    work: impl FnOnce(u32) -> io::Result<T>,
) -> io::Result<T> {
    let metadata = fs::symlink_metadata(folder::path_of(output).join(id))?;
    match metadata.uid() {
        uid if uid == writer => work(uid),
        uid => folder::as_owner(&metadata, || work(uid)),
    }
}

/// The names in `parent` that are an id followed by `ending`.
pub(crate) fn ids(parent: &File, ending: &'static str) -> io::Result<impl Iterator<Item = String>> {
    let entries = fs::read_dir(folder::path_of(parent))?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(move |name| name.strip_suffix(ending).and_then(time_of_id).is_some()))
}

fn own_folder(output: &File, name: &str, writer: u32) -> Option<(File, Metadata)> {
    let folder = folder::open_child(output, OsStr::new(name)).ok()?;
    let metadata = folder.metadata().ok().filter(|metadata| metadata.uid() == writer)?;
    Some((folder, metadata))
}

/// A folder that holds anything but segtrace's files, or another id's report, is somebody's own.
fn incident(output: &File, id: &str, writer: u32) -> Option<Entry> {
    let (folder, metadata) = own_folder(output, id, writer)?;
    let path = folder::path_of(&folder);
    let mut bytes = size(&metadata);
    for file in fs::read_dir(&path).ok()? {
        let file = file.ok()?;
        // NFS keeps a replaced file under such a name while somebody has it open.
        let is_own = INCIDENT_FILES.iter().any(|name| file.file_name() == *name)
            || file.file_name().as_encoded_bytes().starts_with(b".nfs");
        bytes =
            bytes.saturating_add(size(&file.metadata().ok().filter(|it| is_own && it.is_file())?));
    }
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let report =
        File::options().read(true).custom_flags(flags).open(path.join(REPORT_FILE)).ok()?;
    read::id_of(&report).filter(|found| found == id)?;
    entry(true, id.to_owned(), &report.metadata().ok()?, bytes)
}

fn profile(profiles: &File, name: String) -> Option<Entry> {
    let metadata = fs::symlink_metadata(folder::path_of(profiles).join(&name)).ok()?;
    entry(false, name, &metadata, size(&metadata)).filter(|_| metadata.is_file())
}

/// A file's owner can set its time of modification, but not the time of that change.
fn entry(is_incident: bool, name: String, file: &Metadata, bytes: u64) -> Option<Entry> {
    let modified = file.modified().ok()?;
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    let changed = UNIX_EPOCH.checked_add(changed)?;
    let is_dated_truly = !modified.duration_since(changed).is_ok_and(|lead| lead > DATES_DIFFER_BY);
    let written = modified.min(changed);
    Some(Entry { is_incident, is_dated_truly, written, name, owner: file.uid(), bytes })
}

/// Some file systems count a new file's blocks late.
fn size(metadata: &Metadata) -> u64 {
    metadata.len().max(metadata.blocks().saturating_mul(512))
}
