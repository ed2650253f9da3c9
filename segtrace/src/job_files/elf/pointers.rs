//! The pointers in a file's data, as the loader would leave them at address 0.

use object::elf::{self, Rela64};
use object::read::elf::{ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex};

use super::Elf;

impl Elf {
    fn relocations(&self) -> impl Iterator<Item = &Rela64<LE>> {
        let tables = self.sections().iter().filter_map(|it| it.rela(LE, self.bytes()).ok()?);
        tables.flat_map(|(table, _)| table)
    }

    /// None for one that points into another file.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let Some(relocation) = self.relocations().find(|it| it.r_offset.get(LE) == address) else {
            return self.loaded_from(address)?.first_chunk().copied().map(u64::from_le_bytes);
        };
        let addend = relocation.r_addend.get(LE);
        match relocation.r_type(LE, false) {
            elf::R_X86_64_RELATIVE => Some(addend.cast_unsigned()),
            elf::R_X86_64_64 => {
                let symbols = self.sections().symbols(LE, self.bytes(), elf::SHT_DYNSYM).ok()?;
                let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok();
                Some(
                    symbol
                        .filter(|it| !it.is_undefined(LE))?
                        .st_value(LE)
                        .wrapping_add_signed(addend),
                )
            }
            _ => None,
        }
    }

    /// The address of the first that points at `target`.
    pub fn pointer_to(&self, target: u64) -> Option<u64> {
        let is_it = |it: &&Rela64<LE>| {
            it.r_type(LE, false) == elf::R_X86_64_RELATIVE
                && it.r_addend.get(LE).cast_unsigned() == target
        };
        let mut data = self.loaded_segments().filter(|it| it.p_flags(LE).contains(elf::PF_W));
        self.relocations().find(is_it).map(|it| it.r_offset.get(LE)).or_else(|| {
            data.find_map(|segment| {
                let at = memchr::memmem::find(
                    segment.data(LE, self.bytes()).ok()?,
                    &target.to_le_bytes(),
                )?;
                segment.p_vaddr(LE).checked_add(at as u64)
            })
        })
    }
}
