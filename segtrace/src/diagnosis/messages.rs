//! What a process said on stderr before it failed.

use super::verdict::quoted;
use super::{Case, exits};
use crate::model::stderr::is_fatal_log;
use crate::report::{Cause, Exception, Process, PythonException, Verdict};

/// What it wrote longer ago than this is not about its failure.
const RECENT_NS: i64 = 10_000_000_000;
/// The same for a line that nothing marks as fatal.
const JUST_BEFORE_NS: i64 = 1_000_000_000;
/// A fatal message can take this many lines.
const MESSAGE_LINES: usize = 4;
const FATAL_MARKS: [&str; 20] = [
    "Fatal Python error",
    "FATAL",
    "Check failed",
    "panicked at",
    "memory allocation of",
    "fatal runtime error",
    "libgomp:",
    "OMP: Error",
    "Program is Terminated",
    "OpenBLAS error",
    "qt.qpa.",
    "application failed to start",
    "QWidget:",
    "Sanitizer:",
    "LLVM ERROR",
    "Terminating:",
    "is terminating:",
    "Fortran runtime error",
    "ERROR STOP",
    "symbol lookup error",
];
/// faulthandler announces the signal so, and then lists the threads.
const SIGNAL_NAMES: [&str; 5] =
    ["Aborted", "Segmentation fault", "Bus error", "Illegal instruction", "Floating"];

/// Those of its last moments, oldest first, without what a handler of the fatal signal added.
pub(crate) fn recent_lines(process: &Process) -> Vec<&str> {
    let lines = process.earlier_errors.iter().chain(&process.last_lines).map(|line| line.trim());
    let count = process.final_line_count.filter(|_| wrote_within(process, RECENT_NS));
    let mut lines: Vec<&str> = lines.rev().take(count.unwrap_or(0) as usize).collect();
    lines.reverse();
    let is_handlers = |line: &&str| {
        let what = line.split_once("Fatal Python error: ").map_or("", |(_, what)| what);
        SIGNAL_NAMES.iter().any(|name| what.starts_with(name))
    };
    lines.truncate(lines.iter().rposition(is_handlers).unwrap_or(lines.len()));
    lines
}

fn wrote_within(process: &Process, span_ns: i64) -> bool {
    let ended_ns = process.failed_ns.or(process.exit.as_ref().map(|exit| exit.time_ns));
    process
        .last_lines_ns
        .zip(ended_ns)
        .is_some_and(|(wrote, ended)| ended.saturating_sub(wrote) <= span_ns)
}

/// The lines of the last message that is marked as fatal.
pub(crate) fn fatal(process: &Process) -> Vec<&str> {
    let lines = recent_lines(process);
    let is_fatal = |line: &&str| {
        let is_decoration =
            line.contains("*** Check failure stack trace") || line.starts_with("SUMMARY:");
        (is_fatal_log(line) || FATAL_MARKS.iter().any(|mark| line.contains(mark))) && !is_decoration
    };
    let Some(last) = lines.iter().rposition(is_fatal) else { return Vec::new() };
    let near = &lines[last.saturating_sub(MESSAGE_LINES - 1)..last];
    let first = near.iter().copied().find(is_fatal).filter(|first| *first != lines[last]);
    // Rust has the place on one line, and the message on the next.
    let sequel = lines.get(last + 1).filter(|_| lines[last].ends_with(':'));
    first.into_iter().chain([lines[last]]).chain(sequel.copied()).collect()
}

/// Its last line that says anything, unless that is only a progress bar, a warning or a frame.
pub(crate) fn last(process: &Process) -> Option<&str> {
    let is_noise = |line: &&str| {
        ["%|", "it/s", "s/it", "Warning: ", "warnings.warn"].iter().any(|part| line.contains(part))
            || ["@ ", "#", "frame #", "File \""].iter().any(|start| line.starts_with(start))
    };
    // Such a line only announces the end, and follows the one with the reason.
    let is_farewell = |line: &&str| {
        let lower = line.to_lowercase();
        let is_plain = line.len() < 80 && !line.contains([':', '/', '=']);
        is_plain
            && ["terminat", "abort", "exiting", "giving up"].iter().any(|it| lower.contains(it))
    };
    let mut lines = recent_lines(process);
    let farewell = lines.pop_if(|line| is_farewell(&&**line));
    lines.pop().filter(|line| !is_noise(line)).or(farewell)
}

/// As the C++ runtime prints the exception that ends a process.
pub(crate) fn uncaught_exception(process: &Process) -> Option<Exception> {
    let lines = recent_lines(process);
    let (at, (_, name)) = (lines.iter().enumerate().rev())
        .find_map(|(at, line)| Some((at, line.split_once("after throwing an instance of ")?)))?;
    let message = lines[at..].iter().find_map(|line| line.strip_prefix("what():"));
    Some(Exception {
        type_name: name.trim_matches('\'').into(),
        message: message.map(|it| it.trim().into()),
    })
}

/// Whether the origin gave these words as its reason.
pub(crate) fn has_said(case: &Case, words: &str) -> bool {
    // An abort's own message, or an exception's, leaves no doubt which of its lines that is.
    let aborted = case.fault.and_then(|fault| fault.abort_message.clone());
    match aborted.or_else(|| uncaught_exception(case.origin)?.message) {
        Some(reason) => reason.contains(words),
        None => all(case).any(|message| message.contains(words)),
    }
}

pub(crate) fn all<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a str> {
    let aborted = case.fault.and_then(|fault| fault.abort_message.as_deref());
    let thrown = case.fault.and_then(|fault| fault.exception.as_ref()?.message.as_deref());
    let raised = case.origin.exception.iter().flat_map(PythonException::reasons);
    let raised = raised.flat_map(|it| [it.type_name.as_str(), &it.message]);
    // What else it has printed, as of an error that it got over, is not why it raised.
    let lines = recent_lines(case.origin).into_iter().filter(|_| case.origin.exception.is_none());
    lines.chain(aborted).chain(thrown).chain(raised)
}

/// Quotes what a process said as it gave up, as its first evidence.
pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    if !case.has_given_up() {
        return;
    }
    let has_aborted_with_message = case.fault.is_some_and(|it| it.abort_message.is_some());
    let has_message =
        case.fault.is_some_and(|it| it.abort_message.is_some() || it.exception.is_some())
            || verdict.cause == Cause::CppException && uncaught_exception(case.origin).is_some();
    // Python takes its time to shut down after it has printed an exception.
    let is_last_word = exits::is_plain(case) || wrote_within(case.origin, JUST_BEFORE_NS);
    let quote = match (fatal(case.origin), last(case.origin)) {
        (fatal, _) if !fatal.is_empty() && !has_aborted_with_message => {
            format!("It said {}.", Vec::from_iter(fatal.into_iter().map(quoted)).join(", then "))
        }
        (_, Some(last)) if is_last_word && !has_message => {
            format!("Its last words on stderr were {}.", quoted(last))
        }
        _ => return,
    };
    verdict.evidence.insert(0, quote);
}
