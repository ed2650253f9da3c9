//! Finds a caller where no unwind table does. Each frame says which guess found it.

use std::ops::Range;

use super::rule::Stuck;
use super::{CodeAddress, Cursor, Gap, Unwinder};
use crate::arch::registers::{
    self, Call, FRAME_POINTER, LONGEST_CALL, RETURN_ADDRESS, SIGRETURN, STACK_POINTER, WORD,
};
use crate::model::memory::Memory;
use crate::report::FoundBy;

/// How far above a frame without a table its return address is looked for.
const SCAN_BYTES: u64 = 64 << 10;
/// How many callers of a guessed frame have to make sense.
const CONFIRMING_FRAMES: usize = 12;

impl Unwinder<'_> {
    pub(super) fn guess(&mut self, callee: &Cursor, end: u64, memory: &Memory) -> Option<Cursor> {
        let (address, stack_pointer) = (callee.frame.address, callee.frame.stack_pointer);
        let slots = |bytes: u64| stack_pointer..end.min(stack_pointer.saturating_add(bytes));
        let is_code = self.space.is_code(address.within_instruction());
        match (address, is_code) {
            (CodeAddress::Instruction(_), false) => {
                // Lazy binding pushes two words between the call and the jump.
                let near = self.scan(callee, slots(3 * WORD), None, memory);
                let caller = self.after_call_to_nowhere(callee, memory).or(near);
                caller.or_else(|| self.after_lost_frame(callee, slots(SCAN_BYTES), memory))
            }
            (CodeAddress::Return(_), false) => {
                self.after_lost_frame(callee, slots(SCAN_BYTES), memory)
            }
            (_, true) => {
                // A function that has pushed nothing yet still has its caller's frame pointer.
                let code = Some(address.within_instruction());
                let top = if matches!(address, CodeAddress::Instruction(_)) { WORD } else { 0 };
                self.scan(callee, slots(top), code, memory)
                    .or_else(|| self.by_frame_pointer(callee, end, memory))
                    .or_else(|| self.scan(callee, slots(SCAN_BYTES), code, memory))
            }
        }
    }

    fn after_call_to_nowhere(&mut self, callee: &Cursor, memory: &Memory) -> Option<Cursor> {
        let slot = callee.frame.stack_pointer;
        let caller = returning_through(callee, slot, FoundBy::ReturnAddress, memory)?;
        self.may_be_return_address(caller.frame.address.value()).then_some(caller)
    }

    /// A return address was overwritten, so the frame that it named is lost.
    fn after_lost_frame(
        &mut self,
        callee: &Cursor,
        slots: Range<u64>,
        memory: &Memory,
    ) -> Option<Cursor> {
        let end = slots.end;
        let caller = self.scan(callee, slots, None, memory);
        Some(caller.or_else(|| self.by_frame_pointer(callee, end, memory))?.after(Gap::Unknown))
    }

    fn by_frame_pointer(&mut self, callee: &Cursor, end: u64, memory: &Memory) -> Option<Cursor> {
        let record = callee.registers.get(FRAME_POINTER)?;
        if !(callee.frame.stack_pointer..end).contains(&record) || record % WORD != 0 {
            return None;
        }
        let mut caller =
            returning_through(callee, record.checked_add(WORD)?, FoundBy::FramePointer, memory)?;
        caller.registers.set(FRAME_POINTER, memory.word(record));
        (self.may_be_return_address(caller.frame.address.value())
            && self.is_confirmed(caller, memory))
        .then_some(caller)
    }

    /// The first word in `slots` that follows a call and whose own callers make sense. With `code`,
    /// the call must be one that can have led there.
    pub(super) fn scan(
        &mut self,
        callee: &Cursor,
        slots: Range<u64>,
        code: Option<u64>,
        memory: &Memory,
    ) -> Option<Cursor> {
        let first = slots.start.checked_next_multiple_of(WORD)?;
        for slot in (first..slots.end).step_by(WORD as usize) {
            let mut caller = returning_through(callee, slot, FoundBy::Scan, memory)?;
            let address = caller.frame.address.value();
            let fits = match self.call_before(address) {
                Some(call) => code.is_none_or(|code| self.can_lead_to(call, code)),
                None => self.is_signal_return(address),
            };
            if !fits {
                continue;
            }
            // The callee either left the frame pointer alone, or pushed it first.
            let pushed = memory.word(slot.wrapping_sub(WORD));
            for frame_pointer in [callee.registers.get(FRAME_POINTER), pushed] {
                caller.registers.set(FRAME_POINTER, frame_pointer);
                if self.is_confirmed(caller, memory) {
                    return Some(caller);
                }
            }
        }
        None
    }

    /// Stacks are littered with the return addresses of calls that have ended. Most of those went
    /// straight to a function with a table, which the code in question is not.
    fn can_lead_to(&mut self, call: Call, code: u64) -> bool {
        let Call::Direct { target } = call else { return true };
        if registers::is_jump_stub(self.space.code_from(target)) {
            return self.space.is_in_module(code);
        }
        let has_table = |this: &mut Self, at| this.rule(CodeAddress::Instruction(at)).is_some();
        self.space.is_code(target) && has_table(self, target) == has_table(self, code)
    }

    /// Whether the tables lead on from a guessed frame through return addresses only, for as long
    /// as there are tables and a stack to follow.
    pub(super) fn is_confirmed(&mut self, mut cursor: Cursor, memory: &Memory) -> bool {
        for _ in 0..CONFIRMING_FRAMES {
            let stack_pointer = cursor.frame.stack_pointer;
            cursor = match self.by_table(&cursor, memory) {
                None | Some(Err(Stuck::Outermost)) => return true,
                Some(Err(Stuck::Unusable)) => return false,
                Some(Err(Stuck::NotCopied(missing))) => {
                    return (stack_pointer..self.space.stack_end(stack_pointer)).contains(&missing);
                }
                Some(Ok(caller)) if caller.frame.found_by == FoundBy::SignalFrame => {
                    return memory.word(caller.frame.stack_pointer).is_some()
                        || self.space.is_code(caller.frame.address.value());
                }
                Some(Ok(caller)) => caller,
            };
            if cursor.frame.stack_pointer <= stack_pointer
                || !self.may_be_return_address(cursor.frame.address.value())
            {
                return false;
            }
        }
        true
    }

    /// Code whose bytes are unknown gets the benefit of the doubt.
    fn may_be_return_address(&mut self, address: u64) -> bool {
        let inside_call = address.wrapping_sub(1);
        self.call_before(address).is_some()
            || self.is_signal_return(address)
            || (self.space.is_code(inside_call) && self.space.code_from(inside_call).is_empty())
    }

    fn is_signal_return(&self, address: u64) -> bool {
        self.space.is_code(address) && self.space.code_from(address).starts_with(SIGRETURN)
    }

    fn call_before(&mut self, address: u64) -> Option<Call> {
        let space = self.space;
        if !space.is_code(address.checked_sub(1)?) {
            return None;
        }
        *self.calls.entry(address).or_insert_with(|| {
            let code = (1..=LONGEST_CALL).rev().find_map(|length| {
                space.code_from(address.checked_sub(length)?).get(..length as usize)
            });
            registers::call_ending_at(code?, address)
        })
    }
}

/// The frame that a return through the word at `slot` would reach.
fn returning_through(
    callee: &Cursor,
    slot: u64,
    found_by: FoundBy,
    memory: &Memory,
) -> Option<Cursor> {
    let mut registers = callee.registers;
    registers.set(RETURN_ADDRESS, Some(memory.word(slot)?));
    registers.set(STACK_POINTER, Some(slot.checked_add(WORD)?));
    Some(Cursor::new(registers, found_by))
}
