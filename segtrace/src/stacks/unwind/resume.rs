//! Carries on at the far side of a part of the stack that was not copied.

use std::ops::Range;

use super::{Cursor, Gap, PhysicalFrame, Unwinder, Walk};
use crate::arch::registers::WORD;
use crate::model::memory::Memory;
use crate::report::FoundBy;
use crate::stacks::fold::{LONGEST_CYCLE, MIN_REPEATS};

impl Unwinder<'_> {
    /// `rest` runs from the address that could not be read to the end of the stack.
    pub(super) fn resume(
        &mut self,
        callee: &Cursor,
        rest: Range<u64>,
        memory: &Memory,
        walk: &mut Walk,
    ) -> Result<Cursor, String> {
        let missing = rest.start;
        let mut piece = missing;
        while let Some(next) = memory.next_piece_after(piece).filter(|&next| next < rest.end) {
            piece = next;
            let hole = format!("The stack from {missing:#x} to {piece:#x} was not copied");
            if let Some((caller, frames)) = self.by_stride(callee, &walk.frames, piece, memory) {
                walk.note(format!(
                    "{hole}. The recursion goes on at both sides, so its count includes an \
                     estimated {frames} frames there."
                ));
                return Ok(caller.after(Gap::Recursion { frames }));
            }
            if let Some(caller) = self.scan(callee, piece..rest.end, None, memory) {
                walk.note(format!("{hole}. The frame after that gap was found by scanning."));
                return Ok(caller.after(Gap::Unknown));
            }
        }
        Err(format!("its memory at {missing:#x} was not copied"))
    }

    /// Skips whole turns of a recursion, up to `piece`. Gives the caller of `callee`'s twin there,
    /// and how many frames that leaves out.
    fn by_stride(
        &mut self,
        callee: &Cursor,
        frames: &[PhysicalFrame],
        piece: u64,
        memory: &Memory,
    ) -> Option<(Cursor, u32)> {
        let stack_pointer = callee.frame.stack_pointer;
        let (length, stride) = last_cycle(frames)?;
        let turns = piece.checked_add(WORD)?.checked_sub(stack_pointer)?.div_ceil(stride);
        let distance = turns.checked_mul(stride)?;

        let mut registers = callee.registers;
        for value in registers.values_mut().filter(|value| value.abs_diff(stack_pointer) <= stride)
        {
            *value = value.wrapping_add(distance);
        }
        let twin = Cursor::new(registers, FoundBy::UnwindTable);
        if memory.word(twin.frame.stack_pointer.checked_sub(WORD)?)? != callee.frame.address.value()
        {
            return None;
        }
        let caller = self.by_table(&twin, memory)?.ok()?;
        let skipped = u32::try_from(turns.checked_mul(length as u64)?).ok()?;
        self.is_confirmed(twin, memory).then_some((caller, skipped))
    }
}

/// The number of frames and of bytes in one turn of the recursion that `frames` ends in.
fn last_cycle(frames: &[PhysicalFrame]) -> Option<(usize, u64)> {
    let last = frames.last()?;
    // The longest stretch that repeats decides, or a short cycle inside a long one would win.
    let turns = (1..=LONGEST_CYCLE).filter_map(|length| {
        let earlier = frames.get(..frames.len().checked_sub(length)?)?;
        let stride = last.stack_pointer.checked_sub(earlier.last()?.stack_pointer)?;
        let pairs = frames.iter().rev().zip(earlier.iter().rev());
        let matching = pairs.take(LONGEST_CYCLE * MIN_REPEATS).take_while(|(outer, inner)| {
            outer.address == inner.address
                && outer.stack_pointer.wrapping_sub(inner.stack_pointer) == stride
        });
        let matching = matching.count();
        (stride > 0 && matching >= length * (MIN_REPEATS - 1)).then_some((matching, length, stride))
    });
    turns.rev().max_by_key(|&(matching, ..)| matching).map(|(_, length, stride)| (length, stride))
}
