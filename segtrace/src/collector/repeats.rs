//! Decides which incidents of this host are stored: so many of a kind in any period.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::store::{Repeats, Summary};

/// Crashes of one program that come this close together are a loop.
const LOOP_WITHIN: Duration = Duration::from_secs(10);

/// Of each user's stored incidents, unless `--max-repeats` needs more. The oldest is forgotten.
const MOST_REMEMBERED: usize = 2048;

/// What the incidents that repeat each other share.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kind {
    uid: u32,
    /// What is known without stacks. Several crashes may have one family.
    family: String,
    /// None if only the stacks could tell, and they have not.
    crash: Option<String>,
}

impl Kind {
    /// Users cannot read each other's reports, so each has a limit of their own.
    pub(crate) fn of(Summary { uid, verdict, signal, .. }: &Summary, lacks_stacks: bool) -> Self {
        let (scope, is_known) = (&verdict.scope, !lacks_stacks || !verdict.scope.is_empty());
        Self {
            uid: *uid,
            family: format!("{uid} {signal:?} {scope} {}", verdict.program),
            crash: is_known.then(|| format!("{uid} {scope} {}", verdict.signature)),
        }
    }
}

pub(crate) struct RepeatLimit {
    most: usize,
    period: Duration,
    /// Oldest first.
    admitted: Vec<Admitted>,
}

pub(crate) struct Admitted {
    kind: Kind,
    pub id: String,
    time: Timestamp,
    /// When the last of its kind came, stored or not.
    last_seen: Timestamp,
    pub is_stored: bool,
    pub repeats: Option<Repeats>,
}

impl RepeatLimit {
    pub(crate) fn new(most: usize, period: Duration) -> Self {
        Self { most, period, admitted: Vec::new() }
    }

    /// Goes on from what an earlier segtrace has stored.
    pub(crate) fn recall(&mut self, summaries: Vec<Summary>) {
        let recalled = summaries.into_iter().map(|summary| {
            let (kind, Summary { id, time, repeats, .. }) = (Kind::of(&summary, false), summary);
            Admitted { kind, id, time, last_seen: time, is_stored: true, repeats }
        });
        self.admitted.splice(..0, recalled);
    }

