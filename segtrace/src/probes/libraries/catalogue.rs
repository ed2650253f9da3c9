//! Which files hold CUDA, cuDNN or NCCL, and which processes had them loaded.

use std::collections::{BTreeSet, HashMap};

use segtrace_common::FileKey;

use crate::job_files::gpu_symbols::Found;
use crate::report::{GpuLibrary, GpuLibraryKind};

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

/// A warning for each library of which one process has two versions.
pub fn conflicts(libraries: &[GpuLibrary]) -> Vec<String> {
    // NCCL and others carry a private CUDA runtime by design, and hide its symbols.
    let counts =
        |library: &&GpuLibrary| !(library.linked_in && library.kind == GpuLibraryKind::CudaRuntime);
    let libraries: Vec<&GpuLibrary> = libraries.iter().filter(counts).collect();
    let conflict = |one: &GpuLibrary, other: &GpuLibrary| {
        let (first, second) = (one.version.as_ref()?, other.version.as_ref()?);
        // "9", from a file's name, agrees with "9.1.0".
        let agree = first.split('.').zip(second.split('.')).all(|(a, b)| a == b);
        let pid = one.pids.iter().find(|pid| other.pids.contains(pid)).filter(|_| !agree)?;
        Some(format!(
            "process {pid} has two versions of {} loaded: {first} in {} and {second} in {}",
            one.kind.title(),
            one.path,
            other.path
        ))
    };
    (libraries.chunk_by(|one, other| one.kind == other.kind))
        .filter_map(|kin| {
            let mut pairs = kin.iter().flat_map(|one| kin.iter().map(move |other| (one, other)));
            pairs.find_map(|(one, other)| conflict(one, other))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::GpuLibraryKind::{CudaRuntime, Cudnn};

    /// Two versions conflict only in one process, and not if one is a private CUDA runtime.
    #[test]
    fn warns_only_of_real_conflicts() {
        let library = |kind, version: &str, linked_in, pid| GpuLibrary {
            kind,
            version: Some(version.into()),
            path: "lib".into(),
            linked_in,
            pids: vec![pid],
        };
        for (kind, version, linked_in, pid, expected) in [
            (Cudnn, "8.9.7", false, 1, 1),
            (Cudnn, "8.9.7", true, 1, 1),
            (Cudnn, "9.10.0", false, 1, 1),
            (Cudnn, "8.9.7", false, 2, 0),
            (Cudnn, "9", false, 1, 0),
            (CudaRuntime, "12.4", true, 1, 0),
        ] {
            let both = [library(kind, "9.1.0", false, 1), library(kind, version, linked_in, pid)];
            assert_eq!(conflicts(&both).len(), expected, "{both:?}");
        }
    }
}
