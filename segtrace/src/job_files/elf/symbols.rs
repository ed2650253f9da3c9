//! Finds symbols by name, without a look at each of a large library's half million.

use object::elf::{self, Sym64};
use object::read::elf::{GnuHashTable, SectionHeader, Sym, SymbolTable, VersionTable};
use object::{LittleEndian as LE, SymbolIndex};

use super::{Elf, Header};

const LONGEST_NAME: usize = 1024;

/// One of a file's two tables. Only what the file defines is found.
pub struct Symbols<'a> {
    pub elf: &'a Elf,
    table: SymbolTable<'a, Header>,
    names: &'a [u8],
    /// Indexes `table`.
    hash: Option<GnuHashTable<'a, Header>>,
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub address: u64,
    pub file_offset: u64,
    /// Fewer bytes than its size, where its segment ends first.
    pub code: &'a [u8],
}

impl Elf {
    /// `.dynsym`.
    pub fn exported_symbols(&self) -> Symbols<'_> {
        let (sections, bytes) = (self.sections(), self.bytes());
        let hash = || {
            // The look-up would shift by this unchecked.
            let shift = sections.gnu_hash_header(LE, bytes).ok()??.bloom_shift.get(LE);
            let (table, _) = sections.gnu_hash(LE, bytes).ok()??;
            (shift < u32::BITS).then_some(table)
        };
        Symbols { hash: hash(), ..self.symbols(elf::SHT_DYNSYM) }
    }

    /// `.symtab`, which a stripped file lacks.
    pub fn all_symbols(&self) -> Symbols<'_> {
        self.symbols(elf::SHT_SYMTAB)
    }

    fn symbols(&self, kind: elf::SectionType) -> Symbols<'_> {
        let (sections, bytes) = (self.sections(), self.bytes());
        let table = sections.symbols(LE, bytes, kind).unwrap_or_default();
        let names = sections.section(table.string_section()).and_then(|it| it.data(LE, bytes));
        Symbols { elf: self, table, names: names.unwrap_or_default(), hash: None }
    }
}

impl<'a> Symbols<'a> {
    pub fn address(&self, name: &str) -> Option<u64> {
        self.find(name).map(|(_, symbol)| symbol.st_value(LE))
    }

    pub fn function(&self, name: &str) -> Option<Function<'a>> {
        self.as_function(self.find(name)?.1)
    }

    /// Those whose names start with `prefix` and are `wanted`.
    pub fn functions(
        &self,
        prefix: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'a str, Function<'a>)> {
        self.search(prefix, wanted)
            .filter_map(|(name, _, symbol)| Some((name, self.as_function(symbol)?)))
    }

    /// The name, address and size of each.
    pub fn global_functions(&self) -> impl Iterator<Item = (&'a [u8], u64, u64)> {
        (self.table.iter())
            .filter(|it| it.st_type() == elf::STT_FUNC && !it.is_local() && !it.is_undefined(LE))
            .filter_map(|it| {
                Some((self.table.symbol_name(LE, it).ok()?, it.st_value(LE), it.st_size(LE)))
            })
    }

    /// The slot of the global offset table that the loader fills with the address of `name`.
    pub fn address_slot(&self, name: &str) -> Option<u64> {
        let ((index, _), sections) = (self.find(name)?, self.elf.sections());
        (sections.iter().filter_map(|section| section.rela(LE, self.elf.bytes()).ok()?))
            .filter(|(_, symbols)| *symbols == self.table.section())
            // Linkers put the relative relocations first, and those are nearly all.
            .flat_map(|(table, _)| {
                table.iter().rev().take_while(|it| it.r_type(LE, false) != elf::R_X86_64_RELATIVE)
            })
            .find(|it| {
                it.r_type(LE, false) == elf::R_X86_64_GLOB_DAT
                    && it.r_sym(LE, false) as usize == index.0
            })
            .map(|relocation| relocation.r_offset.get(LE))
    }

    fn as_function(&self, symbol: &Sym64<LE>) -> Option<Function<'a>> {
        let address = (symbol.st_type() == elf::STT_FUNC).then(|| symbol.st_value(LE))?;
        let (file_offset, rest) = (self.elf.code_offset(address)?, self.elf.loaded_from(address)?);
        let code = rest.get(..symbol.st_size(LE) as usize).unwrap_or(rest);
        Some(Function { address, file_offset, code })
    }

    fn find(&self, name: &str) -> Option<(SymbolIndex, &'a Sym64<LE>)> {
        let Some(hash) = &self.hash else {
            let (_, index, symbol) = self.search(name, |found| found == name).next()?;
            return Some((index, symbol));
        };
        let (name, versions) = (name.as_bytes(), VersionTable::default());
        let found = hash.find(LE, name, elf::gnu_hash(name), None, &self.table, &versions);
        found.filter(|(_, symbol)| !symbol.is_undefined(LE))
    }

    /// One pass over the names rules out nearly every file.
    fn search(
        &self,
        prefix: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'a str, SymbolIndex, &'a Sym64<LE>)> {
        let names = self.names;
        let places: Vec<(usize, &str)> = memchr::memmem::find_iter(names, prefix)
            .filter_map(|at| {
                let rest = &names[at..names.len().min(at + LONGEST_NAME)];
                // `.symtab` may spell a name with its version.
                let name = str::from_utf8(&rest[..memchr::memchr2(0, b'@', rest)?]).ok()?;
                wanted(name).then_some((at, name))
            })
            .collect();
        let symbols = if places.is_empty() { &[] } else { self.table.symbols() };
        let defined = symbols.iter().enumerate().filter(|(_, symbol)| !symbol.is_undefined(LE));
        defined.filter_map(move |(index, symbol)| {
            let place = places.binary_search_by_key(&(symbol.st_name(LE) as usize), |&(at, _)| at);
            Some((places[place.ok()?].1, SymbolIndex(index), symbol))
        })
    }
}
