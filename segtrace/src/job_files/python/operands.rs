//! Finds what a small function reads, where a stripped file has no symbol for it.

use crate::job_files::elf::Function;

/// What the first `mov rax, [rip + …]` reads.
pub(super) fn first_load(function: Function) -> Option<u64> {
    let opcode = [0x48, 0x8b, 0x05];
    let at = memchr::memmem::find(function.code, &opcode)? + opcode.len();
    Some(relative(function, at, *function.code.get(at..)?.first_chunk()?))
}

/// Every address that the code might name, as an absolute or a relative operand. Most are not
/// real, as this does not decode instructions.
pub(super) fn possible_operands(function: Function) -> impl Iterator<Item = u64> {
    function.code.array_windows().enumerate().flat_map(move |(at, &bytes)| {
        [relative(function, at, bytes), u32::from_le_bytes(bytes).into()]
    })
}

fn relative(function: Function, at: usize, operand: [u8; 4]) -> u64 {
    let next_instruction = function.address.wrapping_add(at as u64 + 4);
    next_instruction.wrapping_add_signed(i32::from_le_bytes(operand).into())
}
