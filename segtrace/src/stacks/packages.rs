//! Finds the Python package that installed a library, from the lists that installers leave.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::job_files::{JobFiles, path_of};
use crate::report::{Module, Package, Thread};

const LARGEST_RECORD: u64 = 16 << 20;
/// A large environment on a network file system must not hold up the report.
const PATIENCE: Duration = Duration::from_millis(250);

/// Gives a package to each module that `thread` has a frame in.
pub(crate) fn identify(modules: &mut [Module], thread: &Thread, files: &JobFiles) {
    let deadline = Instant::now() + PATIENCE;
    for module in modules {
        let mut frames = thread.frames.iter();
        // What is installed now says nothing about a file that has been replaced.
        if !module.deleted && frames.any(|frame| frame.module.as_ref() == Some(&module.path)) {
            module.package = package_of(Path::new(&module.path), files, deadline);
        }
    }
}

fn package_of(library: &Path, files: &JobFiles, deadline: Instant) -> Option<Package> {
    let is_site =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let site = library.ancestors().find(is_site);
    // `pip install --target` takes any folder.
    let mut folders =
        library.ancestors().skip(1).take(if site.is_none() { 4 } else { 0 }).chain(site);
    folders.find_map(|folder| {
        listed_in(folder, library.strip_prefix(folder).ok()?.to_str()?, files, deadline)
    })
}

fn listed_in(
    folder: &Path,
    relative: &str,
    files: &JobFiles,
    deadline: Instant,
) -> Option<Package> {
    let entries = fs::read_dir(path_of(&files.locate(folder).ok()?)).ok()?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| name.ends_with(".dist-info")).collect();
    names.sort_by_cached_key(|name| std::cmp::Reverse(likeness(name, relative)));
    let line = format!("\n{relative},");
    let mut in_time = names
        .into_iter()
        .enumerate()
        .take_while(|(tried, _)| *tried < 2 || Instant::now() < deadline);
    let (_, owner) = in_time.find(|(_, name)| {
        let record = read(files, folder.join(name).join("RECORD"), LARGEST_RECORD);
        record.starts_with(&line.as_bytes()[1..])
            || memchr::memmem::find(&record, line.as_bytes()).is_some()
    })?;

    let metadata = read(files, folder.join(&owner).join("METADATA"), 4096);
    let metadata = String::from_utf8_lossy(&metadata);
    let field = |key| metadata.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let (name, version) = field("Name:")
        .zip(field("Version:"))
        .or_else(|| owner.strip_suffix(".dist-info")?.split_once('-'))?;
    Some(Package { name: name.into(), version: version.into() })
}

/// How much of a package's name appears in a path. The likeliest lists are read first.
fn likeness(dist_info: &str, relative: &str) -> usize {
    let (name, path) =
        (dist_info.split('-').next().unwrap_or_default().to_lowercase(), relative.to_lowercase());
    name.split(['_', '.']).filter(|word| path.contains(word)).map(str::len).sum()
}

fn read(files: &JobFiles, path: PathBuf, most: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    // What cannot be read lists nothing.
    _ = files.open(&path).and_then(|file| file.take(most).read_to_end(&mut bytes));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The list decides, not the name: bundled libraries, shared namespaces and aliases are found.
    #[test]
    fn goes_by_the_installers_lists() {
        let root = tempfile::tempdir().unwrap();
        let site = root.path().join("lib/site-packages");
        let install = |folder: &str, metadata: &str, file: &str| {
            fs::create_dir_all(site.join(folder)).unwrap();
            fs::write(site.join(folder).join("METADATA"), metadata).unwrap();
            fs::write(site.join(folder).join("RECORD"), format!("{file},sha256=x,1\r\n")).unwrap();
        };
        install("numpy-2.1.dist-info", "Name: numpy\nVersion: 2.1\n", "numpy.libs/libblas.so");
        install("nvidia_cublas-13.dist-info", "", "nvidia/cu13/lib/libcublas.so");
        install(
            "nvidia_rt-12.dist-info",
            "Name: nvidia-rt\nVersion: 12\n",
            "nvidia/cu13/lib/libcudart.so",
        );
        install("other-1.dist-info", "", "_fast.so");
        let owner = |file| {
            package_of(
                &site.join(file),
                &JobFiles::of_this_host().unwrap(),
                Instant::now() + 1000 * PATIENCE,
            )
            .map(|it| format!("{} {}", it.name, it.version))
        };
        assert_eq!(owner("numpy.libs/libblas.so").unwrap(), "numpy 2.1");
        assert_eq!(owner("nvidia/cu13/lib/libcudart.so").unwrap(), "nvidia-rt 12");
        assert_eq!(owner("nvidia/cu13/lib/libcublas.so").unwrap(), "nvidia_cublas 13");
        assert_eq!(owner("_fast.so").unwrap(), "other 1");
        assert_eq!(owner("numpy.libs/libblas"), None);
    }
}
