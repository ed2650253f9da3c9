use proptest::prelude::*;

use super::rule::{Place, Recovery};
use super::*;
use crate::stacks::modules::Modules;
use crate::stacks::tests::Program;

/// A rule for a frame whose return address lies just below `cfa`.
fn returning_below(cfa: Place) -> Rule {
    let registers = vec![(RETURN_ADDRESS, Recovery::SavedAt(Place::FromCfa(-8)))];
    Rule { cfa, registers, is_signal_frame: false, function_start: 0 }
}

/// The expression that linkers write for a PLT tells whether the entry has pushed its index yet.
#[test]
fn evaluates_the_expression_of_a_plt() {
    let rule = returning_below(Place::Expression(
        (*b"\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22").into(),
    ));
    let mut memory = Memory::default();
    memory.write(0x100, bytemuck::cast_slice(&[1u64, 2]));
    for (rip, return_address) in [(0x1036, 1), (0x103b, 2)] {
        let registers = Registers { rip, rsp: 0x100, ..Registers::default() };
        let caller = rule.apply(&(&registers).into(), &memory).unwrap();
        assert_eq!(caller.get(RETURN_ADDRESS), Some(return_address));
    }
}

/// An expression that jumps to itself is given up.
#[test]
fn an_endless_expression_ends() {
    let rule = returning_below(Place::Expression((*b"\x2f\xfd\xff").into()));
    let caller = rule.apply(&(&Registers::default()).into(), &Memory::default());
    assert_eq!(caller.err(), Some(Stuck::Unusable));
}

/// 32 words at address 0. Each is the address of another, and no two are alike.
fn linked_words() -> (Vec<u64>, Memory) {
    let words: Vec<u64> = (0..32).map(|slot| (slot * 5 + 3) % 32 * 8).collect();
    let mut memory = Memory::default();
    memory.write(0, bytemuck::cast_slice(&words));
    (words, memory)
}

proptest! {
    /// A chain of offsets and loads from the stack pointer gives the frame that it leads to, or the
    /// first address that was not copied.
    #[test]
    fn chains_of_loads(slot in 0..32u64, steps in prop::collection::vec((0..8u8, any::<bool>()), 0..6)) {
        let (words, memory) = linked_words();
        let load = |at: u64| words.get(at as usize / 8).copied().ok_or(Stuck::NotCopied(at));
        let (mut bytecode, mut cfa) = (vec![gimli::DW_OP_breg7.0, 0], Ok(slot * 8));
        for (slots, loads) in steps {
            bytecode.extend([gimli::DW_OP_plus_uconst.0, slots * 8]);
            cfa = cfa.map(|cfa| cfa + u64::from(slots) * 8);
            if loads {
                bytecode.push(gimli::DW_OP_deref.0);
                cfa = cfa.and_then(load);
            }
        }
        let expected = cfa.and_then(|cfa| Ok((Some(cfa), Some(load(cfa.wrapping_sub(8))?))));
        let registers = Registers { rsp: slot * 8, ..Registers::default() };
        let rule = returning_below(Place::Expression(bytecode.into()));
        let caller = rule.apply(&(&registers).into(), &memory);
        prop_assert_eq!(caller.map(|it| (it.get(STACK_POINTER), it.get(RETURN_ADDRESS))), expected);
    }

    /// Arbitrary bytecode that is jumped over changes nothing, and when it is run causes no panic.
    #[test]
    fn arbitrary_expressions(noise in prop::collection::vec(any::<u8>(), 0..12), slot in 1..32usize) {
        let (words, memory) = linked_words();
        let registers = Registers { rsp: slot as u64 * 8, ..Registers::default() };
        let return_address = |start: &[u8]| {
            let bytecode = [start, &noise, &[gimli::DW_OP_breg7.0, 0]].concat();
            let rule = returning_below(Place::Expression(bytecode.into()));
            rule.apply(&(&registers).into(), &memory).map(|caller| caller.get(RETURN_ADDRESS))
        };
        _ = return_address(&[]);
        let skip = [gimli::DW_OP_skip.0, noise.len() as u8, 0];
        prop_assert_eq!(return_address(&skip), Ok(Some(words[slot - 1])));
    }
}

/// With real tables, any registers over any stack give a walk that is whole or says why it is not.
#[test]
fn arbitrary_stacks_end() {
    let (capture, files) = Program::c("").capture("in-handler");
    let modules = Modules::new(&capture, Ok(&files));
    let real = Unwinder::new(&modules).walk(&capture.threads[0].stop.registers, &capture.memory);
    let base = capture.stack_start - 4096;
    let code = capture.regions.iter().filter(|region| region.is_executable());
    let word = prop_oneof![
        4 => prop::sample::select(real.frames).prop_map(|frame| frame.address.value()),
        2 => prop::strategy::Union::new(code.map(|region| region.range.clone())),
        4 => (0..256u64).prop_map(move |slot| base + slot * 8),
        1 => prop::sample::select(vec![0, 1, u64::MAX, u64::MAX - 7]),
        1 => any::<u64>(),
    ];
    let config = ProptestConfig::with_cases(1000);
    proptest!(config, |(words in prop::collection::vec(word, 21..300), hole in 0..300usize)| {
        let (registers, stack) = words.split_at(21);
        let registers = bytemuck::from_bytes(bytemuck::cast_slice(registers));
        let mut memory = Memory::default();
        for (slot, word) in stack.iter().enumerate().filter(|(slot, _)| slot.abs_diff(hole) > 8) {
            memory.write(base + slot as u64 * 8, &word.to_le_bytes());
        }
        let walk = Unwinder::new(&modules).walk(registers, &memory);
        prop_assert!(walk.frames.len() < MAX_FRAMES);
        prop_assert!(walk.complete || walk.notes.last().is_some());
    });
}
