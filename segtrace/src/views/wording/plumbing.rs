//! Leaves the interpreter's own frames out of a stack.

use super::frames::cycles;
use crate::report::{Frame, FrameKind};
use crate::views::names::{self, is_plumbing};

/// A recursion this deep is news, even if all of it is the interpreter's.
const TELLING_REPEAT: u32 = 100;

/// `faulted`: the innermost frames failed, and stay up to the code that called them.
pub(crate) fn without_plumbing(frames: &[Frame], faulted: bool) -> Vec<Frame> {
    let mut shown = telling(&frames.iter().collect::<Vec<_>>(), faulted);
    let mut frames = frames.to_vec();
    for cycle in cycles(&frames) {
        let (turn, shown) = (&mut frames[cycle.frames.clone()], &mut shown[cycle.frames]);
        if !shown.contains(&true) {
            shown.fill(cycle.repeat >= TELLING_REPEAT);
        }
        let length = shown.iter().filter(|&&is_shown| is_shown).count();
        if let Some(first) = shown.iter().position(|&is_shown| is_shown) {
            (turn[first].repeat, turn[first].cycle_length) =
                (Some(cycle.repeat), Some(length as u32));
        }
    }
    let mut after_gap = false;
    let kept = frames.into_iter().zip(shown).filter_map(|(frame, is_shown)| {
        after_gap |= frame.after_gap;
        is_shown.then(|| Frame { after_gap: std::mem::take(&mut after_gap), ..frame })
    });
    super::machinery::fold(kept.collect())
}

/// For each frame, whether it tells the reader something. Cycles are not looked at.
pub(crate) fn telling(frames: &[&Frame], faulted: bool) -> Vec<bool> {
    let is_runtime = |frame: &Frame| is_plumbing(frame) || names::is_in_c_library(frame);
    let failed = if faulted { frames.iter().take_while(|it| is_runtime(it)).count() } else { 0 };
    // Below the outermost Python frame there is often only the start of the thread.
    let start = frames.iter().rposition(|frame| frame.kind == FrameKind::Python).map(|at| at + 1);
    let is_start = |frame: &&Frame| {
        is_runtime(frame) || matches!(frame.function.as_deref(), None | Some("_start"))
    };
    let end = start.filter(|&at| frames[at..].iter().all(is_start)).unwrap_or(frames.len());

    (frames.iter().enumerate())
        .map(|(at, frame)| at < failed || is_shutdown(frame) || (at < end && !is_plumbing(frame)))
        .collect()
}

fn is_shutdown(frame: &Frame) -> bool {
    frame.interpreter && frame.function.as_deref().is_some_and(|it| it.starts_with("Py_Finalize"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `Py…` is the interpreter's, `c_…` the C library's and `….py` Python. `name*5/2` starts a
    /// cycle of two frames that repeats five times.
    fn shown(stack: &str, faulted: bool) -> String {
        let frame = |word: &str| {
            let mut parts = word.split(['*', '/']);
            let name = parts.next().unwrap();
            Frame {
                kind: if name.ends_with(".py") { FrameKind::Python } else { FrameKind::Native },
                function: Some(name.into()),
                module: name.starts_with("c_").then(|| "/lib/libc.so.6".into()),
                interpreter: name.starts_with("Py"),
                repeat: parts.next().map(|number| number.parse().unwrap()),
                cycle_length: parts.next().map(|number| number.parse().unwrap()),
                ..Frame::default()
            }
        };
        let word = |frame: Frame| match frame.repeat.zip(frame.cycle_length) {
            Some((repeat, length)) => format!("{}*{repeat}/{length}", frame.function.unwrap()),
            None => frame.function.unwrap(),
        };
        let frames: Vec<_> = stack.split(' ').map(frame).collect();
        without_plumbing(&frames, faulted).into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    /// The interpreter's frames show only where they failed, or say that it was shutting down.
    #[test]
    fn hides_all_but_what_faulted() {
        let stack = "c_strlen PyStr encode PyCall PyEval job.py PyRun c_main _start";
        assert_eq!(shown(stack, true), "c_strlen PyStr encode job.py");
        assert_eq!(shown(stack, false), "c_strlen encode job.py");
        assert_eq!(shown("drop PyClear Py_FinalizeEx main", true), "drop Py_FinalizeEx main");
        assert_eq!(shown("f job.py PyRun host c_main", true), "f job.py host c_main");
    }

    /// A cycle keeps its mark, and a deep one shows even if it is all plumbing.
    #[test]
    fn keeps_cycles() {
        assert_eq!(shown("f PyEval*9/4 a.py PyCall g b.py", true), "f a.py*9/2 g b.py");
        assert_eq!(shown("f PyFree*9/1 a.py", true), "f a.py");
        assert_eq!(shown("f PyFree*9000/1 a.py", true), "f PyFree*9000/1 a.py");
    }
}
