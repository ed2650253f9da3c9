//! The few facts about an incident that a listing needs, stored beside its report.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};

use super::read::{self, ReadError};
use super::{Repeats, SUMMARY_FILE};
use crate::report::{FORMAT, Host, Job, Report, Role, Verdict};

/// How much of a report's start the checksum covers. Its id and its revision come first.
const CHECKED_BYTES: usize = 8 << 10;
const MOST_BYTES: u64 = 1 << 20;
/// A report that was written longer than this after its summary has been changed since.
const WRITTEN_WITHIN: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct SummaryFile {
    checksum: u32,
    summary: Summary,
}

/// A member that is added here makes the stored summaries stale, so it is read from the reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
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
    #[serde(skip)]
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
    pub(crate) fn read(path: &Path) -> Result<Self, ReadError> {
        Ok(Self::read_with_owner(path)?.0)
    }

    /// Also gives the user who could have written the file.
    pub(super) fn read_with_owner(path: &Path) -> Result<(Self, u32), ReadError> {
        let file = read::open(path)?;
        let summary = match Self::stored_beside(path, &file) {
            Some(summary) => summary,
            None => read::parse_file(&file)?.into(),
        };
        Ok((Self { repeats: Repeats::read(path), ..summary }, file.metadata()?.uid()))
    }

    /// The summary's file for a `report` that is stored as `json`.
    pub(crate) fn file_of(report: &Report, json: &[u8]) -> io::Result<Vec<u8>> {
        let summary = Self::from(report);
        let checksum =
            summary.checksum(&json[..json.len().min(CHECKED_BYTES)], json.len() as u64)?;
        Ok(serde_json::to_vec(&SummaryFile { checksum, summary })?)
    }

    /// None unless the incident has a summary that is whole, and of this very `report`.
    pub(super) fn stored_beside(incident: &Path, report: &File) -> Option<Self> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let file = File::options().read(true).custom_flags(flags).open(incident.join(SUMMARY_FILE));
        let file = file.ok()?;
        let (own, reports) = (file.metadata().ok()?, report.metadata().ok()?);
        let delay = reports.modified().ok()?.duration_since(own.modified().ok()?);
        if own.uid() != reports.uid() || delay.is_ok_and(|delay| delay > WRITTEN_WITHIN) {
            return None;
        }
        let mut bytes = Vec::with_capacity(own.len().min(MOST_BYTES) as usize);
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        let SummaryFile { checksum, summary } = serde_json::from_slice(&bytes).ok()?;

        let mut start = vec![0; reports.len().min(CHECKED_BYTES as u64) as usize];
        // Reading ahead would fetch many times what is needed.
        _ = posix_fadvise(report, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        let read = report.read_exact_at(&mut start, 0);
        _ = posix_fadvise(report, 0, 0, PosixFadviseAdvice::POSIX_FADV_NORMAL);
        (read.is_ok() && summary.checksum(&start, reports.len()).ok()? == checksum)
            .then_some(summary)
    }

    /// Of the summary as this release writes it, and not of the bytes that were read: one with
    /// other members or unknown values does not pass.
    fn checksum(&self, report_start: &[u8], report_bytes: u64) -> io::Result<u32> {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(format!("{FORMAT} {report_bytes} ").as_bytes());
        checksum.update(report_start);
        checksum.update(&serde_json::to_vec(self)?);
        Ok(checksum.finalize())
    }
}
