//! The circumstances that hold whatever the cause.

use super::{Case, libraries};
use crate::report::{HandlerOutcome, Tag, Verdict};

pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    let handler = case.fault.and_then(|fault| fault.handler);
    let tags = [
        (Tag::AfterFork, case.origin.forked),
        (Tag::ReRaised, handler == Some(HandlerOutcome::ReRaised)),
        (Tag::Container, case.origin.in_container),
        (Tag::DeletedLibrary, libraries::deleted_in_stack(case).is_some()),
    ];
    verdict.tags.extend(tags.into_iter().filter_map(|(tag, holds)| holds.then_some(tag)));
    if handler == Some(HandlerOutcome::Exited) {
        let evidence =
            format!("A handler caught {} and exited, so the exit status hides it.", case.signal);
        verdict.evidence.push(evidence);
    }
}
