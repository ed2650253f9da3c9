//! The files that stay open between batches of samples. Mapping a large library anew, and faulting
//! its unwind table in, costs more than unwinding the batch.

use std::collections::HashMap;
use std::sync::Arc;

use segtrace_common::{FileInfo, FileKey};

use crate::job_files::JobFiles;
use crate::model::capture::Capture;
use crate::model::files::same_content;
use crate::stacks::modules::{Contents, Modules};

#[derive(Default)]
pub(crate) struct OpenFiles {
    pub files: JobFiles,
    /// Only of files that are held.
    contents: HashMap<FileKey, (FileInfo, Arc<Contents>)>,
}

impl OpenFiles {
    pub(crate) fn close(&mut self, keys: &[FileKey]) {
        keys.iter().for_each(|key| _ = self.files.held.remove(key));
        self.contents.retain(|key, _| self.files.held.contains_key(key));
    }

    pub(super) fn modules<'a>(&'a mut self, process: &'a Capture) -> Modules<'a> {
        let Self { files, contents } = self;
        Modules::with_contents(process, Ok(files), |&info| {
            if !files.held.contains_key(&info.key) {
                return Arc::default();
            }
            let (then, kept) = contents.entry(info.key).or_insert((info, Arc::default()));
            if kept.is_unreadable() || !same_content(then, &info) {
                (*then, *kept) = (info, Arc::default());
            }
            Arc::clone(kept)
        })
    }
}
