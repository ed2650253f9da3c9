//! Which files hold CUDA, cuDNN or NCCL, and which processes had them loaded.

use std::collections::{BTreeSet, HashMap};

use segtrace_common::FileKey;

use crate::job_files::gpu_symbols::Found;
use crate::report::GpuLibrary;

const MOST_FILES: usize = 4096;

/// It outlasts the hold on a file, since a report is amended long after its processes have ended.
#[derive(Default)]
pub struct Catalogue {
    files: HashMap<FileKey, Entry>,
    noted: u64,
}

struct Entry {
    number: u64,
    path: String,
    libraries: Vec<Found>,
}

impl Catalogue {
    pub fn note(&mut self, file: FileKey, path: &str, libraries: &[Found]) {
        if libraries.is_empty() {
            // Its inode may have been another file's.
            self.files.remove(&file);
            return;
        }
        self.noted += 1;
        if self.files.len() >= MOST_FILES {
            self.files.retain(|_, entry| self.noted - entry.number < MOST_FILES as u64 / 2);
        }
        let entry = Entry { number: self.noted, path: path.into(), libraries: libraries.into() };
        self.files.insert(file, entry);
    }

    /// Takes the files of code of each process.
    pub fn libraries_of(&self, processes: &[(u32, Vec<FileKey>)]) -> Vec<GpuLibrary> {
        let mut users: HashMap<FileKey, BTreeSet<u32>> = HashMap::new();
        for (pid, files) in processes {
            for file in files.iter().filter(|file| self.files.contains_key(file)) {
                users.entry(*file).or_default().insert(*pid);
            }
        }
        let mut libraries = Vec::new();
        for (entry, pids) in
            users.iter().filter_map(|(key, pids)| Some((self.files.get(key)?, pids)))
        {
            libraries.extend(entry.libraries.iter().map(|found| GpuLibrary {
                kind: found.kind,
                version: found.version.clone(),
                path: entry.path.clone(),
                linked_in: found.linked_in,
                pids: pids.iter().copied().collect(),
            }));
        }
        libraries
            .sort_by(|a, b| (a.kind, a.linked_in, &a.path).cmp(&(b.kind, b.linked_in, &b.path)));
        libraries
    }
}
