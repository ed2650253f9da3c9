//! Reads installers' folders and lists, for a limited time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::job_files::{JobFiles, path_of};

const LARGEST_LIST: u64 = 16 << 20;
/// A large environment on a network file system must not hold up the report.
const PATIENCE: Duration = Duration::from_millis(250);
const ENDINGS: [&str; 3] = [".dist-info", ".egg-info", ".json"];

pub(super) struct Folders<'a> {
    files: &'a JobFiles,
    /// Those that the process has loaded anything from.
    pub sites: BTreeSet<PathBuf>,
    listings: HashMap<PathBuf, Vec<String>>,
    pub deadline: Instant,
}

impl<'a> Folders<'a> {
    pub(super) fn new<'b>(files: &'a JobFiles, loaded: impl Iterator<Item = &'b str>) -> Self {
        let sites = loaded.filter_map(|path| Some(site_of(Path::new(path))?.to_owned())).collect();
        Self { files, sites, listings: HashMap::new(), deadline: Instant::now() + PATIENCE }
    }

    pub(super) fn has_time(&self) -> bool {
        Instant::now() < self.deadline
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        self.files.locate(path).is_ok()
    }

    /// The first entry of `folder` with this ending that `is_owner` of `file`. Those whose names
    /// appear in the file's path are tried first.
    pub(super) fn find(
        &mut self,
        folder: &Path,
        ending: &str,
        file: &str,
        is_owner: impl Fn(&Self, &Path) -> bool,
    ) -> Option<PathBuf> {
        let listing =
            self.listings.entry(folder.into()).or_insert_with(|| list(self.files, folder));
        let mut names: Vec<String> =
            listing.iter().filter(|it| it.ends_with(ending)).cloned().collect();
        let file = file.to_lowercase();
        names.sort_by_cached_key(|name| Reverse(likeness(name, &file)));
        let in_time =
            names.iter().enumerate().take_while(|(tried, _)| *tried < 2 || self.has_time());
        in_time.map(|(_, name)| folder.join(name)).find(|entry| is_owner(self, entry))
    }

    /// What cannot be read lists nothing.
    pub(super) fn read(&self, path: &Path) -> Vec<u8> {
        let mut bytes = Vec::new();
        _ = self.files.open(path).and_then(|file| file.take(LARGEST_LIST).read_to_end(&mut bytes));
        bytes
    }
}

pub(super) fn site_of(file: &Path) -> Option<&Path> {
    file.ancestors().find(|it| it.ends_with("site-packages") || it.ends_with("dist-packages"))
}

fn list(files: &JobFiles, folder: &Path) -> Vec<String> {
    let Ok(folder) = files.locate(folder) else { return Vec::new() };
    let entries = fs::read_dir(path_of(&folder)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| ENDINGS.iter().any(|ending| name.ends_with(ending))).collect()
}

/// How much of a package's name appears in a path, less what does not.
fn likeness(entry: &str, path: &str) -> isize {
    let name = entry.split('-').next().unwrap_or_default().to_lowercase();
    let weight = |word: &str| if path.contains(word) { 4 * word.len() as isize } else { -1 };
    name.split(['_', '.']).map(weight).sum()
}
