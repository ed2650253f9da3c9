//! One row of an unwind table: how to get a caller's registers from its callee's.

use gimli::{
    Encoding, EndianSlice, EvaluationResult, Format, LittleEndian, Location, Register, Value,
};

use crate::arch::registers::{self, RETURN_ADDRESS, RegisterSet, STACK_POINTER};
use crate::model::memory::Memory;

/// Real expressions have a dozen operations; a malformed one can loop.
const EXPRESSION_STEPS: u32 = 200;

#[derive(Clone, Debug)]
pub struct Rule {
    /// The canonical frame address: the stack pointer before the call.
    pub(super) cfa: Place,
    /// Registers that are not listed keep their values.
    pub(super) registers: Vec<(Register, Recovery)>,
    /// The "caller" is code that a signal interrupted.
    pub(super) is_signal_frame: bool,
    /// Where the code that the table's entry covers starts, in the file's own addresses.
    pub function_start: u64,
}

/// A value that is computed from the callee's registers.
#[derive(Clone, Debug)]
pub(super) enum Place {
    FromCfa(i64),
    FromRegister(Register, i64),
    Expression(Box<[u8]>),
    Constant(u64),
}

#[derive(Clone, Debug)]
pub(super) enum Recovery {
    Undefined,
    Is(Place),
    SavedAt(Place),
}

/// Why a rule gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stuck {
    /// The table says that there is no caller.
    Outermost,
    NotCopied(u64),
    Unusable,
}

impl Rule {
    /// For the code that a signal handler returns to, which not every C library describes.
    pub(super) fn signal_frame() -> Self {
        let saved = |(register, offset)| (register, Recovery::SavedAt(Place::FromCfa(offset)));
        Self {
            cfa: Place::FromRegister(STACK_POINTER, 0),
            registers: registers::signal_context().map(saved).collect(),
            is_signal_frame: true,
            function_start: 0,
        }
    }

    /// The caller's registers, with the return address as its instruction pointer.
    pub(super) fn apply(
        &self,
        callee: &RegisterSet,
        memory: &Memory,
    ) -> Result<RegisterSet, Stuck> {
        let return_rule = self.registers.iter().find(|(register, _)| *register == RETURN_ADDRESS);
        if matches!(return_rule, None | Some((_, Recovery::Undefined))) {
            return Err(Stuck::Outermost);
        }
        let cfa = self.cfa.value(callee, None, memory)?;
        let mut caller = *callee;
        caller.set(STACK_POINTER, Some(cfa));
        for (register, recovery) in &self.registers {
            let value = match recovery {
                Recovery::Undefined => Err(Stuck::Unusable),
                Recovery::Is(place) => place.value(callee, Some(cfa), memory),
                Recovery::SavedAt(place) => {
                    place.value(callee, Some(cfa), memory).and_then(|at| read(memory, at, 8))
                }
            };
            // Any other register matters only if a later rule asks for it.
            if [RETURN_ADDRESS, STACK_POINTER].contains(register) {
                value?;
            }
            caller.set(*register, value.ok());
        }
        Ok(caller)
    }
}

impl Place {
    fn value(&self, callee: &RegisterSet, cfa: Option<u64>, memory: &Memory) -> Result<u64, Stuck> {
        let (base, offset) = match self {
            Self::FromCfa(offset) => (cfa, *offset),
            Self::FromRegister(register, offset) => (callee.get(*register), *offset),
            Self::Constant(value) => return Ok(*value),
            Self::Expression(bytecode) => return evaluate(bytecode, callee, cfa, memory),
        };
        base.map(|base| base.wrapping_add_signed(offset)).ok_or(Stuck::Unusable)
    }
}

fn read(memory: &Memory, address: u64, size: usize) -> Result<u64, Stuck> {
    let bytes = memory.bytes_from(address).get(..size).ok_or(Stuck::NotCopied(address))?;
    Ok(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn evaluate(
    bytecode: &[u8],
    callee: &RegisterSet,
    cfa: Option<u64>,
    memory: &Memory,
) -> Result<u64, Stuck> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Evaluation::new(EndianSlice::new(bytecode, LittleEndian), encoding);
    evaluation.set_max_iterations(EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Stuck::Unusable)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(memory, address, size.into())?))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = callee.get(register).ok_or(Stuck::Unusable)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return Err(Stuck::Unusable),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(Location::Address { address }) => Ok(*address),
        _ => Err(Stuck::Unusable),
    }
}
