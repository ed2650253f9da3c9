//! Reads the frames out of the text of a traceback, as a worker sends it to its parent.

use crate::report::{Frame, FrameKind, TRACEBACK_HEADING};

const MOST_FRAMES: usize = 128;

/// Innermost first. Of a chain of exceptions, those of the last.
pub(super) fn frames(text: &str) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    let mut may_be_source = false;
    for line in text.lines() {
        // A traceback that quotes another, as a rank's does its worker's, has that one last.
        if line.ends_with(TRACEBACK_HEADING) {
            frames.clear();
        }
        let frame = frame_in(line);
        if let Some(last) = frames.last_mut().filter(|_| may_be_source && frame.is_none()) {
            last.source = line.strip_prefix("    ").map(|source| source.trim().into());
        }
        may_be_source = frame.is_some();
        frames.extend(frame);
    }
    frames.into_iter().rev().take(MOST_FRAMES).collect()
}

fn frame_in(line: &str) -> Option<Frame> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    Some(Frame {
        kind: FrameKind::Python,
        function: Some(function.into()),
        file: Some(file.into()),
        line: number.parse().ok(),
        remote: true,
        ..Frame::default()
    })
}
