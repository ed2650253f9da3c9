//! A hidden folder in which an incident is written before it gets its name.

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::sweeper::Sweeper;
use super::{folder, random};

const PREFIX: &str = ".segtrace-";
/// Another host's lock cannot be seen from here, so its staging folder is judged by age.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// How the names of this kernel's staging folders begin.
static LOCAL_PREFIX: LazyLock<String> = LazyLock::new(|| {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{PREFIX}{}-", boot_id.trim())
});

/// Locked while it is in use, and removed when dropped unless it has been published.
pub(crate) struct Staging<'a> {
    parent: &'a File,
    name: String,
    folder: File,
    files: Vec<(String, File)>,
    renamed: bool,
    _sweeper: Option<Sweeper>,
}

impl<'a> Staging<'a> {
    pub(crate) fn new(parent: &'a File) -> io::Result<Self> {
        // A segtrace that is starting may clear the folder away before it is locked.
        for _ in 0..16 {
            let name = new_name();
            let _sweeper = Sweeper::start(parent, &name);
            mkdirat(parent, name.as_str(), Mode::S_IRWXU)?;
            let folder = match folder::open_child(parent, OsStr::new(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if !is_in_use(&folder) && folder.metadata()?.nlink() > 0 {
                let files = Vec::new();
                return Ok(Self { parent, name, folder, files, renamed: false, _sweeper });
            }
        }
        Err(io::Error::other("something keeps removing the temporary folder"))
    }

    pub(crate) fn write(
        &mut self,
        name: &str,
        bytes: &[u8],
        owner: Option<(u32, u32)>,
    ) -> io::Result<()> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file =
            File::from(openat(&self.folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        // The new file shows who we are to this file system, which may map root to nobody.
        ensure_same_owner(&file, &self.folder, &self.name)?;
        file.write_all(bytes)?;
        if let Some((uid, gid)) = owner {
            // File systems refuse this with several errors, which all mean the same to the caller.
            fchown(&file, Some(uid), Some(gid))
                .map_err(|error| io::Error::new(io::ErrorKind::PermissionDenied, error))?;
        }
        self.files.push((name.to_owned(), file));
        Ok(())
    }

    pub(crate) fn folder(&self) -> &File {
        &self.folder
    }

    /// Becomes the folder `id`, or moves its files into that folder if it exists.
    pub(crate) fn publish(mut self, id: &str) -> io::Result<()> {
        if self.add_to(id)? {
            return Ok(());
        }
        folder::let_everyone_list(&self.folder);
        match renameat(self.parent, self.name.as_str(), self.parent, id) {
            // Another host has just made the folder of profiles.
            Err(Errno::ENOTEMPTY | Errno::EEXIST) => {
                self.add_to(id)?.then_some(()).ok_or_else(|| Errno::ENOENT.into())
            }
            renamed => {
                self.renamed = renamed.is_ok();
                Ok(renamed?)
            }
        }
    }

    /// Moves its files into the folder `id`. False if there is none, and then none has moved.
    pub(crate) fn add_to(&self, id: &str) -> io::Result<bool> {
        // NFS tells of a full disk only now.
        for (_, file) in &self.files {
            file.sync_data()?;
        }
        let incident = match folder::open_child(self.parent, OsStr::new(id)) {
            Err(error) if folder::is_gone(&error) => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Err(replaced(id)),
            opened => opened?,
        };
        ensure_same_owner(&incident, &self.folder, id)?;
        for (name, _) in &self.files {
            renameat(&self.folder, name.as_str(), &incident, name.as_str())?;
        }
        Ok(true)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // NFS cannot remove a file that is still open.
        self.files.clear();
        if !self.renamed {
            remove(self.parent, &self.name, &self.folder);
        }
    }
}

pub(crate) fn is_staging(name: &str) -> bool {
    name.starts_with(PREFIX) && !name.contains('/')
}

fn new_name() -> String {
    format!("{}{:016x}", *LOCAL_PREFIX, random())
}

/// Removes the folder `id`, which disappears whole, as it appeared.
pub(crate) fn withdraw(parent: &File, id: &str) -> io::Result<()> {
    let (incident, name) = (folder::open_child(parent, OsStr::new(id))?, new_name());
    let _sweeper = Sweeper::start(parent, &name);
    renameat(parent, id, parent, name.as_str())?;
    remove(parent, &name, &incident);
    Ok(())
}

/// Removes the staging folders whose writers are gone.
pub(crate) fn clear_abandoned(parent: &File) {
    let now = LazyCell::new(|| folder::now(parent));
    for entry in fs::read_dir(folder::path_of(parent)).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(name) = name.to_str().filter(|name| is_staging(name)) else { continue };
        let Ok(metadata) = entry.metadata() else { continue };
        let age = metadata.modified().ok().and_then(|time| now.duration_since(time).ok());
        if !name.starts_with(&*LOCAL_PREFIX) && age.is_none_or(|age| age <= ABANDONED_AFTER) {
            continue;
        }
        let clear = || {
            let staging = folder::open_child(parent, OsStr::new(name))?;
            // A writer that was only slow then finds all of it gone, and begins again.
            if is_in_use(&staging) { Ok(()) } else { withdraw(parent, name) }
        };
        _ = folder::as_owner(&metadata, clear).or_else(|_| clear());
    }
}

/// Takes the folder's lock if it is free. Some file systems have no locks.
fn is_in_use(folder: &File) -> bool {
    matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock))
}

/// What cannot be removed now is tried again by the next segtrace.
pub(crate) fn remove(parent: &File, name: &str, staging: &File) {
    for entry in fs::read_dir(folder::path_of(staging)).into_iter().flatten().flatten() {
        let _ = unlinkat(staging, entry.file_name().as_os_str(), UnlinkatFlags::NoRemoveDir);
    }
    let _ = unlinkat(parent, name, UnlinkatFlags::RemoveDir);
}

fn ensure_same_owner(one: &File, other: &File, name: &str) -> io::Result<()> {
    if one.metadata()?.uid() == other.metadata()?.uid() { Ok(()) } else { Err(replaced(name)) }
}

fn replaced(name: &str) -> io::Error {
    io::Error::other(format!("somebody has put something else in the place of {name}"))
}
