//! Finds the ELF symbols for a few addresses in one pass over each table.
//!
//! Sorting the half million symbols of a large library would take longer than all else together.

use std::cmp::Reverse;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{SectionHeader, Sym};

use crate::job_files::elf::Elf;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol<'a> {
    /// Mangled, with no version.
    pub name: &'a [u8],
    pub is_exported: bool,
    start: u64,
    is_weak: bool,
}

impl Symbol<'_> {
    /// The greatest is the innermost symbol, by the alias that people know: `free`, not `cfree`,
    /// `__libc_free` or `__GI___libc_free`.
    fn rank(&self) -> impl Ord {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.start, self.is_exported, Reverse((underscores, self.is_weak, self.name.len())))
    }
}

/// A function in hand-written assembly, which often has no size.
#[derive(Clone, Copy)]
struct Label<'a> {
    symbol: Symbol<'a>,
    section_end: u64,
    /// From a table that lists local functions too, so that the next symbol marks its end.
    among_all: bool,
}

/// What is known about one wanted address.
#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    covering: Option<Symbol<'a>>,
    /// Among those that start after the wanted address before this one: the last label, and the
    /// last start of a function with a size.
    label: Option<Label<'a>>,
    sized_start: u64,
}

/// The symbol for each of `addresses`, which are sorted. `function_start` asks the unwind table.
pub(crate) fn look_up<'a>(
    files: &[&'a Elf],
    addresses: &[u64],
    function_start: impl Fn(u64) -> Option<u64>,
) -> Vec<Option<Symbol<'a>>> {
    let mut slots = vec![Slot::default(); addresses.len()];
    for file in files {
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            read_table(file, kind, addresses, &mut slots);
        }
    }
    let (mut label, mut sized_start) = (None, 0);
    let symbols = slots.into_iter().zip(addresses).map(|(slot, &address)| {
        label = slot.label.or(label);
        sized_start = slot.sized_start.max(sized_start);
        slot.covering.or_else(|| {
            let Label { symbol, section_end, among_all } = label?;
            // The nearest symbol of a stripped file is mostly that of some other function.
            let reaches = match function_start(address) {
                Some(start) => start <= symbol.start,
                None => among_all || address == symbol.start,
            };
            (reaches && sized_start < symbol.start && address < section_end).then_some(symbol)
        })
    });
    symbols.collect()
}

fn read_table<'a>(
    file: &'a Elf,
    kind: elf::SectionType,
    addresses: &[u64],
    slots: &mut [Slot<'a>],
) {
    let sections = file.sections();
    let Ok(table) = sections.symbols(LE, file.bytes(), kind) else { return };
    for (index, entry) in table.enumerate() {
        let (start, size) = (entry.st_value(LE), entry.st_size(LE));
        let is_code =
            matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE);
        if !is_code || entry.is_undefined(LE) {
            continue;
        }
        // Names are read last: they are spread over many megabytes.
        let symbol = || {
            let name = table.symbol_name(LE, entry).ok()?.split(|&byte| byte == b'@').next()?;
            let (is_exported, is_weak) = (!entry.is_local(), entry.is_weak());
            (!name.is_empty()).then_some(Symbol { name, is_exported, start, is_weak })
        };
        let first = addresses.partition_point(|&address| address < start);
        let Some(slot) = slots.get_mut(first) else { continue };
        if size == 0 {
            let label = || {
                let section =
                    sections.section(table.symbol_section(LE, entry, index).ok()??).ok()?;
                let section_end = section.sh_addr(LE).saturating_add(section.sh_size(LE));
                Some(Label { symbol: symbol()?, section_end, among_all: kind == elf::SHT_SYMTAB })
            };
            if slot.label.is_none_or(|best| best.symbol.start <= start) {
                slot.label = [label(), slot.label]
                    .into_iter()
                    .flatten()
                    .max_by(|a, b| a.symbol.rank().cmp(&b.symbol.rank()));
            }
            continue;
        }
        slot.sized_start = slot.sized_start.max(start);
        let from_here = slots.iter_mut().zip(addresses).skip(first);
        for (slot, _) in from_here.take_while(|&(_, address)| address - start < size) {
            let candidates = [symbol(), slot.covering].into_iter().flatten();
            slot.covering = candidates.max_by(|a, b| a.rank().cmp(&b.rank()));
        }
    }
}
