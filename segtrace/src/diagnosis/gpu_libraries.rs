//! GPU libraries that do not belong in one process.

use crate::report::{GpuLibrary, GpuLibraryKind};

/// A warning for each library of which one process has two versions.
pub(crate) fn conflicts(libraries: &[GpuLibrary]) -> Vec<String> {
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
