//! Says who held the GIL.
//!
//! Other threads run on for a moment after the first has failed, and the GIL can change hands. So
//! the first thread's reading counts for all that share its GIL.

use segtrace_common::{PythonThread, WalkEnd};

use crate::model::capture::{Capture, ThreadCapture};
use crate::report::{Gil, PythonState};

pub(crate) fn readings(capture: &Capture) -> impl Iterator<Item = &PythonThread> {
    capture.threads.iter().filter_map(|thread| thread.python.as_ref())
}

/// The state of the GIL, and the thread that held it.
pub(crate) fn of_process(capture: &Capture) -> (Gil, Option<u32>) {
    match readings(capture).find(|reading| reading.gil != 0) {
        None => (Gil::Unknown, None),
        Some(reading) if reading.flags & PythonThread::GIL_DISABLED != 0 => (Gil::Disabled, None),
        Some(PythonThread { gil_holder: 0, .. }) => (Gil::Free, None),
        Some(reading) => {
            let holder = capture.threads.iter().find(|it| it.thread_pointer == reading.gil_holder);
            (Gil::Held, holder.map(|thread| thread.tid))
        }
    }
}

pub(crate) fn of_thread(capture: &Capture, thread: &ThreadCapture) -> Option<PythonState> {
    let own = thread.python.as_ref()?;
    let first = readings(capture).find(|reading| reading.gil == own.gil).unwrap_or(own);
    let is_disabled = own.flags & PythonThread::GIL_DISABLED != 0;
    Some(if !is_disabled && first.gil_holder != 0 && first.gil_holder == thread.thread_pointer {
        PythonState::HoldsGil
    } else if own.state == 0 && own.end == WalkEnd::Outermost as u32 {
        PythonState::NoState
    } else if own.state == 0 || own.gil == 0 {
        return None;
    } else if is_disabled && own.flags & PythonThread::ATTACHED != 0 {
        PythonState::Attached
    } else {
        PythonState::Released
    })
}
