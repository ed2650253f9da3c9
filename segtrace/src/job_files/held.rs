//! Carries held files to a worker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use segtrace_common::FileKey;

use super::JobFiles;
use super::hold::Root;

/// What a worker needs to read a capture's files.
#[derive(Default)]
pub(crate) struct HeldFiles {
    pub files: Vec<(FileKey, Arc<OwnedFd>)>,
    pub root: Option<Arc<Root>>,
}

impl HeldFiles {
    pub(crate) fn keys(&self) -> Vec<FileKey> {
        self.files.iter().map(|(key, _)| *key).collect()
    }

    /// Those of [`Self::keys`], then the root folder's.
    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let files = self.files.iter().map(|(_, file)| file.as_fd());
        files.chain(self.root.iter().map(|root| root.folder.as_fd())).collect()
    }

    /// The worker's side of those two.
    pub(crate) fn received(keys: Vec<FileKey>, descriptors: Vec<OwnedFd>) -> JobFiles {
        let mut descriptors = descriptors.into_iter();
        JobFiles {
            held: keys.into_iter().zip(&mut descriptors).collect(),
            root: descriptors.next(),
            ..JobFiles::default()
        }
    }
}
