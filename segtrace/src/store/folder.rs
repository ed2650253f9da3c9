//! Folders that other users and other hosts can change, too. No planted link is followed.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, futimens, mkdirat};
use nix::sys::time::TimeSpec;

use crate::model::User;

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;
const LOOK: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// Opens the folder at `path`, making what is missing of it. Follows the links of `trusted` users.
pub(crate) fn open_or_make(path: &Path, trusted: fn(u32) -> bool) -> io::Result<File> {
    let start = if path.is_absolute() { "/" } else { "." };
    let start = openat(AT_FDCWD, start, LOOK, Mode::empty())?.into();
    let found = walk(start, path, trusted, &mut 0)?;
    open_child(&found, OsStr::new("."))
}

/// Opens a folder directly inside `parent`, unless it is a link.
pub(crate) fn open_child(parent: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

/// A path to the open folder itself, whatever has happened to its name.
pub(crate) fn path_of(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// Lets everyone list the folder, whatever the umask. Some file systems have no modes to set.
pub(crate) fn let_everyone_list(folder: &File) {
    if let Err(error) = folder.set_permissions(Permissions::from_mode(0o755)) {
        log::debug!("cannot set the mode of a folder: {error}");
    }
}

/// The time by the clock that dates the folder's files: a file server's may differ from this host's.
pub(crate) fn now(folder: &File) -> SystemTime {
    let touched = futimens(folder, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW).ok();
    touched.and_then(|()| folder.metadata().ok()?.modified().ok()).unwrap_or_else(SystemTime::now)
}

/// Whether somebody has removed it. NFS has an error of its own for what another host removes.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}

/// Does `work` on a folder with its owner's rights: no more, and also where root is refused.
pub(crate) fn as_owner<T>(
    folder: &Metadata,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    User::look_up(folder.uid(), folder.gid()).acting(work).flatten()
}

fn walk(mut at: File, path: &Path, trusted: fn(u32) -> bool, links: &mut u32) -> io::Result<File> {
    for name in path.components().map(Component::as_os_str) {
        let entry = look_or_make(&at, name)?;
        let metadata = entry.metadata()?;
        if !metadata.is_symlink() {
            at = entry;
            continue;
        }
        if !trusted(metadata.uid()) {
            let owner = metadata.uid();
            return Err(io::Error::other(format!("{name:?} is a link that user {owner} made")));
        }
        *links += 1;
        if *links > MAX_LINKS {
            return Err(Errno::ELOOP.into());
        }
        at = walk(at, Path::new(&readlinkat(&entry, "")?), trusted, links)?;
    }
    Ok(at)
}

fn look_or_make(parent: &File, name: &OsStr) -> io::Result<File> {
    match openat(parent, name, LOOK, Mode::empty()) {
        Err(Errno::ENOENT) => {}
        found => return Ok(found?.into()),
    }
    match mkdirat(parent, name, Mode::from_bits_truncate(0o755)) {
        Ok(()) => {
            let made = open_child(parent, name)?;
            let_everyone_list(&made);
            Ok(made)
        }
        Err(Errno::EEXIST) => Ok(openat(parent, name, LOOK, Mode::empty())?.into()),
        Err(error) => Err(error.into()),
    }
}

/// Root, or the person who typed the path: a link such as `~/scratch` is their own choice.
pub(crate) fn is_trusted(uid: u32) -> bool {
    uid == 0
        || uid == nix::unistd::geteuid().as_raw()
        || std::env::var("SUDO_UID").is_ok_and(|invoker| invoker.parse() == Ok(uid))
}
