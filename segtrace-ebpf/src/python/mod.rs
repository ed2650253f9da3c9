//! Python frames: [`walk`] follows an interpreter's pointers, and [`capture`] sends what it finds.

pub mod capture;
mod index;
pub mod search;
mod walk;

use segtrace_common::{PythonLandmarks, PythonLayout, PythonVariable};

use crate::kernel::read_user;

/// The interpreter in the current process.
#[derive(Clone, Copy)]
pub struct Interpreter<'a> {
    pub landmarks: &'a PythonLandmarks,
    /// Where this process has the evaluator.
    pub evaluator: u64,
}

impl Interpreter<'_> {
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
