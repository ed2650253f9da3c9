//! Gives one row to the many frames with which a process aborts, or a worker is started.

use crate::report::{Frame, FrameKind};
use crate::views::{names, units};

const ENDINGS: [&str; 4] = ["abort", "raise", "_exit", "pthread_kill"];
const UNWINDERS: [&str; 4] = ["libstdc++", "libc++", "libgcc_s", "libunwind"];
const STARTERS: [&str; 7] = [
    "multiprocessing/",
    "multiprocess/",
    "concurrent/futures/process.py",
    "joblib/externals/loky/backend/",
    "torch/multiprocessing/spawn.py",
    "<string>",
    "<frozen runpy>",
];

/// Each run of them becomes its outermost frame, which says how many it stands for.
pub(crate) fn fold(frames: Vec<Frame>) -> Vec<Frame> {
    let is_plain = |frame: &Frame| frame.repeat.is_none() && !frame.after_gap;
    let ending = frames.iter().take_while(|it| is_plain(it) && is_ending(it)).count();
    let ends = frames[..ending].iter().any(|frame| {
        let name = names::short_function(frame);
        ENDINGS.iter().any(|ending| name.contains(ending))
    });
    let (top, rest) = frames.split_at(if ends { ending } else { 0 });
    let has_cycles = rest.iter().any(|frame| frame.repeat.is_some());
    let is_folded = |frame: &Frame| !has_cycles && is_plain(frame) && is_starter(frame);
    let runs = rest.chunk_by(|one, next| is_folded(one) && is_folded(next));
    [top].into_iter().chain(runs).filter_map(outermost).collect()
}

fn outermost(run: &[Frame]) -> Option<Frame> {
    let frame = run.iter().rfind(|frame| frame.function.is_some()).or(run.last())?.clone();
    Some(match run.len() - 1 {
        0 => frame,
        more => {
            let file = frame.file.clone().filter(|_| frame.kind == FrameKind::Python);
            Frame {
                unnamed_because: Some(format!("and {} more", units::count(more))),
                file,
                ..frame
            }
        }
    })
}

fn is_ending(frame: &Frame) -> bool {
    let module = frame.module.as_deref().map_or("", names::file_name);
    names::is_in_c_library(frame)
        || names::is_messenger(frame)
        || UNWINDERS.iter().any(|name| module.starts_with(name))
}

fn is_starter(frame: &Frame) -> bool {
    let file = frame
        .file
        .as_deref()
        .filter(|_| frame.kind == FrameKind::Python && names::is_installed(frame));
    file.is_some_and(|file| {
        STARTERS.iter().any(|start| names::short_source(file).starts_with(start))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::build::{LIBC, native, python};

    fn rows(frames: Vec<Frame>) -> Vec<String> {
        let row = |it: Frame| {
            it.function.unwrap() + &it.unnamed_because.map_or(String::new(), |it| format!(" {it}"))
        };
        fold(frames).into_iter().map(row).collect()
    }

    /// An abort and a fork take a row each. A fault inside the C library keeps its frames.
    #[test]
    fn folds_aborts_and_forks() {
        let forking = ["run", "_bootstrap", "start"]
            .map(|it| python(it, "/lib/python3.9/multiprocessing/process.py", 1));
        let mut frames = vec![
            native("raise", LIBC),
            native("abort", LIBC),
            native("__cxa_throw", "/libstdc++.so.6"),
            native("check", "/x.so"),
        ];
        frames.extend(forking.into_iter().chain([python("main", "job.py", 1)]));
        assert_eq!(rows(frames), ["__cxa_throw and 2 more", "check", "start and 2 more", "main"]);
        assert_eq!(rows(vec![native("strlen", LIBC), native("puts", LIBC)]), ["strlen", "puts"]);
    }
}
