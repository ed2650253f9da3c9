//! Takes hold of a mapped file, or of a process's root folder, while the process still lives.
//!
//! Only `O_PATH` descriptors are taken and only cached lookups are made, so that a hung mount
//! cannot stall the collector.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use segtrace_common::FileInfo;

use super::open_path_only;
use crate::live::through_any_thread;
use crate::model::event::{MappedFile, Mapping};

pub struct Root {
    pub folder: OwnedFd,
    /// Without it, the mounts below the folder come off when the namespace's last process ends.
    _mount_namespace: File,
}

pub fn root(pid: u32) -> Option<Root> {
    Some(Root {
        _mount_namespace: through_any_thread(pid, "ns/mnt", |path| File::open(path).ok())?,
        folder: through_any_thread(pid, "root", |path| open_path_only(path).ok())?,
    })
}

/// By now the loader may have split the mapping, or the process may have moved on or ended, so
/// there are several ways in, and whatever they lead to is checked.
pub fn mapped_file(
    pid: u32,
    mapping: &Mapping,
    file: &MappedFile,
    root: Option<&Root>,
) -> Option<OwnedFd> {
    let folder = format!("/proc/{pid}/map_files");
    let (start, end) = (mapping.range.start, mapping.range.end);
    let by_range = || open_path_only(Path::new(&format!("{folder}/{start:x}-{end:x}"))).ok();
    let by_path = || {
        let own_root = open_path_only(Path::new("/")).ok()?;
        let cached_only = ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED);
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS | cached_only);
        openat2(root.map_or(&own_root, |root| &root.folder), file.path.as_os_str(), how).ok()
    };
    let by_start = || {
        let prefix = format!("{start:x}-");
        let mut entries = fs::read_dir(&folder).ok()?.flatten();
        let entry = entries
            .find(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))?;
        open_path_only(&entry.path()).ok()
    };
    let ways: [&dyn Fn() -> Option<OwnedFd>; 3] = [&by_range, &by_path, &by_start];
    ways.into_iter().find_map(|open| open().filter(|held| is_same_file(held, &file.info)))
}

fn is_same_file(held: &OwnedFd, info: &FileInfo) -> bool {
    let mut found = MaybeUninit::<libc::statx>::zeroed();
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: the path is a C string and the buffer a whole `statx`, for which zeros are valid too.
    let (failed, found) = unsafe {
        let result = libc::statx(
            held.as_raw_fd(),
            c"".as_ptr(),
            flags,
            libc::STATX_BASIC_STATS,
            found.as_mut_ptr(),
        );
        (result != 0, found.assume_init())
    };
    let modified = (found.stx_mtime.tv_sec as u64)
        .wrapping_mul(1_000_000_000)
        .wrapping_add(found.stx_mtime.tv_nsec.into());
    // overlayfs can renumber inodes, and FUSE can refuse root even a look.
    failed
        || found.stx_ino == info.key.inode
        || (found.stx_size, modified) == (info.size, info.modified)
}
