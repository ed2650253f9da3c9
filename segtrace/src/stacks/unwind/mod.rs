//! Finds a thread's frames from its registers and its stack. It does no I/O of its own.

mod frame;
mod guess;
mod resume;
mod rule;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::rc::Rc;

pub(crate) use frame::{CodeAddress, Gap, PhysicalFrame, Walk};
pub(crate) use rule::Rule;
use rule::Stuck;
use segtrace_common::Registers;
pub(crate) use tables::Tables;

use crate::arch::registers::{self, Call, RETURN_ADDRESS, RegisterSet, SIGRETURN, STACK_POINTER};
use crate::model::memory::Memory;
use crate::report::FoundBy;

/// More than the copied part of a stack can hold, at 16 bytes a frame.
const MAX_FRAMES: usize = 600_000;
/// Steps that do not lead up the stack: from an alternate signal stack, or a coroutine's.
const MAX_STACK_SWITCHES: u32 = 32;
/// What a program's entry point puts on the stack.
const ENTRY_POINT_BYTES: u64 = 32;

/// What the unwinder asks about a process, besides the bytes of its stacks.
pub trait AddressSpace {
    fn is_code(&self, address: u64) -> bool;
    /// False for code that was generated at run time.
    fn is_in_module(&self, address: u64) -> bool;
    /// Empty where the bytes are unknown.
    fn code_from(&self, address: u64) -> &[u8];
    fn rule(&self, address: u64) -> Option<Rule>;
    /// No frame of the stack that holds `stack_pointer` lies at or above this address.
    fn stack_end(&self, stack_pointer: u64) -> u64;
}

/// Those that have been looked up in one address space.
pub(crate) type Rules = HashMap<CodeAddress, Option<Rc<Rule>>>;

/// Remembers what it has looked up, so one serves all the threads of a process.
pub struct Unwinder<'a> {
    space: &'a dyn AddressSpace,
    rules: Rules,
    calls: HashMap<u64, Option<Call>>,
}

/// A frame with all that is known of its registers.
#[derive(Clone, Copy)]
struct Cursor {
    frame: PhysicalFrame,
    registers: RegisterSet,
}

impl Cursor {
    fn new(registers: RegisterSet, found_by: FoundBy) -> Self {
        let address = registers.get(RETURN_ADDRESS).unwrap_or_default();
        let address = match found_by {
            FoundBy::Registers | FoundBy::SignalFrame => CodeAddress::Instruction(address),
            _ => CodeAddress::Return(address),
        };
        let stack_pointer = registers.get(STACK_POINTER).unwrap_or_default();
        let frame =
            PhysicalFrame { address, stack_pointer, cfa: stack_pointer, found_by, gap: None };
        Self { frame, registers }
    }

    fn after(mut self, gap: Gap) -> Self {
        self.frame.gap = Some(gap);
        self
    }
}

impl<'a> Unwinder<'a> {
    pub fn new(space: &'a dyn AddressSpace) -> Self {
        Self::with_rules(space, Rules::new())
    }

    pub fn with_rules(space: &'a dyn AddressSpace, rules: Rules) -> Self {
        Self { space, rules, calls: HashMap::new() }
    }

    pub fn into_rules(self) -> Rules {
        self.rules
    }

    pub fn walk(&mut self, registers: &Registers, memory: &Memory) -> Walk {
        let mut cursor = Cursor::new(registers.into(), FoundBy::Registers);
        let mut walk = Walk { frames: vec![cursor.frame], ..Walk::default() };
        if registers::is_32_bit(registers) {
            walk.notes.push("The stacks of 32-bit programs are not unwound.".into());
            return walk;
        }
        let mut switches = 0;
        let ending = loop {
            let caller = match self.caller(&cursor, memory, &mut walk) {
                Ok(Some(caller)) => caller,
                Ok(None) => break None,
                Err(why) => break Some(why),
            };
            if caller.frame.stack_pointer <= cursor.frame.stack_pointer {
                switches += 1;
                if switches > MAX_STACK_SWITCHES || !self.may_switch(&cursor.frame, &caller.frame) {
                    break Some("the next frame does not lie above the last".into());
                }
            }
            if walk.frames.len() == MAX_FRAMES {
                break Some(format!("it has more than {MAX_FRAMES} frames"));
            }
            if let Some(callee) = walk.frames.last_mut() {
                if caller.frame.found_by == FoundBy::SignalFrame {
                    // The kernel made up this return address: no call comes before it.
                    callee.address = CodeAddress::Instruction(callee.address.value());
                } else if caller.frame.gap.is_none() {
                    callee.cfa = caller.frame.stack_pointer.max(callee.stack_pointer);
                }
            }
            walk.frames.push(caller.frame);
            cursor = caller;
        };
        walk.complete = ending.is_none();
        walk.notes.extend(ending.map(|why| format!("The stack ends early: {why}.")));
        walk
    }

