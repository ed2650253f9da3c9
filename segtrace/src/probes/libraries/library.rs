//! One file of code: who holds it, and whose worker is believed about it.
//!
//! Landmarks and probes go on the file, so they serve every user. But a worker may have been
//! subverted by another file that it has read, and a job can slip segtrace a look-alike to hold.
//! So each user's hold is inspected, and fresh workers settle whatever could harm another user.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use segtrace_common::FileInfo;

use crate::job_files::inspect::Findings;
use crate::job_files::inspector::Request;
use crate::model::User;

#[derive(Default)]
pub(super) struct Library {
    pub(super) info: FileInfo,
    /// One for each user and root folder, oldest first.
    pub(super) holds: Vec<Hold>,
    pub(super) believed: Option<(Findings, Trust)>,
    /// The user against whose share its landmarks count.
    pub(super) landmarks_of: Option<u32>,
    /// Its probes' [`segtrace_common::CallCookie::library`].
    pub(super) number: Option<u16>,
    /// A job of several processes runs this interpreter.
    pub(super) wants_exit_probes: bool,
}

pub(super) struct Hold {
    pub(super) user: User,
    pub(super) path: OsString,
    /// As it was when it was inspected.
    pub(super) info: FileInfo,
    pub(super) file: Arc<OwnedFd>,
    /// It has the very device and inode of the mapped file.
    pub(super) is_exact: bool,
    /// Rises from one hold to the next.
    pub(super) serial: u64,
    pub(super) has_failed: bool,
}

/// The greatest is believed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trust {
    fresh_worker: bool,
    is_exact: bool,
    serial: Reverse<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Judgement {
    pub(super) is_believed: bool,
    /// The holds, by index, that a fresh worker is to inspect.
    pub(super) to_check: Vec<usize>,
}

impl Hold {
    pub(super) fn request(&self, fresh_worker: bool) -> Request {
        let (user, file) = (self.user.clone(), Arc::clone(&self.file));
        Request { info: self.info, user, file, fresh_worker }
    }

    fn trust(&self, fresh_worker: bool) -> Trust {
        Trust { fresh_worker, is_exact: self.is_exact, serial: Reverse(self.serial) }
    }
}

impl Library {
    /// The hold that serves a process best. It may have changed its user or root since it mapped it.
    pub(super) fn file_for(&self, uid: u32, root: u64) -> Option<&Arc<OwnedFd>> {
        let rank = |hold: &&Hold| {
            (hold.user.uid == uid, hold.info.root == root, hold.is_exact, Reverse(hold.serial))
        };
        self.holds.iter().max_by_key(rank).map(|hold| &hold.file)
    }

    /// Weighs what a worker has found in the hold at `index`.
    pub(super) fn judge(
        &mut self,
        index: usize,
        found: &Findings,
        fresh_worker: bool,
    ) -> Judgement {
        let hold = &self.holds[index];
        let is_news = self.believed.as_ref().is_none_or(|(believed, trust)| {
            let could_win = hold.trust(true) > *trust;
            could_win && (believed != found || hold.is_exact && !trust.is_exact)
        });
        if !is_news {
            return Judgement::default();
        }
        // A probe in the wrong place would corrupt every process that maps the file.
        if !fresh_worker && (self.believed.is_some() || !found.gpu.functions.is_empty()) {
            return Judgement { is_believed: false, to_check: vec![index] };
        }
        let trust = hold.trust(fresh_worker);
        let has_overruled = self.believed.replace((found.clone(), trust)).is_some();
        let could_win = |&other: &usize| has_overruled && self.holds[other].trust(true) > trust;
        Judgement { is_believed: true, to_check: (0..self.holds.len()).filter(could_win).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a hold's used worker and a fresh one say, and whether the hold is exact.
    type Witness<'a> = (&'a Findings, &'a Findings, bool);

    /// All that is believed in turn, as one user after the other maps the file.
    fn beliefs(witnesses: &[Witness]) -> Vec<Findings> {
        let (mut library, mut beliefs) = (Library::default(), Vec::new());
        for (index, &(_, _, is_exact)) in witnesses.iter().enumerate() {
            let file = Arc::new(tempfile::tempfile().unwrap().into());
            let (user, path, info, has_failed) = Default::default();
            let serial = index as u64;
            library.holds.push(Hold { user, path, info, file, is_exact, serial, has_failed });
            let mut asked = vec![(index, false)];
            while let Some((index, is_fresh)) = asked.pop() {
                let found = if is_fresh { witnesses[index].1 } else { witnesses[index].0 };
                let judgement = library.judge(index, found, is_fresh);
                beliefs.extend(judgement.is_believed.then(|| found.clone()));
                asked.extend(judgement.to_check.into_iter().map(|index| (index, true)));
            }
        }
        beliefs
    }

    fn landmark(at: u64) -> Findings {
        let mut findings = Findings::default();
        findings.landmarks.abort_message = at;
        findings
    }

    /// Whether it comes first or last, a subverted worker does not decide for another user.
    #[test]
    fn a_false_answer_is_overruled() {
        let (truth, lie) = (&landmark(1), &landmark(2));
        let (honest, subverted) = ((truth, truth, true), (lie, truth, true));
        assert_eq!(beliefs(&[subverted, honest]).last(), Some(truth));
        assert_eq!(beliefs(&[honest, subverted]).last(), Some(truth));
    }

    /// Nor does a look-alike file, though even a fresh worker reads it wrong.
    #[test]
    fn a_look_alike_is_overruled() {
        let (truth, lie) = (&landmark(1), &landmark(2));
        let forged = (lie, lie, false);
        assert_eq!(beliefs(&[forged, (truth, truth, true)]).last(), Some(truth));
        assert_eq!(beliefs(&[(truth, truth, true), forged]).last(), Some(truth));
        assert_eq!(beliefs(&[(truth, truth, false), forged]).last(), Some(truth));
    }

    /// Only a fresh worker's probes are ever attached, and once for all who agree.
    #[test]
    fn probes_need_a_fresh_worker() {
        let [truth, lie] = [16, 17].map(|offset| {
            let mut findings = Findings::default();
            findings.gpu.functions.push((0, offset));
            findings
        });
        let witnesses = [(&lie, &truth, true), (&truth, &truth, true)];
        assert_eq!(beliefs(&witnesses), std::slice::from_ref(&truth));
    }
}
