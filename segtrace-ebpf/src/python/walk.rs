//! Finds the current thread's states in an interpreter, and goes through their frames.
//!
//! Each step reads one node of one list, so that a single pair of loops can drive the whole walk.
//! All its state is in [`Walk`], and it sends nothing.

use bytemuck::{Pod, Zeroable};
use segtrace_common::{PythonFrame, PythonLayout, PythonThread, WalkEnd};

use super::{Interpreter, code_of, field, has, pointer};
use crate::kernel::x86_64::{FIRST_THREAD_VALUE, THREAD_VALUES};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    /// Whole once the walk has ended.
    pub thread: PythonThread,
    thread_pointer: u64,
    code_type: u64,
    // The next node of each list, or 0.
    interpreter: u64,
    state: u64,
    frame: u64,
    /// Until the thread's state is found, this may hold one that the shutdown has freed.
    cframe: u64,
    /// An earlier node. Meeting it again shows a cycle (Brent's method).
    mark: u64,
    steps: u32,
    frames: u32,
    /// The GIL of the interpreter whose threads are being searched, from 3.12.
    gil: u64,
}

pub enum Step {
    Frame(PythonFrame),
    Searching,
    Ended,
}

impl Walk {
    /// `self` must be all zeros. `hint` is the thread's first state in the newest interpreter, which
    /// spares the search up to there, or 0.
    #[inline(always)]
    pub fn start(&mut self, python: Interpreter, thread_pointer: u64, hint: u64) {
        let (landmarks, layout) = (python.landmarks, &python.landmarks.layout);
        self.thread_pointer = thread_pointer;
        self.code_type = python.address_of(&landmarks.code_type);
        // An unreadable variable is in a page that nothing has written to yet.
        self.interpreter = python.value_of(&landmarks.interpreters).unwrap_or(0);
        // It stands if the caller runs out of steps.
        self.thread.end = WalkEnd::BrokenThreadList as u32;

        let finalizing = if landmarks.finalizing.distance != 0 {
            python.value_of(&landmarks.finalizing).unwrap_or(0) != 0
        } else {
            // 2.7 has no such flag. Its types stay ready after the last interpreter has gone.
            self.interpreter == 0 && pointer(self.code_type, layout.type_dict) != 0
        };
        self.thread.flags = u32::from(finalizing) * PythonThread::FINALIZING;
        if finalizing {
            self.cframe = freed_state(layout, thread_pointer);
        }
        if let Some(holder) = python.value_of(&landmarks.current) {
            self.note_holder(layout, python.address_of(&landmarks.current), holder);
        }
        if hint != 0 && self.next_interpreter(layout).is_some() {
            self.state = hint;
        }
    }

    #[inline(always)]
    pub fn frames(&self) -> u32 {
        self.frames
    }

    #[inline(always)]
    pub fn step(&mut self, layout: &PythonLayout) -> Step {
        if self.frame != 0 {
            return match self.next_frame(layout) {
                Ok(frame) => Step::Frame(frame),
                Err(_) if self.thread.state == 0 && self.frames == 0 => {
                    self.end(WalkEnd::Outermost, 0)
                }
                Err(why) => self.end(why, self.frame),
            };
        }
        let node = if self.state != 0 { self.state } else { self.interpreter };
        if node == 0 && self.thread.state == 0 && self.frames == 0 && self.cframe != 0 {
            let state = core::mem::take(&mut self.cframe);
            self.enter_state(layout, state);
            return if self.frame == 0 { self.end(WalkEnd::Outermost, 0) } else { Step::Searching };
        }
        if node == 0 {
            return self.end(WalkEnd::Outermost, 0);
        }
        self.thread.bad_pointer = node;
        let searched = match () {
            _ if self.is_cycle(node) => None,
            _ if self.state != 0 => self.next_state(layout),
            _ => self.next_interpreter(layout),
        };
        match searched {
            Some(()) => Step::Searching,
            None if self.frames != 0 => self.end(WalkEnd::Outermost, 0),
            None => self.end(WalkEnd::BrokenThreadList, node),
        }
    }

    #[inline(always)]
    fn end(&mut self, why: WalkEnd, bad_pointer: u64) -> Step {
        (self.thread.end, self.thread.bad_pointer) = (why as u32, bad_pointer);
        Step::Ended
    }

    #[inline(always)]
    fn is_cycle(&mut self, node: u64) -> bool {
        let is_cycle = node == self.mark;
        if self.steps & self.steps.wrapping_sub(1) == 0 {
            self.mark = node;
        }
        self.steps += 1;
        is_cycle
    }

    #[inline(always)]
    fn next_interpreter(&mut self, layout: &PythonLayout) -> Option<()> {
        self.state = field(self.interpreter, layout.interpreter_threads)?;
        if has(layout.interpreter_gil) {
            self.gil = pointer(self.interpreter, layout.interpreter_gil);
            // The main interpreter comes last, so its GIL stands for a thread without a state.
            if self.thread.state == 0 {
                self.read_gil(layout);
            }
        }
        self.interpreter = field(self.interpreter, layout.interpreter_next)?;
        Some(())
    }

    /// A state without frames does not end the search: one that was made for a thread which has not
    /// started yet bears its maker's id.
    #[inline(always)]
    fn next_state(&mut self, layout: &PythonLayout) -> Option<()> {
        let state = self.state;
        self.state = field(state, layout.thread_next)?;
        if field::<u64>(state, layout.thread_id)? != self.thread_pointer {
            return Some(());
        }
        self.enter_state(layout, state)?;
        if self.frame != 0 {
            self.state = 0;
        }
        if self.thread.state == 0 || (self.frame != 0 && self.frames == 0) {
            self.thread.state = state;
            self.read_gil(layout);
        }
        Some(())
    }