    /// The next frame by the best means that works, None after the outermost, or why there is none.
    fn caller(
        &mut self,
        callee: &Cursor,
        memory: &Memory,
        walk: &mut Walk,
    ) -> Result<Option<Cursor>, String> {
        let stuck = match self.by_table(callee, memory) {
            Some(Ok(caller)) => return Ok(Some(caller)),
            Some(Err(Stuck::Outermost)) => return Ok(None),
            Some(Err(stuck)) => Some(stuck),
            None => None,
        };
        let PhysicalFrame { address, stack_pointer, .. } = callee.frame;
        let end = self.space.stack_end(stack_pointer);
        if let Some(Stuck::NotCopied(missing)) = stuck
            && (stack_pointer..end).contains(&missing)
        {
            return self.resume(callee, missing..end, memory, walk).map(Some);
        }
        if stuck.is_none()
            && end.wrapping_sub(stack_pointer) <= ENTRY_POINT_BYTES
            && memory.word(stack_pointer).is_some()
            && walk.frames.len() > 1
        {
            // The dynamic loader's entry point has no table, nor has `_start` in conda's programs.
            return Ok(None);
        }

        let is_code = self.space.is_code(address.within_instruction());
        let at = address.value();
        let why = match (stuck, address) {
            (Some(_), _) => format!("the unwind table for {at:#x} leads outside the stack"),
            (None, _) if is_code => format!("the code at {at:#x} has no unwind table"),
            (None, CodeAddress::Instruction(_)) => format!("there is no code at {at:#x}"),
            (None, CodeAddress::Return(_)) => format!("the return address {at:#x} is not in code"),
        };
        let Some(caller) = self.guess(callee, end, memory) else {
            return match memory.word(stack_pointer) {
                None if stack_pointer < end => {
                    self.resume(callee, stack_pointer..end, memory, walk).map(Some)
                }
                _ => Err(why),
            };
        };
        if caller.frame.found_by == FoundBy::Scan {
            walk.note(format!("A caller was found by scanning the stack, because {why}."));
        }
        Ok(Some(caller))
    }

    /// None where no table covers the frame's code.
    fn by_table(&mut self, callee: &Cursor, memory: &Memory) -> Option<Result<Cursor, Stuck>> {
        let rule = self.rule(callee.frame.address)?;
        Some(rule.apply(&callee.registers, memory).and_then(|registers| {
            if rule.is_signal_frame {
                Ok(Cursor::new(registers, FoundBy::SignalFrame))
            } else if registers.get(RETURN_ADDRESS) == Some(0) && self.is_last_word(&registers) {
                Err(Stuck::Outermost)
            } else {
                Ok(Cursor::new(registers, FoundBy::UnwindTable))
            }
        }))
    }

    /// Some runtimes end a stack with a null return address. Further in, it has been overwritten.
    fn is_last_word(&self, caller: &RegisterSet) -> bool {
        const SLACK: u64 = 256;
        let stack_pointer = caller.get(STACK_POINTER).unwrap_or_default();
        let end = self.space.stack_end(stack_pointer.wrapping_sub(1));
        end.saturating_sub(stack_pointer) <= SLACK
    }

    fn rule(&mut self, address: CodeAddress) -> Option<Rc<Rule>> {
        let space = self.space;
        let look_up = || match space.code_from(address.value()).starts_with(SIGRETURN) {
            true => Some(Rule::signal_frame()),
            false => space.rule(address.within_instruction()),
        };
        self.rules.entry(address).or_insert_with(|| look_up().map(Rc::new)).clone()
    }

    /// Whether a caller can lie at or below its callee.
    fn may_switch(&self, callee: &PhysicalFrame, caller: &PhysicalFrame) -> bool {
        // `vfork` and `longjmp` hold their return address in a register for a moment.
        let interrupted = matches!(callee.address, CodeAddress::Instruction(_));
        caller.found_by == FoundBy::SignalFrame
            || (interrupted && caller.stack_pointer == callee.stack_pointer)
            || self.space.stack_end(caller.stack_pointer)
                != self.space.stack_end(callee.stack_pointer)
    }
}