    /// Whether the incident `id` is to be stored. Ask again when more is known: its kind may change.
    /// One that `was_crowded_out` will never have its stacks.
    pub(crate) fn admit(
        &mut self,
        kind: &Kind,
        id: &str,
        time: Timestamp,
        was_crowded_out: bool,
    ) -> bool {
        self.admitted.retain(|it| within(self.period, it.time, time));
        let is_in_loop = |it: &Admitted| {
            it.kind.family == kind.family
                && it.kind.crash.is_some()
                && within(LOOP_WITHIN, it.last_seen, time)
        };
        // It would only be listed as a second crash that has no name.
        let adds_nothing =
            was_crowded_out && kind.crash.is_none() && self.admitted.iter().any(is_in_loop);
        if !adds_nothing && self.admitted.iter().any(|it| it.id == id && it.kind == *kind) {
            return true;
        }
        self.withdraw(id);
        let is_alike = self.likeness(kind);
        let (told, untold): (Vec<_>, Vec<_>) =
            self.admitted.iter().filter(|it| is_alike(it)).partition(|it| it.kind.crash.is_some());
        let is_within = told.len() + untold.len() < self.most;
        // Reports without stacks must not take the places of all that have them.
        let has_room = match kind.crash {
            Some(_) => is_within || told.is_empty(),
            None => is_within && untold.len() < self.most.div_ceil(2) && !adds_nothing,
        };
        if has_room {
            let is_theirs = |it: &Admitted| it.kind.uid == kind.uid;
            let most = MOST_REMEMBERED.max(self.most.saturating_mul(2));
            if self.admitted.iter().filter(|it| is_theirs(it)).count() >= most {
                _ = self.admitted.extract_if(.., |it| is_theirs(it)).next();
            }
            let (kind, id) = (kind.clone(), id.to_owned());
            let (last_seen, is_stored, repeats) = (time, false, None);
            self.admitted.push(Admitted { kind, id, time, last_seen, is_stored, repeats });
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

    /// The stored incidents of this kind, newest first.
    pub(crate) fn stored_like(&self, kind: &Kind) -> Vec<String> {
        let is_alike = self.likeness(kind);
        let alike = self.admitted.iter().rev().filter(|it| it.is_stored && is_alike(it));
        alike.map(|it| it.id.clone()).collect()
    }

    /// Follows an amendment, whose stacks may have shown which crash a stored incident is.
    pub(crate) fn reclassify(&mut self, id: &str, kind: Kind) {
        if let Some(admitted) = self.admitted.iter_mut().find(|it| it.id == id) {
            admitted.kind = kind;
        }
    }

    /// Gives back the place of an incident that is not stored under this id.
    pub(crate) fn withdraw(&mut self, id: &str) {
        self.admitted.retain(|it| it.id != id);
    }

    /// Gives the repeats that were counted meanwhile.
    pub(crate) fn note_stored(&mut self, id: &str) -> Option<Repeats> {
        let admitted = self.admitted.iter_mut().find(|it| it.id == id)?;
        admitted.is_stored = true;
        admitted.repeats
    }

    /// Counts incidents that are not stored. Gives the one that they repeat.
    pub(crate) fn count(&mut self, kind: &Kind, time: Timestamp, more: u64) -> Option<&Admitted> {
        let is_alike = self.likeness(kind);
        let alike = self.admitted.iter_mut().filter(|it| is_alike(it));
        let latest = alike.max_by_key(|it| (it.kind.crash.is_some(), it.is_stored))?;
        let (before, last) = latest.repeats.map_or((0, time), |it| (it.count.get(), it.last));
        latest.repeats = Some(Repeats { count: (before + more).into(), last: last.max(time) });
        latest.last_seen = latest.last_seen.max(time);
        Some(latest)
    }
}

fn within(period: Duration, earlier: Timestamp, later: Timestamp) -> bool {
    later.duration_since(earlier).unsigned_abs() < period
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn kind(crash: &str) -> Kind {
        Kind { uid: 0, family: "family".into(), crash: (!crash.is_empty()).then(|| crash.into()) }
    }

    /// The limit holds for one kind and one period, and a report that is gone gives its place back.
    #[test]
    fn limits_repeats() {
        let mut limit = RepeatLimit::new(2, HOUR);
        let asked = [("a", "1"), ("a", "2"), ("a", "3"), ("b", "4")];
        let answers = asked.map(|(crash, id)| limit.admit(&kind(crash), id, NOW, false));
        assert_eq!(answers, [true, true, false, true]);
        assert_eq!(limit.count(&kind("a"), NOW, 1).map(|it| &*it.id), Some("2"));
        assert_eq!(limit.note_stored("2").map(|it| it.count.get()), Some(1));
        assert_eq!(limit.stored_like(&kind("a")), ["2"]);

        limit.withdraw("2");
        assert!(limit.admit(&kind("a"), "5", NOW, false));
        assert!(!limit.admit(&kind("a"), "6", NOW, false));
        assert!(limit.admit(&kind("a"), "7", NOW + HOUR, false));
    }

    /// An incident that turns out to be of another kind gives its place back.
    #[test]
    fn follows_a_change_of_kind() {
        let mut limit = RepeatLimit::new(1, HOUR);
        let asked = [("a", "1"), ("a", "2"), ("a", "1"), ("b", "1"), ("a", "2")];
        let answers = asked.map(|(crash, id)| limit.admit(&kind(crash), id, NOW, false));
        assert_eq!(answers, [true, false, true, true, true]);
    }

    /// A loop has one limit whether or not its stacks are read, and some of what is stored has them.
    /// One whose stacks are late is `-`, and one that was crowded out `x`.
    #[test]
    fn limits_a_loop_whose_stacks_are_missing() {
        for (most, asked, expected) in [
            (4, "----aaaab", "--aab"),
            (4, "aaa--aa", "aaa-"),
            (4, "aaaa--", "aaaa"),
            (1, "--aa", "-a"),
            (9, "xaxxa", "xaa"),
        ] {
            let mut limit = RepeatLimit::new(most, HOUR);
            let admitted = asked.char_indices().filter(|&(id, crash)| {
                let kind = kind(&crash.to_string().replace(['-', 'x'], ""));
                limit.admit(&kind, &id.to_string(), NOW, crash == 'x')
            });
            assert_eq!(String::from_iter(admitted.map(|(_, crash)| crash)), expected);
        }
    }
}
