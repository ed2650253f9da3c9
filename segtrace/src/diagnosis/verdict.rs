//! How a rule writes its verdict.

use crate::report::{Cause, Confidence, PointsTo, Usage, Verdict, units};

impl Verdict {
    /// `summary` is one sentence that starts with the cause in plain words.
    pub(super) fn new(cause: Cause, confidence: Confidence, summary: impl Into<String>) -> Self {
        Self { cause, confidence, summary: summary.into(), ..Self::default() }
    }

    /// For a verdict that does not point where its cause usually does.
    pub(super) fn pointing_to(self, points_to: PointsTo) -> Self {
        Self { points_to: Some(points_to), ..self }
    }

    /// Adds a sentence of evidence.
    pub(super) fn because(mut self, evidence: impl Into<String>) -> Self {
        self.evidence.push(evidence.into());
        self
    }

    /// Adds the evidence that there is: an `Option` or a list.
    pub(super) fn because_of(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    /// Adds advice. It is read after "Try: ", so it starts in lower case.
    pub(super) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }
}

pub(crate) fn points_to(cause: Cause) -> PointsTo {
    match cause {
        Cause::OomKill
        | Cause::ShmExhausted
        | Cause::CudaOutOfMemory
        | Cause::ResourceLimit
        | Cause::DiskFull => PointsTo::Resources,
        Cause::Killed => PointsTo::Outside,
        Cause::GpuFault => PointsTo::Host,
        Cause::Unknown => PointsTo::Unknown,
        _ => PointsTo::Program,
    }
}

/// `text` as the start of a sentence.
pub(crate) fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// `a`, `a and b`, `a, b and c`, or the first `most` and a count of the rest.
pub(crate) fn listed(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    if items.len() > most {
        let rest = items.drain(most..).count();
        items.push(format!("{} more", units::count(rest)));
    }
    match items.split_last() {
        Some((last, before @ [_, ..])) => format!("{} and {last}", before.join(", ")),
        _ => items.concat(),
    }
}

/// `3.9 MiB of 4 MiB`
pub(crate) fn share(usage: Usage) -> String {
    let [used, limit] = [usage.used_bytes, usage.limit_bytes].map(|size| units::bytes(size.get()));
    format!("{used} of {limit}")
}

/// What a program said, on one line and of bounded length.
pub(crate) fn quoted(message: &str) -> String {
    const MOST_CHARACTERS: usize = 300;
    let line = message.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let start: String = line.chars().take(MOST_CHARACTERS).collect();
    let cut = if start.len() < message.trim().len() { "…" } else { "" };
    format!("\"{}{cut}\"", start.trim_end_matches('.'))
}
