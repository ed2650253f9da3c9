//! The stored count of the repeats of a crash.
//!
//! The count lies beside the latest report of that crash from this host. So no two hosts write the
//! same file, and whoever may read the report may read the count.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{REPEATS_FILE, Store, Summary, folder, host_part, prune, time_of_id};
use crate::report::Count;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeats {
    pub count: Count,
    pub last: Timestamp,
}

impl Repeats {
    pub(crate) fn read(incident: &Path) -> Option<Self> {
        let path = incident.join(REPEATS_FILE);
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        serde_json::from_reader(io::BufReader::new(file.take(4096))).ok()
    }
}

/// What an earlier segtrace on `host` has stored within `period`, oldest first.
pub(super) fn recall(store: &Store, host: &str, period: Duration) -> Vec<Summary> {
    let Ok(output) = File::open(&store.path) else { return Vec::new() };
    let (now, from_here) = (Timestamp::now(), format!("Z-{}-", host_part(host)));
    let is_recent = |id: &String| {
        time_of_id(id).is_some_and(|it| now.duration_since(it).unsigned_abs() < period)
    };
    let ids = prune::ids(&output, "").into_iter().flatten();
    let summaries = (ids.filter(|id| id.contains(&from_here) && is_recent(id)))
        .filter_map(|id| summary(&store.path.join(&id)).filter(|it| it.id == id));
    let mut summaries: Vec<_> = summaries.filter(|it| it.host.name == host).collect();
    summaries.sort_by_key(|summary| summary.time);
    summaries
}

/// Root may be refused an incident that was written as its owner.
fn summary(incident: &Path) -> Option<Summary> {
    let read = || Summary::read(incident).map_err(io::Error::other);
    read().or_else(|_| folder::as_owner(&incident.symlink_metadata()?, read)).ok()
}
