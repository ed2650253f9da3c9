//! Counts the repeats of a crash that are not stored.
//!
//! The count lies beside the latest report of that crash from this host. So no two hosts write the
//! same file, and whoever may read the report may read the count.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keeper::Chore;
use super::{REPEATS_FILE, REPORT_FILE, Store, Summary, folder, host_part, prune, time_of_id};
use crate::report::Count;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repeats {
    pub count: Count,
    pub last: Timestamp,
}

impl Repeats {
    pub fn read(incident: &Path) -> Option<Self> {
        let path = incident.join(REPEATS_FILE);
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        serde_json::from_reader(io::BufReader::new(file.take(4096))).ok()
    }

    /// The count of an incident that has been removed goes with it.
    pub(super) fn write(self, store: &Store, id: &str, owner: (u32, u32)) -> io::Result<()> {
        let bytes = serde_json::to_vec(&self)?;
        store.write(id, owner, &[(REPEATS_FILE, &bytes)], |staging| staging.add_to(id).map(drop))
    }
}

/// What the incidents that repeat each other share.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    /// What is known without stacks. Several crashes may have one family.
    pub family: String,
    /// None if only the stacks could tell, and they have not.
    pub crash: Option<String>,
}

/// Decides which incidents of this host are stored: `most` of a kind in any `period`.
pub struct RepeatLimit {
    most: usize,
    period: Duration,
    /// Oldest first.
    admitted: Vec<Admitted>,
}

struct Admitted {
    kind: Kind,
    id: String,
    time: Timestamp,
    /// It has been saved, or that has failed.
    settled: bool,
    repeats: Option<Repeats>,
}

impl RepeatLimit {
    pub fn new(most: usize, period: Duration) -> Self {
        Self { most, period, admitted: Vec::new() }
    }

    /// Goes on from what an earlier segtrace on `host` has stored.
    pub fn recall(&mut self, store: &Store, host: &str, kind: impl Fn(&Summary) -> Kind) {
        let Ok(output) = File::open(&store.path) else { return };
        let (now, from_here) = (Timestamp::now(), format!("Z-{}-", host_part(host)));
        let is_recent = |id: &String| time_of_id(id).is_some_and(|it| within(self.period, it, now));
        let ids = prune::ids(&output, "").into_iter().flatten();
        let summaries = (ids.filter(|id| id.contains(&from_here) && is_recent(id)))
            .filter_map(|id| summary(&store.path.join(&id)).filter(|it| it.id == id));
        let mut summaries: Vec<_> = summaries.filter(|it| it.host.name == host).collect();
        summaries.sort_by_key(|summary| summary.time);
        for summary in summaries {
            let kind = kind(&summary);
            let Summary { id, time, repeats, .. } = summary;
            self.admitted.push(Admitted { kind, id, time, settled: true, repeats });
        }
    }

    /// Whether the incident `id` is to be stored. Ask again when more is known: its kind may change.
    pub fn admit(&mut self, store: &Store, kind: &Kind, id: &str, time: Timestamp) -> bool {
        if self.admitted.iter().any(|it| it.id == id && it.kind == *kind) {
            return true;
        }
        self.admitted.retain(|it| it.id != id && within(self.period, it.time, time));
        let is_alike = self.likeness(kind);
        // Nothing is counted as the repeat of a report that is gone.
        while let Some(latest) = self.admitted.iter().rposition(|it| it.settled && is_alike(it))
            && !store.path.join(&self.admitted[latest].id).join(REPORT_FILE).exists()
        {
            self.admitted.remove(latest);
        }
        let (told, untold): (Vec<_>, Vec<_>) =
            self.admitted.iter().filter(|it| is_alike(it)).partition(|it| it.kind.crash.is_some());
        let is_within = told.len() + untold.len() < self.most;
        // Reports without stacks must not take the places of all that have them.
        let has_room = match kind.crash {
            Some(_) => is_within || told.is_empty(),
            None => is_within && untold.len() < self.most.div_ceil(2),
        };
        if has_room {
            let (kind, id) = (kind.clone(), id.to_owned());
            self.admitted.push(Admitted { kind, id, time, settled: false, repeats: None });
        }
        has_room
    }

    /// An incident without stacks is taken for its family's commonest crash, and may be any of them.
    fn likeness(&self, kind: &Kind) -> impl Fn(&Admitted) -> bool + use<> {
        let commonest = || {
            let mut counts = BTreeMap::new();
            let relatives = self.admitted.iter().filter(|it| it.kind.family == kind.family);
            for crash in relatives.filter_map(|it| it.kind.crash.as_ref()) {
                *counts.entry(crash).or_insert(0) += 1;
            }
            counts.into_iter().max_by_key(|&(_, count)| count).map(|(crash, _)| crash.clone())
        };
        let (family, crash) = (kind.family.clone(), kind.crash.clone().or_else(commonest));
        move |it| match it.kind.crash {
            Some(_) => it.kind.crash == crash,
            None => it.kind.family == family,
        }
    }

    /// Follows an amendment, whose stacks may have shown which crash a stored incident is.
    pub fn reclassify(&mut self, id: &str, kind: Kind) {
        if let Some(admitted) = self.admitted.iter_mut().find(|it| it.id == id) {
            admitted.kind = kind;
        }
    }

    /// Gives back the place of an incident that will not be saved under this id.
    pub fn withdraw(&mut self, id: &str) {
        self.admitted.retain(|it| it.id != id);
    }

    /// Follows the attempt to save an admitted incident.
    pub fn settle(&mut self, store: &Store, id: &str, owner: (u32, u32)) {
        for admitted in self.admitted.iter_mut().filter(|it| it.id == id) {
            admitted.settled = true;
            admitted.store_count(store, owner);
        }
    }

    /// Counts an incident that was not admitted. Gives the id that it repeats, and that one's count.
    pub fn count(
        &mut self,
        store: &Store,
        kind: &Kind,
        time: Timestamp,
        owner: (u32, u32),
    ) -> Option<(&str, u64)> {
        let is_alike = self.likeness(kind);
        let alike = self.admitted.iter_mut().filter(|it| is_alike(it));
        let latest = alike.max_by_key(|it| (it.settled, it.kind.crash.is_some()))?;
        let (before, last) = latest.repeats.map_or((0, time), |it| (it.count.get(), it.last));
        latest.repeats = Some(Repeats { count: (before + 1).into(), last: last.max(time) });
        latest.store_count(store, owner);
        Some((&latest.id, before + 1))
    }
}

impl Admitted {
    fn store_count(&self, store: &Store, owner: (u32, u32)) {
        if let (true, Some(repeats), Some(keeper)) = (self.settled, self.repeats, &store.keeper) {
            keeper.ask(Chore::Count { id: self.id.clone(), owner, repeats });
        }
    }
}

/// Root may be refused an incident that was written as its owner.
fn summary(incident: &Path) -> Option<Summary> {
    let read = || Summary::read(incident).map_err(io::Error::other);
    read().or_else(|_| folder::as_owner(&incident.symlink_metadata()?, read)).ok()
}

fn within(period: Duration, earlier: Timestamp, later: Timestamp) -> bool {
    later.duration_since(earlier).unsigned_abs() < period
}
