//! Holds what is yet to be written, within a budget that users share fairly.

use std::collections::VecDeque;
use std::io;

use super::{PROFILE_ENDING, PROFILES_FOLDER, REPEATS_FILE, Repeats, Store};

/// Packed, as parcels are, this is some thousands of reports.
const BUDGET_BYTES: usize = 24 << 20;
/// What the spool and its user keep beside a parcel's files.
const OVERHEAD_BYTES: usize = 4096;

/// Files that are written together.
pub(crate) struct Parcel {
    pub(super) label: Label,
    owner: (u32, u32),
    /// Each is packed.
    files: Vec<(String, Vec<u8>)>,
    /// An attempt to write it has failed.
    pub(super) has_failed: bool,
}

/// In the order in which parcels give way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Content {
    Profile,
    /// Files that are added to an incident, unless it has been removed.
    Addition,
    Report,
}

#[derive(Clone, Debug)]
pub(super) struct Label {
    pub content: Content,
    pub id: String,
    pub revision: u32,
}

impl Parcel {
    pub(crate) fn report<N: Into<String>>(
        id: &str,
        revision: u32,
        owner: (u32, u32),
        files: impl IntoIterator<Item = (N, Vec<u8>)>,
    ) -> io::Result<Self> {
        Self::new(Label { content: Content::Report, id: id.into(), revision }, owner, files)
    }

    pub(crate) fn profile(id: &str, owner: (u32, u32), pprof: Vec<u8>) -> io::Result<Self> {
        let label = Label { content: Content::Profile, id: id.into(), revision: 0 };
        Self::new(label, owner, [(format!("{id}{PROFILE_ENDING}"), pprof)])
    }

    /// The count that lies beside the report `id`.
    pub(crate) fn repeats(id: &str, owner: (u32, u32), repeats: Repeats) -> io::Result<Self> {
        let label = Label { content: Content::Addition, id: id.into(), revision: 0 };
        Self::new(label, owner, [(REPEATS_FILE, serde_json::to_vec(&repeats)?)])
    }

    /// For a revision that comes so late that its incident may have been removed on purpose.
    pub(crate) fn only_if_stored(self) -> Self {
        Self { label: Label { content: Content::Addition, ..self.label }, ..self }
    }

    fn new<N: Into<String>>(
        label: Label,
        owner: (u32, u32),
        files: impl IntoIterator<Item = (N, Vec<u8>)>,
    ) -> io::Result<Self> {
        let pack = |(name, bytes): (N, Vec<u8>)| Ok((name.into(), crate::model::pack(&bytes)?));
        let files = files.into_iter().map(pack).collect::<io::Result<_>>()?;
        Ok(Self { label, owner, files, has_failed: false })
    }

    pub(super) fn write_to(&self, store: &Store) -> anyhow::Result<()> {
        let unpack = |(name, packed): &'_ (String, Vec<u8>)| {
            Ok((name.clone(), crate::model::unpack(packed)?))
        };
        let files: Vec<_> = self.files.iter().map(unpack).collect::<io::Result<_>>()?;
        let id = &self.label.id;
        match self.label.content {
            Content::Report => store.save(id, self.owner, files).map(drop),
            Content::Profile => store.save(PROFILES_FOLDER, self.owner, files).map(drop),
            Content::Addition => {
                let files: Vec<_> = files.iter().map(|(name, bytes)| (&**name, &**bytes)).collect();
                Ok(store.write(id, self.owner, &files, |staging| staging.add_to(id).map(drop))?)
            }
        }
    }

    fn replaces(&self, other: &Self) -> bool {
        (&self.label.content, &self.label.id) == (&other.label.content, &other.label.id)
            && self.files.iter().map(|it| &it.0).eq(other.files.iter().map(|it| &it.0))
    }

    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.files.iter().map(|(_, packed)| packed.len()).sum::<usize>()
    }
}

pub(super) struct Spool {
    parcels: VecDeque<Parcel>,
    budget: usize,
}

