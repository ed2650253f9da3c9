//! What went wrong in a process before its death.

use std::ffi::OsString;

use segtrace_common::FileInfo;

use super::BootTime;

/// The end of a process's stderr, masked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LastLines {
    /// The rights that the process had when it wrote them.
    pub uid: u32,
    pub not_dumpable: bool,
    pub written_at: BootTime,
    pub lines: Vec<String>,
    /// Of the lines before those, a few that tell of an error.
    pub earlier_errors: Vec<String>,
    /// How many of both, from the end, came within seconds of the last.
    pub final_count: usize,
}

impl LastLines {
    pub(crate) fn final_lines(&self) -> Vec<&str> {
        let all = self.earlier_errors.iter().chain(&self.lines).map(String::as_str);
        let count = self.earlier_errors.len() + self.lines.len();
        all.skip(count.saturating_sub(self.final_count)).collect()
    }
}

/// One kind of failure of one system call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FailedCall {
    pub name: &'static str,
    pub errno: i32,
    /// Tells files apart; 0 if the call was given no descriptor.
    pub inode: u64,
    pub count: u64,
    /// Of the last.
    pub time: BootTime,
    /// How much memory it asked for.
    pub bytes: Option<u64>,
    /// From the process's root folder, or as the call was given it.
    pub path: Option<OsString>,
    pub file: Option<FileInfo>,
    pub not_dumpable: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resources {
    pub counts: segtrace_common::Resources,
    /// The host's `vm.max_map_count`.
    pub most_mappings: Option<u64>,
    pub writing: Vec<OpenFile>,
    /// The path of its last open file.
    pub last_file: Option<String>,
    /// They were measured when a call failed, and not at a death.
    pub at_failed_call: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenFile {
    pub path: String,
    pub info: FileInfo,
    pub appending: bool,
}

/// What a failed call was short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Memory,
    Disk,
    Descriptors,
    HostDescriptors,
    Tasks,
    FileSize,
    FileWatches,
    /// A disk or a mount that works.
    Storage,
}

impl Shortage {
    /// None for calls that give these errors other meanings. `errno` is a name such as `ENOSPC`.
    pub(crate) fn of(call: &str, errno: &str) -> Option<Self> {
        let is = |starts: &[&str]| starts.iter().any(|start| call.starts_with(start));
        let writes = [
            "write",
            "pwrite",
            "open",
            "creat",
            "mkdir",
            "rename",
            "link",
            "symlink",
            "fallocate",
            "ftruncate",
            "truncate",
            "fsync",
            "fdatasync",
            "msync",
            "close",
            "sendfile",
            "copy_file_range",
            "splice",
            "mknod",
        ];
        Some(match errno {
            "ENOMEM" if is(&["mmap", "mremap", "mprotect", "clone", "fork", "vfork", "execve"]) => {
                Self::Memory
            }
            "ENOSPC" | "EMFILE" if is(&["inotify_"]) => Self::FileWatches,
            "ENOSPC" | "EDQUOT" if is(&writes) => Self::Disk,
            "EMFILE" => Self::Descriptors,
            "ENFILE" => Self::HostDescriptors,
            "EAGAIN" => Self::Tasks,
            "EFBIG" => Self::FileSize,
            "EIO" | "ESTALE" => Self::Storage,
            _ => return None,
        })
    }

    /// Whether a message complains of it.
    pub(crate) fn is_named_in(self, message: &str) -> bool {
        let words: &[&str] = match self {
            Self::Memory => &[
                "memoryerror",
                "bad_alloc",
                "not allocate",
                "n't allocate",
                "to allocate",
                "allocation fail",
                "memory allocation",
                "alloc fail",
                "out of memory",
                "enough memory",
                "failed to map",
                "mmap fail",
                "to mmap",
                "new thread",
                "temporarily unavailable",
            ],
            Self::Disk => &["no space left", "quota exceeded", "enospc"],
            Self::Descriptors | Self::HostDescriptors => {
                &["too many open files", "items of ancdata", "too many fds"]
            }
            Self::Tasks => {
                &["temporarily unavailable", "new thread", "pthread_create", "thread creation"]
            }
            Self::FileSize => &["file too large"],
            Self::FileWatches => &["inotify"],
            Self::Storage => &["input/output error", "stale file handle"],
        };
        let message = message.to_lowercase();
        words.iter().any(|words| message.contains(words))
    }
}
