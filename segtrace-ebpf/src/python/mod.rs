//! Python frames: [`walk`] follows an interpreter's pointers, and [`capture`] sends what it finds.
//! [`raised`] finds exceptions, and [`objects`] sends them and the frames' values.

pub mod capture;
mod index;
pub mod objects;
pub mod raised;
pub mod search;
mod walk;

use segtrace_common::python_objects::{Entries, TRACEBACK_FRAME};
use segtrace_common::{PythonLandmarks, PythonLayout, PythonVariable};

use crate::kernel::read_user;
use crate::landmarks::landmarks_of;
use crate::watched::PythonPlace;

/// From 3.14 a frame's references have flags in these bits.
const REFERENCE_TAGS: u64 = 3;

/// The interpreter in the current process.
#[derive(Clone, Copy)]
pub struct Interpreter<'a> {
    pub landmarks: &'a PythonLandmarks,
    /// Where this process has the evaluator.
    pub evaluator: u64,
}

impl Interpreter<'_> {
    #[inline(always)]
    fn at(place: &PythonPlace) -> Option<Interpreter<'static>> {
        let landmarks = &landmarks_of(&place.file).filter(|_| place.is_known())?.python;
        Some(Interpreter { landmarks, evaluator: place.evaluator })
    }

    /// 0 if there is no such variable.
    #[inline(always)]
    fn address_of(self, variable: &PythonVariable) -> u64 {
        if variable.distance == 0 {
            return 0;
        }
        let place = self.evaluator.wrapping_add_signed(variable.distance);
        let start = if variable.indirect == 0 { place } else { pointer(place, 0) };
        start.wrapping_add(variable.member.into())
    }

    #[inline(always)]
    fn value_of(self, variable: &PythonVariable) -> Option<u64> {
        read_user(self.address_of(variable))
    }
}

#[inline(always)]
fn has(offset: u16) -> bool {
    offset != PythonLayout::NONE
}

#[inline(always)]
fn field<T: bytemuck::Pod>(object: u64, offset: u16) -> Option<T> {
    read_user(object.wrapping_add(offset.into()))
}

/// Gives 0 for what cannot be read, so that a chain through a bad pointer fails at its end.
#[inline(always)]
fn pointer(object: u64, offset: u16) -> u64 {
    field(object, offset).unwrap_or(0)
}

/// The bits of [`segtrace_common::python_objects::flags`] in an object's type.
#[inline(always)]
fn flags_of(layout: &PythonLayout, object: u64) -> u64 {
    pointer(pointer(object, layout.object_type), layout.type_flags)
}

/// The first eight characters of a string that is ASCII, with whatever follows a shorter one.
#[inline(always)]
fn start_of(layout: &PythonLayout, string: u64) -> [u8; 8] {
    pointer(string, layout.string_ascii_data).to_le_bytes()
}

#[inline(always)]
fn code_of(layout: &PythonLayout, frame: u64) -> u64 {
    pointer(frame, layout.frame_code) & !REFERENCE_TAGS
}

#[inline(always)]
fn innermost_frame(layout: &PythonLayout, state: u64) -> u64 {
    match has(layout.thread_frame) {
        true => pointer(state, layout.thread_frame),
        false => pointer(pointer(state, layout.thread_cframe), layout.cframe_frame),
    }
}

#[inline(always)]
fn frame_of_traceback(layout: &PythonLayout, traceback: u64) -> u64 {
    let frame = pointer(traceback, layout.word(TRACEBACK_FRAME));
    if has(layout.frame_object_data) { pointer(frame, layout.frame_object_data) } else { frame }
}

#[inline(always)]
fn entries_of(layout: &PythonLayout, dict: u64) -> Option<Entries> {
    Entries::of(layout, dict, read_user::<u64>)
}

/// Whether it only marks a call of the evaluator, and has no code.
#[inline(always)]
fn is_evaluators(layout: &PythonLayout, frame: u64) -> bool {
    let owner = u16::from(field::<u8>(frame, layout.frame_owner).unwrap_or(0));
    has(layout.owner_evaluator) && owner.wrapping_sub(layout.owner_evaluator) <= 1
}