impl Default for Spool {
    fn default() -> Self {
        Self { parcels: VecDeque::new(), budget: BUDGET_BYTES }
    }
}

impl Spool {
    /// Takes the place of an earlier version. Gives those that had to make room.
    pub(crate) fn push(&mut self, parcel: Parcel) -> Vec<Label> {
        match self.parcels.iter_mut().find(|held| parcel.replaces(held)) {
            Some(held) => *held = parcel,
            None => self.parcels.push_back(parcel),
        }
        std::iter::from_fn(|| self.take_excess()).map(|parcel| parcel.label).collect()
    }

    /// Takes back one that could not be written, unless a later version has come meanwhile.
    pub(crate) fn put_back(&mut self, parcel: Parcel) -> Vec<Label> {
        if self.parcels.iter().any(|held| held.replaces(&parcel)) {
            return Vec::new();
        }
        self.push(Parcel { has_failed: true, ..parcel })
    }

    /// One that has not been tried, or else, if it is time to `retry`, any.
    pub(crate) fn pop(&mut self, retry: bool) -> Option<Parcel> {
        let untried = self.parcels.iter().position(|parcel| !parcel.has_failed);
        self.parcels.remove(untried.or(retry.then_some(0))?)
    }

    pub(crate) fn len(&self) -> usize {
        self.parcels.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Has each tried once more without a pause.
    pub(crate) fn forget_failures(&mut self) {
        self.parcels.iter_mut().for_each(|parcel| parcel.has_failed = false);
    }

    /// Of the user who holds most, the least needed and then the newest. A user's last one stays.
    fn take_excess(&mut self) -> Option<Parcel> {
        if self.parcels.iter().map(Parcel::bytes).sum::<usize>() <= self.budget {
            return None;
        }
        let sizes = self.parcels.iter().map(|parcel| (parcel.owner.0, parcel.bytes()));
        let (uid, _) = crate::model::largest_user(sizes).filter(|&(_, count)| count > 1)?;
        let theirs = self.parcels.iter().enumerate().rev().filter(|(_, it)| it.owner.0 == uid);
        let (index, _) = theirs.min_by_key(|(_, it)| &it.label.content)?;
        self.parcels.remove(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(id: &str, revision: u32, uid: u32) -> Parcel {
        Parcel::report(id, revision, (uid, uid), [("report.json", Vec::new())]).unwrap()
    }

    fn drained(spool: &mut Spool) -> Vec<(String, u32)> {
        std::iter::from_fn(|| spool.pop(true)).map(|it| (it.label.id, it.label.revision)).collect()
    }

    /// A user's flood costs that user's profiles and newest reports, and nobody else's.
    #[test]
    fn the_largest_user_makes_room() {
        let mut spool = Spool { budget: 4 * OVERHEAD_BYTES - 1, ..Spool::default() };
        let profile = Parcel::profile("p", (1, 1), Vec::new()).unwrap();
        let parcels = [profile, report("a", 1, 1), report("b", 1, 1), report("c", 1, 1)];
        let dropped = (parcels.into_iter().chain([report("other", 1, 2)]))
            .flat_map(|parcel| spool.push(parcel))
            .map(|label| label.id);
        assert_eq!(Vec::from_iter(dropped), ["p", "c"]);
        assert_eq!(drained(&mut spool), [("a".into(), 1), ("b".into(), 1), ("other".into(), 1)]);
    }

    /// One that failed waits behind the others, and never overwrites its amendment.
    #[test]
    fn the_latest_revision_is_written() {
        let mut spool = Spool::default();
        spool.push(report("a", 2, 1));
        spool.put_back(report("a", 1, 1));
        spool.put_back(report("b", 1, 1));
        assert_eq!(spool.pop(false).map(|it| it.label.revision), Some(2));
        assert!(spool.pop(false).is_none());
        assert_eq!(drained(&mut spool), [("b".into(), 1)]);
    }
}
