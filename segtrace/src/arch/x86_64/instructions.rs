//! What the refused instruction was, and which address it was after.

use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, UsedMemory,
};

use crate::report::{Fault, Thread};

pub(crate) const STACK_POINTER: &str = "rsp";
pub(crate) const FRAME_POINTER: &str = "rbp";
pub(crate) const FIRST_ARGUMENT: &str = "rdi";

const STACK_SEGMENT_FAULT: u32 = 12;
const GENERAL_PROTECTION_FAULT: u32 = 13;
const PAGE_FAULT: u32 = 14;
/// Bits of a page fault's error code.
const WAS_WRITE: u32 = 2;
const WAS_FETCH: u32 = 16;

pub(crate) struct Instruction(iced_x86::Instruction);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read,
    Write,
    Jump,
    Return,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub action: Action,
    /// None where the processor does not tell it and the registers do not hold it.
    pub address: Option<u64>,
    /// The value of the register that the address was counted from.
    pub base: Option<u64>,
    /// The address is valid, but not the multiple of this that the instruction needs.
    pub needed_alignment: Option<u64>,
}

/// With 48-bit addresses, the upper 17 bits are all alike.
pub(crate) fn is_canonical(address: u64) -> bool {
    matches!(address >> 47, 0 | 0x1ffff)
}

impl Instruction {
    pub(crate) fn decode(fault: &Fault, thread: &Thread) -> Option<Self> {
        let digits = fault.instruction_bytes.as_bytes().chunks(2);
        let bytes = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let bytes: Vec<u8> = bytes.collect::<Option<_>>()?;
        let address = value(thread, Register::RIP)?;
        let decoded = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then_some(Self(decoded))
    }

    pub(crate) fn mnemonic(&self) -> String {
        format!("{:?}", self.0.mnemonic()).to_lowercase()
    }

    pub(crate) fn is_halt(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Hlt
    }

    /// What compilers emit where the program must not go on.
    pub(crate) fn is_deliberate_trap(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2)
    }

    pub(crate) fn is_privileged(&self) -> bool {
        self.0.is_privileged()
    }

    /// The extensions that it needs, as `/proc/cpuinfo` calls them.
    pub(crate) fn needed_flags(&self) -> Vec<String> {
        self.0.cpuid_features().iter().filter_map(|&feature| cpu_flag(feature)).collect()
    }

    /// None if it is no integer division, or divides by a value in memory.
    pub(crate) fn divisor(&self, thread: &Thread) -> Option<u64> {
        let divides = matches!(self.0.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        value(thread, Some(self.0.op0_register()).filter(|_| divides)?)
    }

    /// Its reads and writes, with the addresses that the registers give.
    fn accesses(&self, thread: &Thread) -> Vec<(Access, u64)> {
        let access = |used: &UsedMemory| {
            let address = used.virtual_address(0, |register, _, _| match register {
                Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
                _ => value(thread, register),
            });
            let action = match used.access() {
                OpAccess::Write | OpAccess::CondWrite => Action::Write,
                _ => Action::Read,
            };
            let base = value(thread, used.base());
            let size = used.memory_size().size() as u64;
            (Access { action, address, base, needed_alignment: None }, size)
        };
        InstructionInfoFactory::new().info(&self.0).used_memory().iter().map(access).collect()
    }
}

impl Access {
    pub(crate) fn of(
        fault: &Fault,
        thread: &Thread,
        instruction: Option<&Instruction>,
    ) -> Option<Self> {
        let (trap, here) = (fault.trap?, value(thread, Register::RIP)?);
        let plain = |action, address| Self { action, address, base: None, needed_alignment: None };
        let accesses = instruction.map(|it| it.accesses(thread)).unwrap_or_default();
        if trap.number == PAGE_FAULT {
            let address = fault.address?.0;
            let action = match trap.error_code {
                code if code & WAS_FETCH != 0 => Action::Jump,
                code if code & WAS_WRITE != 0 => Action::Write,
                _ => Action::Read,
            };
            let operand = accesses.iter().find(|(access, size)| {
                access.address.is_some_and(|start| address.wrapping_sub(start) < (*size).max(1))
            });
            let base = operand.and_then(|(access, _)| access.base);
            return Some(Self { base, ..plain(action, Some(address)) });
        }
        if !matches!(trap.number, GENERAL_PROTECTION_FAULT | STACK_SEGMENT_FAULT) {
            return None;
        }

        // These faults come with no address.
        if !is_canonical(here) {
            return Some(plain(Action::Jump, Some(here)));
        }
        let instruction = instruction.filter(|it| !it.is_privileged())?;
        let wild = accesses.iter().find(|(it, _)| it.address.is_some_and(|at| !is_canonical(at)));
        let misaligned = accesses.iter().find_map(|&(access, size)| {
            let is_off = size >= 16 && !access.address?.is_multiple_of(size.min(64));
            is_off.then_some(Self { needed_alignment: Some(size.min(64)), ..access })
        });
        match (wild, instruction.0.flow_control()) {
            (Some((access, _)), _) => Some(*access),
            (None, FlowControl::Return) => Some(plain(Action::Return, None)),
            (None, FlowControl::IndirectCall | FlowControl::IndirectBranch) => {
                let in_register = instruction.0.op0_kind() == OpKind::Register;
                let target = value(thread, instruction.0.op0_register()).filter(|_| in_register);
                Some(plain(Action::Jump, target))
            }
            _ => misaligned.or(accesses.iter().map(|it| it.0).find(|it| it.address.is_none())),
        }
    }

    pub(crate) fn is_jump(&self) -> bool {
        matches!(self.action, Action::Jump | Action::Return)
    }
}

fn value(thread: &Thread, register: Register) -> Option<u64> {
    let whole = thread.registers.get(&format!("{:?}", register.full_register()).to_lowercase())?.0;
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    let unused_bits = 64u32.checked_sub(8 * register.size() as u32)?;
    Some((if is_high_byte { whole >> 8 } else { whole }) & u64::MAX.checked_shr(unused_bits)?)
}

/// None for what every x86-64 processor has, and for what Linux has no known name for.
fn cpu_flag(feature: CpuidFeature) -> Option<String> {
    let name = format!("{feature:?}").to_lowercase();
    let flag = match name.as_str() {
        "sse3" => "pni",
        "sha" => "sha_ni",
        "lzcnt" => "abm",
        "cmpxchg16b" => "cx16",
        "avx512_vbmi" => "avx512vbmi",
        "avx512_ifma" => "avx512ifma",
        "ssse3" | "popcnt" | "fma" | "fma4" | "f16c" | "bmi1" | "bmi2" | "tbm" | "xop" | "adx"
        | "aes" | "vaes" | "gfni" | "movbe" | "pclmulqdq" | "vpclmulqdq" | "rdrand" | "rdseed"
        | "rdpid" | "rtm" | "waitpkg" | "serialize" | "clwb" | "clflushopt" | "movdiri"
        | "movdir64b" | "avx" | "avx2" | "avx_vnni" | "amx_tile" | "amx_bf16" | "amx_int8" => &name,
        _ if name.starts_with("avx512") || name.starts_with("sse4") => &name,
        _ => return None,
    };
    Some(flag.to_owned())
}
