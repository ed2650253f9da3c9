//! The few facts about an incident that a listing needs, read without parsing the whole report.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use jiff::Timestamp;
use memchr::memmem;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::Repeats;
use super::read::{self, ReadError};
use crate::report::{Host, Job, Report, Role, Verdict};

/// Only what `report.json` holds before the origin's threads can be among these.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub id: String,
    pub revision: u32,
    pub time: Timestamp,
    pub host: Host,
    pub job: Option<Job>,
    pub verdict: Verdict,
    pub pid: u32,
    pub uid: u32,
    pub name: String,
    pub cmdline: Vec<String>,
    pub role: Option<Role>,
    pub rank: Option<u32>,
    pub rank_by_order: bool,
    pub signal: Option<String>,
    /// The processor that a fault happened on.
    pub cpu: Option<u32>,
    /// Later ones that were only counted. This alone comes from another file.
    pub repeats: Option<Repeats>,
}

impl From<&Report> for Summary {
    fn from(Report { id, revision, time, host, job, verdict, origin, .. }: &Report) -> Self {
        Self {
            id: id.clone(),
            revision: *revision,
            time: *time,
            host: host.clone(),
            job: job.clone(),
            verdict: verdict.clone(),
            pid: origin.pid,
            uid: origin.uid,
            name: origin.name.clone(),
            cmdline: origin.cmdline.clone(),
            role: origin.role,
            rank: origin.rank,
            rank_by_order: origin.rank_by_order,
            signal: origin.signal.clone(),
            cpu: origin.fault.as_ref().map(|fault| fault.cpu),
            repeats: None,
        }
    }
}

impl From<Report> for Summary {
    fn from(report: Report) -> Self {
        Self::from(&report)
    }
}

impl Summary {
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Ok(Self::read_with_owner(path)?.0)
    }

    /// Also gives the user who could have written the file.
    pub(super) fn read_with_owner(path: &Path) -> Result<(Self, u32), ReadError> {
        let file = read::open(path)?;
        let report = match read_head(&file) {
            Some(head) => head,
            None => {
                _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_NORMAL);
                read::parse_file(&file)?
            }
        };
        Ok((Self { repeats: Repeats::read(path), ..report.into() }, file.metadata()?.uid()))
    }
}

/// The report up to the origin's threads, if the file is whole and laid out as segtrace writes it.
///
/// A JSON string cannot hold a line break, so in that layout the indentation tells the structure.
pub(super) fn read_head(file: &File) -> Option<Report> {
    let length = file.metadata().ok()?.len();
    // Reading ahead would fetch many times what is needed.
    _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    let mut end = [0; 3];
    file.read_exact_at(&mut end, length.checked_sub(3)?).ok()?;
    if &end != b"\n}\n" {
        return None;
    }
    [8 << 10, 256 << 10].into_iter().find_map(|size| {
        let mut head = vec![0; length.min(size) as usize];
        file.read_exact_at(&mut head, 0).ok()?;
        head.truncate(start_of_threads(&head)?);
        head.extend(br#"]},"fallout":[],"timeline":[]}"#);
        read::parse(&head).ok()
    })
}

fn start_of_threads(head: &[u8]) -> Option<usize> {
    let after = |from: usize, text: &str| {
        Some(from + memmem::find(head.get(from..)?, text.as_bytes())? + text.len())
    };
    let origin = after(0, "\n  \"origin\": {\n    \"pid\": ")?;
    after(after(origin, "\n    \"signal\": ")?, "\n    \"threads\": [")
}
