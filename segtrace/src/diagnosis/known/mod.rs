//! Applies what is known of libraries. The knowledge itself is in [`table`].

mod table;

use super::{Case, frames, generated, mapped_files, messages};
use crate::report::{Cause, Verdict};

struct Row {
    /// All must hold.
    signs: &'static [Sign],
    /// A cause and a summary to take the place of the general ones.
    instead: Option<(Cause, &'static str)>,
    meaning: &'static str,
    advice: &'static str,
}

/// One with a list holds if any of the list does.
enum Sign {
    /// Words on stderr, in an abort's message or in an exception.
    Said(&'static [&'static str]),
    /// Words on stderr, however long ago.
    Warned(&'static str),
    /// Part of the name of a function on the failing stack.
    Within(&'static str),
    /// Part of the path of the mapped file that a bus error lay in.
    File(&'static [&'static str]),
    /// Part of the path of the culprit's module.
    Module(&'static [&'static str]),
    /// Part of the path of a module that any thread is inside: it can damage another's memory.
    Running(&'static str),
    CompiledBy(&'static str),
    Is(&'static [Cause]),
    Forked,
    /// It was near none of its limits.
    WithinLimits,
}

impl Sign {
    fn holds(&self, case: &Case, cause: Cause) -> bool {
        let has = |text: Option<&String>, parts: &[&str]| {
            text.is_some_and(|it| parts.iter().any(|part| it.contains(part)))
        };
        match *self {
            Self::Said(words) => words.iter().any(|words| messages::has_said(case, words)),
            Self::Warned(words) => case.origin.last_lines.iter().any(|line| line.contains(words)),
            Self::Within(name) => frames::above_python(case.frames)
                .iter()
                .any(|it| has(it.function.as_ref(), &[name])),
            Self::File(parts) => {
                has(mapped_files::touched(case).map(|(file, _)| &file.path), parts)
            }
            Self::Module(parts) => {
                frames::culprit(case.frames).is_some_and(|it| has(it.module.as_ref(), parts))
            }
            Self::Running(part) => {
                let mut frames = case.origin.threads.iter().flat_map(|it| &it.frames);
                frames.any(|it| has(it.module.as_ref(), &[part]))
            }
            Self::CompiledBy(compiler) => generated::compiler(case) == Some(compiler),
            Self::Is(causes) => causes.contains(&cause),
            Self::WithinLimits => case.origin.limits.is_empty(),
            Self::Forked => case.origin.forked,
        }
    }
}

/// The first row that fits explains the failure, and its advice replaces the general advice.
pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    let Some(row) = row_for(case, verdict.cause) else { return };
    if let Some((cause, summary)) = row.instead {
        (verdict.cause, verdict.summary) = (cause, summary.into());
    }
    verdict.evidence.push(row.meaning.into());
    verdict.advice = vec![row.advice.into()];
}

pub(crate) fn explains(case: &Case, cause: Cause) -> bool {
    row_for(case, cause).is_some()
}

fn row_for(case: &Case, cause: Cause) -> Option<&'static Row> {
    let fits = |row: &&Row| row.signs.iter().all(|sign| sign.holds(case, cause));
    table::ROWS.iter().find(fits).filter(|_| case.has_failed_in_place())
}
