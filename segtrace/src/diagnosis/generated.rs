//! Code that a compiler made while the job ran.

use super::{Case, frames};
use crate::report::{Frame, GENERATED_CODE, Verdict, names};

/// Parts of the paths of the libraries that run such code, and their compilers.
const COMPILERS: [(&str, &str); 5] = [
    ("/numba/", "numba"),
    ("/jaxlib/", "XLA"),
    ("/tensorflow/", "XLA"),
    ("/taichi/", "Taichi"),
    ("/libjvm.", "the Java runtime"),
];

pub(crate) fn is_generated(frame: &Frame) -> bool {
    frame.module.as_deref().is_some_and(|it| it == GENERATED_CODE || names::is_inductors(it))
}

/// The compiler of the culprit, if that is generated code and only one can have made it.
pub(crate) fn compiler(case: &Case) -> Option<&'static str> {
    let culprit = frames::culprit(case.frames).filter(|frame| is_generated(frame))?;
    if culprit.module.as_deref().is_some_and(names::is_inductors) {
        return Some("torch.compile");
    }
    let mut callers = case.frames.iter().filter_map(|frame| frame.module.as_deref());
    let of = |path: &str| Some(COMPILERS.iter().find(|(part, _)| path.contains(part))?.1);
    // Such code has no unwind table, so its runtime's frames may have been skipped.
    callers.find_map(of).or_else(|| {
        let mut loaded = case.origin.modules.iter().filter_map(|module| of(&module.path));
        loaded.next().filter(|&first| loaded.all(|other| other == first))
    })
}

pub(crate) fn describe(case: &Case) -> String {
    compiler(case).map_or("generated code".into(), |it| format!("code that {it} compiled"))
}

/// Its caller is only the runtime, so the Python line says which function it was.
pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    let is_generated = frames::culprit(case.frames).is_some_and(is_generated);
    if !is_generated || !case.has_failed_in_place() {
        return;
    }
    let own = frames::python_line(case.frames)
        .map(|it| format!("It was called from {}.", frames::with_source(it)));
    verdict.evidence.extend(own.or_else(|| {
        let line = frames::with_source(super::ownership::line_behind_pool(case)?);
        Some(format!("It ran in {}, on behalf of {line}.", case.failing_thread_name()))
    }));
}
