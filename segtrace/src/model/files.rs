//! The files of code that processes have mapped.

use std::collections::HashSet;

use segtrace_common::{FileInfo, FileKey};

/// What watched processes still need.
#[derive(Debug, Default)]
pub(crate) struct InUse {
    pub files: HashSet<FileKey>,
    pub roots: HashSet<u64>,
}

pub(crate) fn same_content(one: &FileInfo, other: &FileInfo) -> bool {
    (one.size, one.modified) == (other.size, other.modified)
}
