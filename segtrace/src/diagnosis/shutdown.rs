//! Failures while the interpreter or the C runtime shuts down.

use super::{Case, frames};
use crate::report::{Cause, Frame, Tag, Thread, Verdict, names};

const C_EXITS: [&str; 5] =
    ["exit", "quick_exit", "__run_exit_handlers", "_dl_fini", "__libc_exit_fini"];
const PYTHON_EXITS: [&str; 4] = ["Py_FinalizeEx", "Py_Finalize", "_Py_Finalize", "Py_Exit"];
/// The outermost Python frames of a main thread that is starting up or running its script.
const SCRIPT_STARTS: [&str; 3] = ["<module>", "_run_module_as_main", "_find_and_load"];

pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    if case.origin.ended_itself || case.origin.exception.is_some() {
        return verdict.evidence.extend(later_fault(case));
    }
    let Some(failing) = case.thread else { return };
    let threads = &case.origin.threads;
    // Python waits for its other threads first. As long as they run, the work is not over.
    let is_waiting = |it: &Thread| frames::has_python(&it.frames, "_shutdown", "threading.py");
    let exiting = threads.iter().enumerate().find_map(|(index, thread)| {
        Some((thread, exit_frame(thread).filter(|_| index == 0 || !is_waiting(thread))?))
    });
    let is_finalizing = case.origin.python.as_ref().is_some_and(|python| python.finalizing)
        && !threads.iter().skip(1).any(is_waiting);
    if exiting.is_none() && !is_finalizing {
        return;
    }
    verdict.tags.push(Tag::AtExit);

    let (inside, below) =
        exiting.map_or((case.frames, &[][..]), |(thread, at)| thread.frames.split_at(at));
    let is_own_exit = exiting.is_some_and(|(thread, _)| thread.tid == failing.tid);
    let early_caller = (below.iter().any(frames::is_python)
        || exiting.is_some_and(|(it, _)| it.tid != case.origin.pid))
    .then(|| frames::culprit(below))
    .flatten();
    let (when, advice) = match early_caller {
        Some(caller) => (
            format!(
                "The process was already exiting, because {} had called exit().",
                frames::describe(caller)
            ),
            "find out why exit() was called: that came first.",
        ),
        None => (
            "The program had ended, and the process was shutting down.".to_owned(),
            match is_own_exit {
                true => case.if_python(
                    "close or delete that library's objects before the script ends. As a last \
                     resort, flush your files and end with os._exit(0), which skips the clean-up.",
                    "release that library's objects before `main` returns.",
                ),
                false => "stop and join background threads before the program ends.",
            },
        ),
    };
    if case.fault.is_none() || case.outside_sender().is_some() {
        return verdict.evidence.push(when);
    }
    let what = match handler(inside) {
        Some(handler) if is_own_exit => format!("What failed is {handler}."),
        _ if is_own_exit => format!(
            "What failed is the {}'s own clean-up.",
            case.if_python("interpreter", "runtime")
        ),
        _ => format!(
            "Meanwhile {} ran on, with things being freed under it.",
            case.failing_thread_name()
        ),
    };
    verdict.evidence.splice(0..0, [when, what]);
    if early_caller.is_none() && verdict.cause != Cause::PythonApiWithoutGil {
        verdict.summary = verdict.summary.replacen(": ", " at exit: ", 1);
    }
    if matches!(verdict.cause, Cause::NullDereference | Cause::InvalidAddress | Cause::BadJump) {
        verdict.advice = vec![advice.into()];
    }
}

/// A launcher shows that signal, and not what came before it.
fn later_fault(case: &Case) -> Option<String> {
    let signal = case.origin.exit.as_ref()?.signal.as_deref()?;
    (["SIGABRT", "SIGSEGV", "SIGBUS"].contains(&signal) && case.origin.signal.is_none())
        .then(|| format!("It died of {signal} only afterwards, while it shut down."))
}

/// Where in the stack the shutdown begins.
fn exit_frame(thread: &Thread) -> Option<usize> {
    let frames = &thread.frames;
    let named = frames.iter().position(|frame| {
        frames::is_named(frame, &C_EXITS)
            && (frames::is_runtime(frame) || frames::plain_name(frame) == "exit")
            || frames::is_named(frame, &PYTHON_EXITS)
    });
    // From 3.13 on, a stripped interpreter finalizes in a function that has no name.
    named.or_else(|| {
        let at = frames.iter().rposition(frames::is_python)?;
        let below = || frames.iter().skip(at + 1).map(frames::plain_name);
        let is_handler = !SCRIPT_STARTS.contains(&frames[at].function.as_deref()?)
            && thread.notes.is_empty()
            && below().any(|name| name == "Py_RunMain")
            && !below()
                .any(|name| ["PyRun_", "PyErr_", "PyImport_"].iter().any(|it| name.contains(it)));
        is_handler.then_some(at + 1)
    })
}

/// The outermost code that the shutdown called.
fn handler(inside: &[Frame]) -> Option<String> {
    let called =
        || inside.iter().rev().filter(|it| frames::is_python(it) || frames::is_own_code(it));
    let frame = called()
        .find(|it| !frames::is_template(it) && it.function.is_some())
        .or_else(|| called().next())?;
    let name = names::short_function(frame);
    let kind = if name.contains("::~") || name.contains("dealloc") || name == "__del__" {
        "the destructor"
    } else {
        "the exit handler"
    };
    Some(format!("{kind} {}", frames::describe(frame)))
}
