//! Finds the rule for an address in a file's `.eh_frame` or `.debug_frame`.

use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::read::elf::SectionHeader;

use super::rule::{Place, Recovery, Rule};
use crate::arch::registers::RegisterSet;
use crate::job_files::elf::Elf;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// What has to be built for a file that has no search table of its own.
#[derive(Default)]
pub(crate) struct Tables {
    eh_frame: OnceLock<Index>,
    debug_frame: OnceLock<Option<(Vec<u8>, Index)>>,
}

impl Tables {
    /// `address` is one of the file's own.
    pub(crate) fn rule<'a>(
        &self,
        elf: &'a Elf,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
        address: u64,
    ) -> Option<Rule> {
        match by_search_table(elf, address) {
            Some(found) => found,
            None => self.by_own_index(elf, address),
        }
        .or_else(|| self.by_debug_frame(elf, debug_file, address))
    }

    fn by_own_index(&self, elf: &Elf, address: u64) -> Option<Rule> {
        let start = elf.section_header(".eh_frame")?.sh_addr(object::LittleEndian);
        let bytes = elf.section(".eh_frame")?;
        let section = EhFrame::new(&bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(start);
        self.eh_frame.get_or_init(|| Index::new(&section, &bases)).rule(&section, &bases, address)
    }

    fn by_debug_frame<'a>(
        &self,
        elf: &'a Elf,
        debug_file: impl FnOnce() -> Option<&'a Elf>,
        address: u64,
    ) -> Option<Rule> {
        let bases = BaseAddresses::default();
        let load = || {
            let name = ".debug_frame";
            let bytes = elf.section(name).or_else(|| debug_file()?.section(name))?.into_owned();
            let index = Index::new(&DebugFrame::new(&bytes, LittleEndian), &bases);
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(load).as_ref()?;
        index.rule(&DebugFrame::new(bytes, LittleEndian), &bases, address)
    }
}

/// None if the file has no usable `.eh_frame_hdr`; else what that says.
fn by_search_table(elf: &Elf, address: u64) -> Option<Option<Rule>> {
    let header_start = elf.eh_frame_header()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header_start);
    let header =
        EhFrameHdr::new(elf.loaded_from(header_start)?, LittleEndian).parse(&bases, 8).ok()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let section = EhFrame::new(elf.loaded_from(start)?, LittleEndian);
    let bases = bases.set_eh_frame(start);
    let entry_address = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
    let offset = usize::try_from(entry_address.checked_sub(start)?).ok()?;
    Some(rule_in_entry(&section, &bases, offset, address))
}

/// The first address and the offset of each entry of a section, in order of address.
struct Index(Vec<(u64, usize)>);

impl Index {
    fn new<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Self {
        let mut starts = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.len() > 0
            {
                starts.push((entry.initial_address(), entry.offset()));
            }
        }
        starts.sort_unstable();
        Self(starts)
    }

    fn rule<'a>(
        &self,
        section: &impl UnwindSection<Reader<'a>>,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<Rule> {
        let after = self.0.partition_point(|&(start, _)| start <= address);
        let &(_, offset) = self.0.get(after.checked_sub(1)?)?;
        rule_in_entry(section, bases, offset, address)
    }
}

fn rule_in_entry<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<Rule> {
    let entry: Entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    if !entry.contains(address) {
        return None;
    }
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let expression = |expression: &UnwindExpression<usize>| {
        Some(Place::Expression(expression.get(section).ok()?.0.slice().into()))
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Place::FromRegister(*register, *offset),
        CfaRule::Expression(bytecode) => expression(bytecode)?,
    };
    let mut registers = Vec::new();
    for (register, rule) in row.registers().filter(|(register, _)| RegisterSet::tracks(*register)) {
        let recovery = match rule {
            RegisterRule::SameValue => Recovery::Is(Place::FromRegister(*register, 0)),
            RegisterRule::Offset(offset) => Recovery::SavedAt(Place::FromCfa(*offset)),
            RegisterRule::ValOffset(offset) => Recovery::Is(Place::FromCfa(*offset)),
            RegisterRule::Register(other) => Recovery::Is(Place::FromRegister(*other, 0)),
            RegisterRule::Expression(bytecode) => Recovery::SavedAt(expression(bytecode)?),
            RegisterRule::ValExpression(bytecode) => Recovery::Is(expression(bytecode)?),
            RegisterRule::Constant(value) => Recovery::Is(Place::Constant(*value)),
            RegisterRule::Undefined | RegisterRule::Architectural => Recovery::Undefined,
        };
        registers.push((*register, recovery));
    }
    let is_signal_frame = entry.is_signal_trampoline();
    Some(Rule { cfa, registers, is_signal_frame, function_start: entry.initial_address() })
}
