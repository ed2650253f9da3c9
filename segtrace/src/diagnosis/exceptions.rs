//! A Python exception.

use super::verdict::capitalised;
use super::{Case, cuda, frames};
use crate::report::{Cause, Confidence, Frame, PythonException, TRACEBACK_HEADING, Verdict};

const MOST_CHARACTERS: usize = 300;

pub(crate) fn raised(case: &Case) -> Option<Verdict> {
    let exception = case.origin.exception.as_ref()?;
    let sentence = sentence(case)?;
    if let Some(verdict) = cuda::told_by(exception) {
        return Some(verdict.because(format!("It raised {sentence}")));
    }
    let causes = exception.chain().filter_map(|later| {
        let cause = later.cause.as_deref().filter(|cause| !cause.frames.is_empty())?;
        let link = if later.while_handling { "while handling" } else { "from" };
        Some(format!("That was raised {link} {}", told(cause, &cause.frames)))
    });
    let is_remote = case.frames.first().is_some_and(|frame| frame.remote);
    let remote = "A worker raised it, and sent it here. That worker's values were not recorded.";
    let interrupted = "It was still handling that when it was ended, after its peers had lost it.";
    let several = "Other tasks had raised the same, so these values may not be of the one that ended the job.";
    let confidence = if exception.interrupted { Confidence::Likely } else { Confidence::Certain };
    let summary = format!("Python exception: {sentence}");
    Some(
        Verdict::new(Cause::PythonException, confidence, summary)
            .because_of(causes)
            .because_of(is_remote.then(|| remote.to_owned()))
            .because_of(exception.interrupted.then(|| interrupted.to_owned()))
            .because_of(exception.one_of_several.then(|| several.to_owned())),
    )
}

/// `KeyError in load (job.py:7): 'label'.`
pub(crate) fn sentence(case: &Case) -> Option<String> {
    let exception = case.origin.exception.as_ref()?;
    Some(told(exception, if exception.frames.is_empty() { case.frames } else { &exception.frames }))
}

fn told(exception: &PythonException, traceback: &[Frame]) -> String {
    let place = frames::python_line(traceback).map(|it| format!(" in {}", frames::describe(it)));
    let gist = gist(exception);
    let colon = if gist.is_empty() { "" } else { ": " };
    let stop = if gist.ends_with(['.', '!', '?', '…']) { "" } else { "." };
    format!("{}{}{colon}{gist}{stop}", exception.type_name, place.unwrap_or_default())
}

/// The start of its message on one line; or the end, if that quotes a worker's traceback.
fn gist(exception: &PythonException) -> String {
    let mut message = exception.message.as_str();
    if let Some((_, traceback)) = message.rsplit_once(TRACEBACK_HEADING) {
        let frames = traceback.split_inclusive('\n').take_while(|it| it.starts_with([' ', '\n']));
        message = &traceback[frames.map(str::len).sum()..];
        message = message.strip_prefix(&format!("{}: ", exception.type_name)).unwrap_or(message);
    }
    // torch can add the stack of its C++.
    let message = message.split("\nException raised from ").next().unwrap_or(message);
    // gloo starts with the path of its source on the machine that built it.
    let message = match message.split_once("] ") {
        Some((place, rest)) if place.starts_with("[/") && place.contains("/gloo/") => rest,
        _ => message,
    };
    let mut gist = Vec::from_iter(message.split_whitespace()).join(" ");
    if let Some((end, _)) = gist.char_indices().nth(MOST_CHARACTERS) {
        gist.replace_range(end.., "…");
    }
    gist
}

/// For a worker: who raised its exception again, and where.
pub(crate) fn passed_on(case: &Case, verdict: &mut Verdict) {
    let Some(exception) = &case.origin.exception else { return };
    let mut above = case.ancestors();
    let Some(receiver) =
        above.find(|it| it.exception.as_ref().is_some_and(|it| it.repeats(exception)))
    else {
        return;
    };
    let own = receiver.threads.iter().take(1).flat_map(|it| &it.frames).filter(|it| !it.remote);
    let place = frames::python_line_of(own).map(|it| format!(", in {}", frames::describe(it)));
    let who = capitalised(&case.who(receiver.pid));
    verdict.evidence.push(format!("{who} only raised it again{}.", place.unwrap_or_default()));
}
