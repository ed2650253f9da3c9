//! What has been read of files, kept from one capture to the next while they come in a burst.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use segtrace_common::{FileInfo, FileKey};

use super::modules::Contents;

/// A file that stays mapped keeps its volume from being unmounted.
const KEEP_UNUSED: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    key: FileKey,
    size: u64,
    modified: u64,
    /// A debug file is looked for below it.
    root: u64,
}

/// For one user.
#[derive(Default)]
pub(crate) struct FileCache {
    files: HashMap<Identity, (Arc<Contents>, Instant)>,
}

impl FileCache {
    pub(super) fn contents_of(&mut self, file: &FileInfo) -> Arc<Contents> {
        let &FileInfo { key, size, modified, root, .. } = file;
        let (key, now) = (Identity { key, size, modified, root }, Instant::now());
        let (contents, used) = self.files.entry(key).or_insert_with(|| (Arc::default(), now));
        if contents.is_unreadable() {
            *contents = Arc::default();
        }
        *used = now;
        Arc::clone(contents)
    }

    /// Lets go of the files that the capture which `began` then has no use for.
    pub(super) fn prune(&mut self, began: Instant) {
        self.files.retain(|_, (_, used)| began.duration_since(*used) < KEEP_UNUSED);
    }
}
