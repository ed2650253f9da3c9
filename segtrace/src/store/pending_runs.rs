//! The runs of `--on-incident` that are not finished, kept so that they outlast segtrace.
//!
//! Each is a hidden file in the output folder, locked by the segtrace that will do it. Other users
//! may write to that folder, so a name is random and only a file's owner and contents are believed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::{folder, random, time_of_id};

const PREFIX: &str = ".on-incident-";
/// The host's name and the incident's id, and then a line for each start of the command.
const MOST_BYTES: u64 = 1024;

/// Dropping it leaves the run to the next segtrace.
pub(crate) struct PendingRun {
    pub(crate) id: String,
    /// How often earlier segtraces have started it.
    pub(crate) starts: usize,
    name: OsString,
    file: File,
}

impl PendingRun {
    pub(crate) fn create(output: &Path, host: &str, id: &str) -> io::Result<Self> {
        let mut run = Self::create_empty(&open_folder(output)?, id)?;
        match run.add(&format!("{host}\n{id}\n")) {
            Ok(()) => Ok(run),
            Err(error) => run.remove(output).and(Err(error)),
        }
    }

    /// Takes over the runs that no segtrace on `host` has any more, oldest first.
    pub(crate) fn take_over(output: &Path, host: &str) -> io::Result<Vec<Self>> {
        let folder = open_folder(output)?;
        let entries = fs::read_dir(folder::path_of(&folder))?;
        let mut names = entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        if names.is_empty() {
            return Ok(Vec::new());
        }
        // A new file shows who we are to this file system, which may map root to nobody.
        let writer = match Self::create_empty(&folder, "") {
            Ok(probe) => {
                let writer = probe.file.metadata()?.uid();
                probe.remove(output).map(|()| writer)?
            }
            Err(_) => nix::unistd::geteuid().as_raw(),
        };
        let runs = names.into_iter().filter_map(|name| Self::open(&folder, name, host, writer));
        let mut runs: Vec<_> = runs.collect();
        runs.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(runs)
    }

    pub(crate) fn note_start(&mut self) -> io::Result<()> {
        self.add("started\n")
    }

    pub(crate) fn remove(self, output: &Path) -> io::Result<()> {
        match fs::remove_file(folder::path_of(&open_folder(output)?).join(&self.name)) {
            Err(error) if folder::is_gone(&error) => Ok(()),
            removed => removed,
        }
    }

    fn create_empty(folder: &File, id: &str) -> io::Result<Self> {
        let name = OsString::from(format!("{PREFIX}{:016x}", random()));
        let path = folder::path_of(folder).join(&name);
        let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
        // Some file systems have no locks. A segtrace that starts locks only what has contents.
        _ = file.try_lock();
        Ok(Self { id: id.into(), starts: 0, name, file })
    }

    fn open(folder: &File, name: OsString, host: &str, writer: u32) -> Option<Self> {
        let path = folder::path_of(folder).join(&name);
        let is_own = |it: &fs::Metadata| it.is_file() && it.uid() == writer && it.nlink() == 1;
        fs::symlink_metadata(&path).ok().filter(is_own)?;
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).append(true).custom_flags(flags).open(path).ok()?;
        let mut text = String::new();
        (&file).take(MOST_BYTES).read_to_string(&mut text).ok()?;
        let mut lines = text.strip_prefix(host)?.strip_prefix('\n')?.lines();
        let id = lines.next().filter(|id| time_of_id(id).is_some() && !id.contains('/'))?;
        let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
        // Until it was locked, it could be swapped, or finished and removed.
        file.metadata().ok().filter(|it| is_own(it) && !is_taken)?;
        Some(Self { id: id.into(), starts: lines.count(), name, file })
    }

    fn add(&mut self, lines: &str) -> io::Result<()> {
        self.file.write_all(lines.as_bytes())?;
        self.file.sync_data()
    }
}

fn open_folder(output: &Path) -> io::Result<File> {
    folder::open_or_make(output, folder::is_trusted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "20270114T031502Z-node17-python-4242-9f3a71c0";

    /// Neither another host's run is taken over, nor one that is held, nor a link to one.
    #[test]
    fn takes_only_what_this_host_has_left() {
        let (output, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (output, planted) = (output.path(), elsewhere.path().join("planted"));
        let _held = PendingRun::create(output, "node17", ID).unwrap();
        for (name, text) in [
            ("left", format!("node17\n{ID}\nstarted\n")),
            ("foreign", format!("node170\n{ID}\n")),
            ("escaping", format!("node17\n{}\n", ID.replace("python", "/../"))),
        ] {
            fs::write(output.join(format!("{PREFIX}{name}")), text).unwrap();
        }
        fs::write(&planted, format!("node17\n{ID}\n")).unwrap();
        std::os::unix::fs::symlink(&planted, output.join(format!("{PREFIX}link"))).unwrap();
        let taken = PendingRun::take_over(output, "node17").unwrap();
        assert_eq!(Vec::from_iter(taken.iter().map(|run| (&*run.id, run.starts))), [(ID, 1)]);
    }
}
