//! What the unwinder gives.

use crate::report::FoundBy;

/// Where in the code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeAddress {
    /// The instruction that was about to run.
    Instruction(u64),
    /// The one after a call, which can belong to another line or even another function.
    Return(u64),
}

impl CodeAddress {
    pub fn value(self) -> u64 {
        let (Self::Instruction(address) | Self::Return(address)) = self;
        address
    }

    /// An address inside the instruction that the frame was running.
    pub fn within_instruction(self) -> u64 {
        match self {
            Self::Instruction(address) => address,
            Self::Return(address) => address.wrapping_sub(1),
        }
    }
}

/// A frame that has a place on the stack, as an inlined call does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PhysicalFrame {
    pub address: CodeAddress,
    /// The frame's own variables lie from here up to `cfa`.
    pub stack_pointer: u64,
    /// The stack pointer before the call that made the frame; `stack_pointer` if that is unknown.
    pub cfa: u64,
    pub found_by: FoundBy,
    /// What is left out between this frame and the one before it.
    pub gap: Option<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// Whole turns of the recursion that goes on at both sides, with this many frames in all.
    Recursion {
        frames: u32,
    },
    Unknown,
}

#[derive(Debug, Default)]
pub struct Walk {
    /// Innermost first; empty only where no stack was taken.
    pub frames: Vec<PhysicalFrame>,
    /// Whether the last frame is the first that the thread ran.
    pub complete: bool,
    /// Why the stack ends early or has a gap.
    pub notes: Vec<String>,
}

impl Walk {
    /// A broken stack can have something to say at every frame.
    const NOTES: usize = 8;

    pub(super) fn note(&mut self, note: String) {
        if self.notes.len() < Self::NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
