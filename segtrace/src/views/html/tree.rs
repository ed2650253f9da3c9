//! The job's processes, each below its parent.

use std::collections::{HashMap, HashSet};
use std::ptr;

use maud::{Markup, html};

use crate::report::{Process, Report};
use crate::views::units;
use crate::views::wording::who::Names;

/// More lanes than these cannot be taken in, and would make zooming slow.
const MOST_PROCESSES: usize = 300;
const DEEPEST_INDENT: usize = 6;

pub(crate) struct Tree<'a> {
    /// Depth first. Among siblings the branch with the origin leads, so that it is in sight.
    pub nodes: Vec<Node<'a>>,
    left_out: usize,
}

pub(crate) struct Node<'a> {
    pub process: &'a Process,
    pub part: Part,
    /// It is the origin, or one of its ancestors.
    pub leads_to_origin: bool,
    depth: usize,
}

/// What a process was to the incident.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Origin,
    Fallout,
    Other,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let parent = |process: &&Process| report.process(process.parent_pid);
        let lineage = std::iter::successors(Some(&report.origin), parent).take(MOST_PROCESSES);
        let lineage: HashSet<_> = lineage.map(ptr::from_ref).collect();
        let node = |(index, process): (usize, &'a Process)| Node {
            process,
            part: match index {
                0 if report.is_failure() => Part::Origin,
                1.. if index <= report.fallout.len() => Part::Fallout,
                _ => Part::Other,
            },
            leads_to_origin: lineage.contains(&ptr::from_ref(process)),
            depth: 0,
        };
        let mut nodes: Vec<_> = report.processes().enumerate().map(node).collect();
        nodes.sort_by_key(|node| !node.leads_to_origin);
        let left_out = nodes.len().saturating_sub(MOST_PROCESSES);
        nodes.truncate(MOST_PROCESSES);
        nodes.sort_by_key(|it| (!it.leads_to_origin, it.process.rank, it.process.pid));
        Self { nodes: depth_first(nodes), left_out }
    }

    /// `… 12 more processes`
    pub(crate) fn remainder(&self) -> Markup {
        html! {
            @if self.left_out > 0 {
                p.faint { "… " (units::counted(self.left_out, "more process")) ", in report.json" }
            }
        }
    }
}

fn depth_first(nodes: Vec<Node<'_>>) -> Vec<Node<'_>> {
    let pids: HashSet<_> = nodes.iter().map(|node| node.process.pid).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for (index, node) in nodes.iter().enumerate() {
        children.entry(node.process.parent_pid).or_default().push(index);
    }
    // Where reused pids make a ring of parents, any of them will do as a root.
    let mut roots: Vec<_> = (0..nodes.len()).collect();
    roots.sort_by_key(|&index| pids.contains(&nodes[index].process.parent_pid));
    let mut pending: Vec<_> = roots.into_iter().rev().map(|index| (index, 0)).collect();
    let mut unplaced: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut placed = Vec::new();
    while let Some((index, depth)) = pending.pop() {
        let Some(node) = unplaced[index].take() else { continue };
        let below = children.remove(&node.process.pid).unwrap_or_default();
        pending.extend(below.into_iter().rev().map(|child| (child, depth + 1)));
        placed.push(Node { depth, ..node });
    }
    placed
}

impl Node<'_> {
    /// Its name, indented by its depth.
    pub(crate) fn label(&self, names: &Names) -> Markup {
        html! {
            span.node.failure[self.part == Part::Origin] {
                @for _ in 0..self.depth.min(DEEPEST_INDENT) { i {} }
                span { (names.one(self.process.pid)) }
            }
        }
    }

    pub(crate) fn badge(&self) -> Markup {
        html! {
            @match self.part {
                Part::Origin => span.badge.origin { "origin" },
                Part::Fallout => span.badge { "fallout" },
                Part::Other => {},
            }
        }
    }
}
