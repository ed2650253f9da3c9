//! The few things that recognition reads from an ELF file, each without a pass over all of it.

use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{
    FileHeader, GnuHashTable, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable,
    VersionTable,
};
use object::{LittleEndian, SymbolIndex};

type Header = FileHeader64<LittleEndian>;
const LE: LittleEndian = LittleEndian;

pub struct Image<'file> {
    file: &'file [u8],
    segments: &'file [ProgramHeader64<LittleEndian>],
    sections: SectionTable<'file, Header>,
    symbols: SymbolTable<'file, Header>,
    /// Indexes `symbols`.
    hash: Option<GnuHashTable<'file, Header>>,
}

#[derive(Clone, Copy)]
pub struct Function<'file> {
    pub address: u64,
    pub file_offset: u64,
    pub code: &'file [u8],
}

impl<'file> Image<'file> {
    /// None unless `file` is an x86-64 ELF file that defines `name`.
    pub fn defining(file: &'file [u8], name: &str) -> Option<Self> {
        let header = Header::parse(file).ok().filter(|it| it.e_machine(LE) == elf::EM_X86_64)?;
        let sections = header.sections(LE, file).ok()?;
        // The look-up would shift by this unchecked.
        let hash_is_sound = (sections.gnu_hash_header(LE, file).ok()?)
            .is_some_and(|header| header.bloom_shift.get(LE) < u32::BITS);
        let mut image = Self {
            file,
            segments: header.program_headers(LE, file).ok()?,
            symbols: sections.symbols(LE, file, elf::SHT_DYNSYM).ok()?,
            hash: sections
                .gnu_hash(LE, file)
                .ok()?
                .filter(|_| hash_is_sound)
                .map(|(table, _)| table),
            sections,
        };
        if image.symbol(name).is_some() {
            return Some(image);
        }
        // A program that embeds a static interpreter need not export it.
        let is_program =
            header.e_type(LE) == elf::ET_EXEC || image.segment(elf::PT_INTERP).is_some();
        if !is_program {
            return None;
        }
        image.symbols = sections.symbols(LE, file, elf::SHT_SYMTAB).ok()?;
        image.hash = None;
        let names = sections.section(image.symbols.string_section()).ok()?.data(LE, file).ok()?;
        memchr::memmem::find(names, name.as_bytes())?;
        image.symbol(name).map(|_| image)
    }

    fn symbol(&self, name: &str) -> Option<(SymbolIndex, &'file Sym64<LittleEndian>)> {
        let name = name.as_bytes();
        let is_defined = |(_, symbol): &(_, &Sym64<_>)| !symbol.is_undefined(LE);
        match &self.hash {
            Some(table) => {
                let versions = VersionTable::default();
                let found =
                    table.find(LE, name, elf::gnu_hash(name), None, &self.symbols, &versions);
                found.filter(is_defined)
            }
            None => (self.symbols.enumerate().filter(is_defined))
                .find(|(_, symbol)| self.symbols.symbol_name(LE, symbol) == Ok(name)),
        }
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.symbol(name).map(|(_, symbol)| symbol.st_value(LE))
    }

    pub fn function(&self, name: &str) -> Option<Function<'file>> {
        let (_, symbol) = self.symbol(name)?;
        let address = symbol.st_value(LE);
        let code = self.bytes_from(address).get(..usize::try_from(symbol.st_size(LE)).ok()?)?;
        Some(Function { address, file_offset: self.place(address)?.0, code })
    }

    /// The slot of the global offset table that the loader fills with the address of `name`.
    pub fn address_slot(&self, name: &str) -> Option<u64> {
        let (index, _) = self.symbol(name)?;
        let tables = self.sections.iter().filter_map(|section| section.rela(LE, self.file).ok()?);
        tables
            .filter(|(_, symbols)| *symbols == self.symbols.section())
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

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> &'file [u8] {
        let bytes = |(start, end)| self.file.get(start as usize..end as usize);
        self.place(address).and_then(bytes).unwrap_or_default()
    }

    /// The file offsets of `address` and of its segment's end.
    fn place(&self, address: u64) -> Option<(u64, u64)> {
        self.segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
            let (start, size) = segment.file_range(LE);
            let inside = address.checked_sub(segment.p_vaddr(LE)).filter(|&at| at < size)?;
            Some((start.checked_add(inside)?, start.checked_add(size)?))
        })
    }

    /// The address of the first segment of that type.
    pub fn segment(&self, kind: elf::ProgramType) -> Option<u64> {
        self.segments.iter().find(|it| it.p_type(LE) == kind).map(|it| it.p_vaddr(LE))
    }

    /// The name, address and size of each global function.
    pub fn global_functions(&self) -> impl Iterator<Item = (&'file [u8], u64, u64)> {
        self.symbols
            .iter()
            .filter(|it| it.st_type() == elf::STT_FUNC && !it.is_local() && !it.is_undefined(LE))
            .filter_map(|it| {
                Some((self.symbols.symbol_name(LE, it).ok()?, it.st_value(LE), it.st_size(LE)))
            })
    }
}

impl Function<'_> {
    /// What the first `mov rax, [rip + …]` reads.
    pub fn first_load(&self) -> Option<u64> {
        let opcode = [0x48, 0x8b, 0x05];
        let at = memchr::memmem::find(self.code, &opcode)? + opcode.len();
        Some(self.relative(at, *self.code.get(at..)?.first_chunk()?))
    }

    /// Every address that the code might name, as an absolute or a relative operand. Most are not
    /// real, as this does not decode instructions.
    pub fn possible_operands(&self) -> impl Iterator<Item = u64> {
        (self.code.array_windows().enumerate())
            .flat_map(|(at, &bytes)| [self.relative(at, bytes), u32::from_le_bytes(bytes).into()])
    }

    fn relative(&self, at: usize, operand: [u8; 4]) -> u64 {
        let next_instruction = self.address.wrapping_add(at as u64 + 4);
        next_instruction.wrapping_add_signed(i32::from_le_bytes(operand).into())
    }
}
