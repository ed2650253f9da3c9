//! Puts each call's Python frames after the native frame of the evaluator that ran them.
//!
//! From 3.10 a call is found by its address on the C stack. Before that, the n-th Python frame
//! belongs to the n-th native frame of the evaluator.

#[cfg(test)]
mod tests;

use super::frames::PythonStack;
use crate::stacks::NamedStack;
use crate::stacks::unwind::{Gap, PhysicalFrame};

/// An evaluator this close to the top may not have linked its frame yet, or have unlinked it.
const BETWEEN_FRAMES_DEPTH: usize = 3;

/// What the merge needs to know of the native stack.
pub(crate) struct Native<'a> {
    pub frames: &'a [PhysicalFrame],
    /// Which of `frames` are the evaluator's.
    pub evaluators: &'a [usize],
    pub complete: bool,
    /// The frames start at a fault, but the Python frames were read later, in its handler.
    pub before_handler: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// After the native frame with this index.
    After(usize),
    /// It belongs to the fault's handler, or to turns of a recursion that are only counted.
    Omitted,
    Unknown,
}

/// `stack` has an entry for each of `native.frames`.
pub(crate) fn merge(stack: &mut NamedStack, native: &Native, python: PythonStack) {
    let places = match python.anchored {
        true => by_address(native, &python),
        false => by_count(native, python.calls.len(), python.complete),
    };
    let merges = !places.contains(&Place::Unknown);
    let mut placed: Vec<_> = (places.into_iter().zip(python.calls))
        .filter_map(|(place, call)| match place {
            Place::Omitted => None,
            Place::After(index) if merges => Some((index, call.entries)),
            _ => Some((native.frames.len().saturating_sub(1), call.entries)),
        })
        .collect();
    // The calls of several interpreters in one thread come one interpreter after the other.
    placed.sort_by_key(|&(index, _)| index);

    stack.notes.extend(python.notes);
    if !merges {
        stack.notes.push(
            "The Python frames could not be matched with the native ones, and follow them.".into(),
        );
    } else if python.complete && has_idle_evaluator(native, placed.last().map(|(index, _)| *index))
    {
        stack.notes.push(
            "The Python frames end early: the interpreter lists none for its outer calls.".into(),
        );
    }

    let mut placed = placed.into_iter().peekable();
    for (index, entry) in std::mem::take(&mut stack.entries).into_iter().enumerate() {
        stack.entries.push(entry);
        while let Some((_, entries)) = placed.next_if(|&(after, _)| after == index) {
            stack.entries.extend(entries);
        }
    }
}

fn has_idle_evaluator(native: &Native, outermost_placed: Option<usize>) -> bool {
    native.evaluators.last() > Some(&outermost_placed.unwrap_or(BETWEEN_FRAMES_DEPTH))
}

fn by_address(native: &Native, python: &PythonStack) -> Vec<Place> {
    let mut by_stack_pointer: Vec<_> = native.frames.iter().enumerate().collect();
    by_stack_pointer.sort_by_key(|(_, frame)| frame.stack_pointer);
    let mut previous = None;
    let mut place = |anchor: u64| {
        let below = by_stack_pointer.partition_point(|(_, frame)| frame.stack_pointer <= anchor);
        let &(index, frame) = by_stack_pointer.get(below.checked_sub(1)?)?;
        // The frame before a gap has no known end. If it is the evaluator's, it ran the first call.
        let is_first = previous.replace(index) != Some(index);
        let owns_it =
            anchor < frame.cfa || is_first && native.evaluators.binary_search(&index).is_ok();
        match native.frames.get(index + 1) {
            _ if owns_it => Some(Place::After(index)),
            Some(caller) => Some(in_gap(index + 1, caller.gap?)),
            None => (!native.complete).then_some(Place::After(index)),
        }
    };

    let mut places: Vec<_> = (python.calls.iter())
        .map(|call| match call.anchor.and_then(&mut place) {
            None if call.entries.is_empty() => Place::Omitted,
            place => place.unwrap_or(Place::Unknown),
        })
        .collect();
    if native.before_handler && python.complete {
        let inner = places.iter().position(|place| matches!(place, Place::After(_)));
        places.iter_mut().take(inner.unwrap_or(0)).for_each(|place| *place = Place::Omitted);
    }
    // Frames that end early have not reached their call's anchor.
    if let Some((last @ Place::Unknown, inner)) = places.split_last_mut()
        && (!python.complete || python.calls.last().is_some_and(|call| call.anchor.is_none()))
    {
        let taken = inner.iter().rev().find_map(|place| match place {
            Place::After(index) => Some(index),
            _ => None,
        });
        if let Some(&index) = native.evaluators.iter().find(|&index| Some(index) > taken) {
            *last = Place::After(index);
        }
    }
    places
}

fn by_count(native: &Native, calls: usize, python_complete: bool) -> Vec<Place> {
    let evaluators = native.evaluators;
    let first_gap = native.frames.iter().enumerate().find_map(|(at, it)| Some((at, it.gap?)));
    let last_gap = native.frames.iter().rposition(|frame| frame.gap.is_some());
    let both_complete = native.complete && python_complete;

    // Calls are matched from each end that can be trusted. Those between have no evaluator.
    let (inner, between, outer) = match first_gap.zip(last_gap) {
        Some(((first, gap), last)) => {
            let split = |at| evaluators.split_at(evaluators.partition_point(|&index| index < at));
            match both_complete {
                true => (split(first).0, in_gap(first, gap), split(last).1),
                false => (split(first).0, in_gap(first, Gap::Unknown), &[][..]),
            }
        }
        None if !native.complete => {
            (evaluators, Place::After(native.frames.len().saturating_sub(1)), &[][..])
        }
        None => match evaluators {
            [first, rest @ ..]
                if both_complete && rest.len() == calls && *first <= BETWEEN_FRAMES_DEPTH =>
            {
                (rest, Place::Unknown, &[][..])
            }
            [_, ..] if both_complete && native.before_handler && calls > evaluators.len() => {
                (&[][..], Place::Omitted, evaluators)
            }
            _ => (evaluators, Place::Unknown, &[][..]),
        },
    };
    let after = |index: &usize| Place::After(*index);
    let mut places: Vec<_> = inner.iter().map(after).collect();
    places.resize(calls.saturating_sub(outer.len()), between);
    places.extend(outer.iter().map(after).take(calls));
    places
}

/// The place of a call that lay in the gap before the frame with this index.
fn in_gap(index: usize, gap: Gap) -> Place {
    match gap {
        Gap::Recursion { .. } => Place::Omitted,
        Gap::Unknown => Place::After(index.saturating_sub(1)),
    }
}
