//! Looks through a file of code for what the kernel side should know. Runs in a worker.
//!
//! Files are recognised by their symbols, never their names: every virtual environment has its own
//! copies, renamed or linked into something else.

use std::fs::File;

use anyhow::{Context, Result};
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex};
use segtrace_common::Landmarks;
use serde::{Deserialize, Serialize};

use super::gpu_symbols::{self, GpuSymbols};
use super::python;

type Header = FileHeader64<LE>;

const LONGEST_NAME: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub landmarks: Landmarks,
    pub gpu: GpuSymbols,
}

pub struct FunctionSymbol<'a> {
    pub name: &'a str,
    /// In the file.
    pub offset: u64,
    pub size: u64,
}

pub fn inspect(file: &File, file_name: &str) -> Result<Findings> {
    // SAFETY: if the file is cut short meanwhile, the worker dies of SIGBUS and is replaced.
    let data = unsafe { memmap2::Mmap::map(file) }?;
    // JIT compilers map code from files that are no ELF.
    let Ok(elf) = Elf::parse(&data) else { return Ok(Findings::default()) };
    let abort_message = elf.exported("__abort_msg").and_then(|symbol| elf.landmark(symbol));
    Ok(Findings {
        landmarks: Landmarks {
            abort_message: abort_message.unwrap_or(0),
            python: python::landmarks(&data).unwrap_or_default(),
        },
        gpu: gpu_symbols::find(&elf, file_name),
    })
}

pub struct Elf<'a> {
    data: &'a [u8],
    segments: &'a [elf::ProgramHeader64<LE>],
    /// `.dynsym`, then `.symtab`; each with the bytes of its names.
    tables: Vec<(SymbolTable<'a, Header>, &'a [u8])>,
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = Header::parse(data)?;
        header.endian().context("not little-endian")?;
        let sections = header.sections(LE, data)?;
        let table = |kind| {
            let table = sections.symbols(LE, data, kind).ok()?;
            let names = match table.string_section() {
                SectionIndex(0) => &[],
                index => sections.section(index).ok()?.data(LE, data).ok()?,
            };
            Some((table, names))
        };
        let tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB].map(|kind| table(kind).unwrap_or_default());
        Ok(Self { data, segments: header.program_headers(LE, data)?, tables: tables.into() })
    }

    /// A symbol that the file defines in `.dynsym`.
    pub fn exported(&self, name: &str) -> Option<&'a Sym64<LE>> {
        defined(self.tables.first()?, name, |found| found == name).next().map(|(_, symbol)| symbol)
    }

    /// A variable's place, as [`Landmarks`] counts it.
    pub fn landmark(&self, symbol: &Sym64<LE>) -> Option<u64> {
        let code = self.code_segments().next()?;
        Some(symbol.st_value(LE).wrapping_sub(code.p_vaddr(LE).wrapping_sub(code.p_offset(LE))))
    }

    fn code_segments(&self) -> impl Iterator<Item = &'a elf::ProgramHeader64<LE>> {
        let is_code = |segment: &&elf::ProgramHeader64<LE>| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).contains(elf::PF_X)
        };
        self.segments.iter().filter(is_code)
    }

    /// The defined functions whose names start with `prefix` and are `wanted`, from both tables.
    pub fn functions(
        &self,
        prefix: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<FunctionSymbol<'a>> {
        let symbols = self.tables.iter().flat_map(|table| defined(table, prefix, &wanted));
        (symbols.filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC))
            .filter_map(|(name, symbol)| {
                let offset = self.code_offset(symbol.st_value(LE))?;
                Some(FunctionSymbol { name, offset, size: symbol.st_size(LE) })
            })
            .collect()
    }

    /// Fewer, where the file ends first.
    pub fn bytes(&self, offset: u64, size: u64) -> &'a [u8] {
        let rest = self.data.get(offset as usize..).unwrap_or_default();
        rest.get(..size as usize).unwrap_or(rest)
    }

    fn code_offset(&self, address: u64) -> Option<u64> {
        self.code_segments().find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(LE))?;
            let offset = segment.p_offset(LE).checked_add(within)?;
            (within < segment.p_filesz(LE) && offset < self.data.len() as u64).then_some(offset)
        })
    }
}

/// The defined symbols that have a `wanted` name that starts with `prefix`.
///
/// One pass over the names rules out nearly every file, without a look at half a million symbols.
fn defined<'a, Wanted: Fn(&str) -> bool>(
    &(ref table, names): &(SymbolTable<'a, Header>, &'a [u8]),
    prefix: &str,
    wanted: Wanted,
) -> impl Iterator<Item = (&'a str, &'a Sym64<LE>)> + use<'a, Wanted> {
    let places: Vec<(usize, &str)> = memchr::memmem::find_iter(names, prefix)
        .filter_map(|at| {
            let rest = &names[at..names.len().min(at + LONGEST_NAME)];
            // `.symtab` may spell a name with its version.
            let name = str::from_utf8(&rest[..memchr::memchr2(0, b'@', rest)?]).ok()?;
            wanted(name).then_some((at, name))
        })
        .collect();
    let symbols = if places.is_empty() { &[] } else { table.symbols() };
    symbols.iter().filter(|symbol| !symbol.is_undefined(LE)).filter_map(move |symbol| {
        let place =
            places.binary_search_by_key(&(symbol.st_name(LE) as usize), |&(at, _)| at).ok()?;
        Some((places[place].1, symbol))
    })
}