    #[inline(always)]
    fn enter_state(&mut self, layout: &PythonLayout, state: u64) -> Option<()> {
        if has(layout.thread_cframe) {
            self.cframe = pointer(state, layout.thread_cframe);
        }
        self.frame = match has(layout.thread_frame) {
            true => field(state, layout.thread_frame)?,
            false => field(self.cframe, layout.cframe_frame)?,
        };
        Some(())
    }

    #[inline(always)]
    fn read_gil(&mut self, layout: &PythonLayout) {
        let Some(locked) = field::<i32>(self.gil, layout.gil_locked).filter(|_| self.gil != 0)
        else {
            return;
        };
        let holder = if locked > 0 { pointer(self.gil, layout.gil_holder) } else { 0 };
        self.note_holder(layout, self.gil, holder);
        if has(layout.gil_enabled) {
            let disabled = field(self.gil, layout.gil_enabled) == Some(0i32);
            let status: u32 = field(self.thread.state, layout.thread_status).unwrap_or(0);
            self.thread.flags = (self.thread.flags & PythonThread::FINALIZING)
                | (u32::from(disabled) * PythonThread::GIL_DISABLED)
                | ((status >> (layout.status_active_bit & 31) & 1) * PythonThread::ATTACHED);
        }
    }

    #[inline(always)]
    fn note_holder(&mut self, layout: &PythonLayout, gil: u64, holder: u64) {
        let thread = if holder == 0 { Some(0) } else { field(holder, layout.thread_id) };
        (self.thread.gil, self.thread.gil_holder) = thread.map_or((0, 0), |thread| (gil, thread));
    }

    #[inline(always)]
    fn next_frame(&mut self, layout: &PythonLayout) -> Result<PythonFrame, WalkEnd> {
        let address = self.frame;
        if self.is_cycle(address) {
            return Err(WalkEnd::Cycle);
        }
        let previous = field(address, layout.frame_previous).ok_or(WalkEnd::Unreadable)?;
        let mut frame = PythonFrame { address, ..Zeroable::zeroed() };
        let owner = byte(address, layout.frame_owner);
        if has(layout.owner_evaluator) && owner.wrapping_sub(layout.owner_evaluator) <= 1 {
            frame.anchor = address;
        } else {
            frame.code = code_of(layout, address);
            if field(frame.code, layout.object_type) != Some(self.code_type) {
                return Err(WalkEnd::NotAFrame);
            }
            frame.instruction = instruction(layout, address, frame.code);
            if has(layout.frame_owner) && owner == layout.owner_generator {
                frame.flags = PythonFrame::GENERATOR;
            }
            if has(layout.frame_state) && byte(address, layout.frame_state) != layout.state_running
            {
                frame.flags = PythonFrame::SUSPENDED;
            }
            if has(layout.thread_cframe) && !has(layout.owner_evaluator) {
                frame.anchor = self.leave_cframe(layout, previous);
            }
        }
        self.frame = previous;
        self.frames += 1;
        // It stands if the caller stops here.
        self.thread.end = if previous == 0 { WalkEnd::Outermost } else { WalkEnd::TooDeep } as u32;
        Ok(frame)
    }

    /// The current `CFrame`, if the next Python frame belongs to the one before it. A frame's
    /// `is_entry` would not do: it stays set in a generator that `throw` only passes through.
    #[inline(always)]
    fn leave_cframe(&mut self, layout: &PythonLayout, next_frame: u64) -> u64 {
        let outer = pointer(self.cframe, layout.cframe_previous);
        if has(layout.cframe_frame) && field(outer, layout.cframe_frame) != Some(next_frame) {
            return 0;
        }
        core::mem::replace(&mut self.cframe, outer)
    }
}

/// The shutdown frees the states of daemon threads, but not their frames. Each thread still has its
/// state among its `pthread_setspecific` values. Gives 0 if that memory has been used again.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn freed_state(layout: *const PythonLayout, thread_pointer: u64) -> u64 {
    let layout = argument!(layout);
    for key in 0..THREAD_VALUES {
        let value = pointer(thread_pointer, FIRST_THREAD_VALUE + 16 * key);
        if pointer(value, layout.thread_id) == thread_pointer && value != thread_pointer {
            return value;
        }
    }
    0
}

#[inline(always)]
fn byte(object: u64, offset: u16) -> u16 {
    if has(offset) { field::<u8>(object, offset).unwrap_or(0).into() } else { 0 }
}

/// As [`PythonFrame::instruction`]; one that lies outside any code becomes `i32::MAX`.
#[inline(always)]
fn instruction(layout: &PythonLayout, frame: u64, code: u64) -> i32 {
    if !has(layout.code_bytecode) {
        let index: i32 = field(frame, layout.frame_instruction).unwrap_or(i32::MAX);
        // 3.10, the first with a `CFrame`, counts in instructions of two bytes.
        return if has(layout.thread_cframe) { index.saturating_add(index) } else { index };
    }
    let start = if has(layout.frame_copy_index) {
        let index: u32 = field(frame, layout.frame_copy_index).unwrap_or(0);
        let entry = pointer(code, layout.code_copies).wrapping_add(8 * u64::from(index));
        pointer(entry, layout.copies_entries)
    } else {
        code.wrapping_add(layout.code_bytecode.into())
    };
    match pointer(frame, layout.frame_instruction).wrapping_sub(start).cast_signed() {
        offset @ -2..=0x7fff_ffff => offset as i32,
        _ => i32::MAX,
    }
}
