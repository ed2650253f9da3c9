//! The samples as a flame graph that hangs from its roots. flame.js only adds zooming.

use std::collections::BTreeSet;

use maud::{Markup, html};

use crate::report::{FrameKind, Profile, Sample};
use crate::views::wording::plumbing::telling;
use crate::views::wording::who::Names;
use crate::views::{group_by, sampled, units};

const ROW_HEIGHT: usize = 20;
/// The widest are kept, so a box never lacks the one above it.
const MOST_BOXES: usize = 4000;

/// A process group or a frame: its class in charts.css, and its text.
type Label = (&'static str, String);

#[derive(Debug, PartialEq)]
pub(crate) struct Span {
    pub label: Label,
    pub depth: usize,
    /// In samples from the left edge.
    pub start: usize,
    pub samples: usize,
}

pub(crate) fn graph(profile: &Profile, names: &Names) -> Markup {
    let mut spans = spans(profile, names);
    spans.sort_by_key(|span| (std::cmp::Reverse(span.samples), span.depth));
    let left_out = spans.len().saturating_sub(MOST_BOXES);
    spans.truncate(MOST_BOXES);
    let rows = spans.iter().map(|span| span.depth + 1).max().unwrap_or(0);
    let percent =
        |samples| format!("{:.4}%", 100.0 * samples as f64 / profile.samples.len() as f64);
    html! {
        div.legend {
            span.key.process { "process" } span.key.python { "Python" } span.key.native { "native" }
            span.hint.scripted hidden { "Click a frame to widen it, and the top row to go back" }
        }
        div.scroll tabindex="0" {
            svg #flame width="100%" height=(rows * ROW_HEIGHT) {
                @for Span { label: (class, text), depth, start, samples } in &spans {
                    // A nested svg cuts its text off at its edge.
                    svg class=(class) x=(percent(*start)) y=(depth * ROW_HEIGHT)
                        width=(percent(*samples)) height=(ROW_HEIGHT) {
                        title {
                            (text) ": " (units::counted(*samples, "sample")) ", " (share(*samples, profile))
                        }
                        rect width="100%" height="100%" rx="3" {}
                        text x="6" y="14" { (text) }
                    }
                }
            }
        }
        @if left_out > 0 { p.faint { "… " (units::counted(left_out, "narrower frame")) ", in report.json" } }
    }
}

pub(crate) fn share(samples: usize, profile: &Profile) -> String {
    format!("{:.1}%", 100.0 * samples as f64 / profile.samples.len() as f64)
}

pub(crate) fn spans(profile: &Profile, names: &Names) -> Vec<Span> {
    let mut paths = paths(profile, names);
    paths.sort();
    let (mut spans, mut open, mut start) = (Vec::<Span>::new(), Vec::<usize>::new(), 0);
    for (path, samples) in paths {
        let shared = open.iter().zip(&path).take_while(|(at, label)| spans[**at].label == **label);
        open.truncate(shared.count());
        for (depth, label) in path.into_iter().enumerate().skip(open.len()) {
            open.push(spans.len());
            spans.push(Span { label, depth, start, samples: 0 });
        }
        open.iter().for_each(|&at| spans[at].samples += samples);
        start += samples;
    }
    spans
}

/// Each stack from its process inwards, without the interpreter's frames, and its samples.
fn paths(profile: &Profile, names: &Names) -> Vec<(Vec<Label>, usize)> {
    let mut paths = Vec::new();
    for (_, samples) in group_by(&profile.samples, |sample| names.group(sample.pid)) {
        let pids: BTreeSet<_> = samples.iter().map(|sample| sample.pid).collect();
        let root = ("process", names.several(&pids));
        for (stack, samples) in group_by(samples, |sample: &&Sample| sample.stack) {
            let frames: Vec<_> = profile.frames_of(stack).collect();
            let shown = frames.iter().zip(telling(&frames, false)).filter(|(_, shown)| *shown);
            let labels = shown.rev().map(|(frame, _)| match frame.kind {
                FrameKind::Native => ("native", sampled::describe(frame)),
                FrameKind::Python => ("python", sampled::describe(frame)),
            });
            paths.push((std::iter::once(root.clone()).chain(labels).collect(), samples.len()));
        }
    }
    paths
}
