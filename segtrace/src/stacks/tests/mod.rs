//! Whole stacks of real programs, built from `fixtures/`.

mod naming;
mod tracer;
mod unwinding;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Stacks, resolve};
use crate::job_files::JobFiles;
use crate::model::capture::Capture;
use crate::report::Frame;

pub(crate) const CRASHES: &str = include_str!("fixtures/crashes.c");

/// A built fixture, alone in its folder.
pub(crate) struct Program {
    folder: TempDir,
}

impl Program {
    /// `crashes.c`, optimised as wheels are, with further `flags`.
    pub(crate) fn c(flags: &str) -> Self {
        Self::build("gcc", "crashes.c", CRASHES, flags)
    }

    fn build(compiler: &str, name: &str, source: &str, flags: &str) -> Self {
        let program = Self { folder: TempDir::new().unwrap() };
        std::fs::write(program.folder().join(name), source).unwrap();
        program.tool(&format!("{compiler} -w -O2 -fomit-frame-pointer {name} -o program {flags}"));
        program
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn path(&self) -> PathBuf {
        self.folder().join("program")
    }

    /// Runs a command line in the folder.
    fn tool(&self, line: &str) {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        assert!(
            command.args(words).current_dir(self.folder()).status().unwrap().success(),
            "{line}"
        );
    }

    pub(crate) fn capture(&self, case: &str) -> (Capture, JobFiles) {
        tracer::run(Command::new(self.path()).arg(case))
    }

    pub(crate) fn stacks(&self, case: &str) -> Stacks {
        let (capture, files) = self.capture(case);
        resolve(&capture, &files)
    }
}

impl Stacks {
    pub(super) fn frames(&self) -> &[Frame] {
        &self.threads[0].frames
    }

    pub(super) fn functions(&self) -> Vec<&str> {
        self.frames().iter().map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
    }

    fn frame(&self, function: &str) -> &Frame {
        let found = self.frames().iter().find(|frame| frame.function.as_deref() == Some(function));
        found.unwrap_or_else(|| panic!("no {function} in {:?}", self.functions()))
    }

    /// The first thread starts with exactly these functions.
    #[track_caller]
    pub(super) fn assert_starts_with(&self, expected: &[&str]) {
        assert!(self.functions().starts_with(expected), "{:#?}", self.threads[0]);
    }

    /// The first thread has these functions in this order, perhaps with others between them.
    #[track_caller]
    fn assert_has(&self, expected: &[&str]) {
        let mut rest = self.functions().into_iter();
        let found = expected.iter().all(|wanted| rest.any(|function| function == *wanted));
        assert!(found, "{expected:?} is not in {:?}", self.functions());
    }

    /// The first thread reaches its first frame with nothing to remark.
    #[track_caller]
    fn assert_whole(&self) {
        assert_eq!(self.threads[0].notes, [""; 0], "{:?}", self.functions());
        assert_eq!(self.functions().last(), Some(&"_start"));
    }
}

/// Forgets a part of the copied memory, as if the kernel could not read it.
pub(crate) fn cut_out(capture: &mut Capture, hole: Range<u64>) {
    let whole = std::mem::take(&mut capture.memory);
    for start in std::iter::successors(whole.next_piece_after(0), |&at| whole.next_piece_after(at))
    {
        let piece = whole.bytes_from(start);
        let kept = piece.len().min(hole.start.saturating_sub(start) as usize);
        capture.memory.write(start, &piece[..kept]);
    }
    capture.memory.write(hole.end, whole.bytes_from(hole.end));
}
