//! The one reader of ELF files. A part that is malformed counts as missing.

mod pointers;
mod symbols;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;

use memmap2::Mmap;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, ProgramHeader, SectionHeader, SectionTable,
};
use object::{LittleEndian as LE, pod};

pub(crate) use self::symbols::{Function, Symbols};

pub(crate) type Header = FileHeader64<LE>;

/// A few compressed bytes can claim any size.
pub(crate) const LARGEST_UNPACKED: u64 = 96 << 20;

pub struct Elf {
    bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    file: Option<File>,
}

impl Elf {
    pub fn map(file: File) -> io::Result<Self> {
        // SAFETY: another process can change or truncate the file. Every read is checked against
        // the mapping's length, so that gives wrong bytes or SIGBUS, which ends only this worker.
        let bytes = unsafe { Mmap::map(&file) }?;
        Self { bytes: Box::new(bytes), file: Some(file) }.checked()
    }

    pub fn from_bytes(bytes: Vec<u8>) -> io::Result<Self> {
        Self { bytes: Box::new(bytes), file: None }.checked()
    }

    /// This process's vDSO. The kernel gives every 64-bit process the same one.
    pub fn vdso() -> io::Result<Self> {
        // SAFETY: the call has no preconditions.
        let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const u8;
        if start.is_null() {
            return Err(io::Error::other("segtrace has no vDSO of its own to read"));
        }
        // SAFETY: the kernel maps a whole ELF file there for good, page-aligned and read-only.
        let header = unsafe { &*start.cast::<Header>() };
        let table = usize::from(header.e_shnum.get(LE)) * size_of::<SectionHeader64<LE>>();
        let length = header.e_shoff.get(LE) as usize + table;
        // SAFETY: as above; the section headers are the last part of that file.
        Self::from_bytes(unsafe { std::slice::from_raw_parts(start, length) }.to_vec())
    }

    fn checked(self) -> io::Result<Self> {
        match self.header() {
            Some(_) => Ok(self),
            None => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not a 64-bit ELF file")),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    fn header(&self) -> Option<&Header> {
        Header::parse(self.bytes()).ok().filter(|header| header.is_little_endian())
    }

    fn segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.header()
            .and_then(|header| header.program_headers(LE, self.bytes()).ok())
            .into_iter()
            .flatten()
    }

    fn loaded_segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    fn code_segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.loaded_segments().filter(|segment| segment.p_flags(LE).contains(elf::PF_X))
    }

    pub fn is_x86_64(&self) -> bool {
        self.header().is_some_and(|header| header.e_machine(LE) == elf::EM_X86_64)
    }

    /// As opposed to a library.
    pub fn is_program(&self) -> bool {
        self.header().is_some_and(|header| header.e_type(LE) == elf::ET_EXEC)
            || self.segments().any(|segment| segment.p_type(LE) == elf::PT_INTERP)
    }

    /// The address that the file's offset 0 would have, going by its code.
    pub fn code_base(&self) -> Option<u64> {
        self.code_segments().next().map(|code| code.p_vaddr(LE).wrapping_sub(code.p_offset(LE)))
    }

    /// Where in the file the code at `address` is.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        self.code_segments().find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(LE))?;
            let offset = segment.p_offset(LE).checked_add(within)?;
            (within < segment.p_filesz(LE) && offset < self.bytes.len() as u64).then_some(offset)
        })
    }

    pub fn sections(&self) -> SectionTable<'_, Header> {
        self.header().and_then(|header| header.sections(LE, self.bytes()).ok()).unwrap_or_default()
    }

    /// The address that the file's own tables use for the byte at `file_offset`.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.loaded_segments().find_map(|segment| {
            let within = file_offset.checked_sub(segment.p_offset(LE))?;
            (within < segment.p_filesz(LE)).then(|| segment.p_vaddr(LE).wrapping_add(within))
        })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<&[u8]> {
        self.loaded_segments().find_map(|segment| {
            let within = usize::try_from(address.checked_sub(segment.p_vaddr(LE))?).ok()?;
            segment.data(LE, self.bytes()).ok()?.get(within..).filter(|rest| !rest.is_empty())
        })
    }

    /// The address of `.eh_frame_hdr`, which is known even where the section headers are gone.
    pub fn eh_frame_header(&self) -> Option<u64> {
        let segment = self.segments().find(|segment| segment.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        Some(segment.p_vaddr(LE))
    }

    /// The header of a section that has contents in this file.
    pub fn section_header(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        section.file_range(LE).is_some_and(|(_, size)| size > 0).then_some(section)
    }

    /// A section's contents, decompressed.
    pub fn section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let Some(section) = self.section_header(name) else {
            // An older way to compress DWARF: "ZLIB" and the size come before the stream.
            let section =
                self.section_header(&format!(".zdebug{}", name.strip_prefix(".debug")?))?;
            let packed = section.data(LE, self.bytes()).ok()?.get(12..)?;
            return unpack(flate2::bufread::ZlibDecoder::new(packed)).map(Cow::Owned);
        };
        let data = section.data(LE, self.bytes()).ok()?;
        if section.compression(LE, self.bytes()).ok()?.is_none() {
            return Some(data.into());
        }
        let (header, packed) = pod::from_bytes::<elf::CompressionHeader64<LE>>(data).ok()?;
        match header.ch_type(LE) {
            elf::ELFCOMPRESS_ZLIB => unpack(flate2::bufread::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => unpack(zstd::Decoder::with_buffer(packed).ok()?),
            _ => None,
        }
        .map(Cow::Owned)
    }

    /// What all the compressed sections would take in memory.
    pub fn unpacked_bytes(&self) -> u64 {
        let sections = self.sections();
        let packed =
            sections.iter().filter_map(|section| section.compression(LE, self.bytes()).ok()?);
        packed.fold(0, |sum, (header, ..)| sum.saturating_add(header.ch_size(LE)))
    }

    /// The small ELF file in `.gnu_debugdata`, which holds the symbols that `.dynsym` lacks.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let packed = self.section(".gnu_debugdata")?;
        Self::from_bytes(unpack(xz2::bufread::XzDecoder::new(&*packed))?).ok()
    }

    pub fn has_dwarf(&self) -> bool {
        [".debug_info", ".zdebug_info"].iter().any(|name| self.section_header(name).is_some())
    }

    /// In hex. Sections come first: the segments of a debug file can describe its original.
    pub fn build_id(&self) -> Option<String> {
        let sections = self.sections();
        let in_sections = sections.iter().map(|section| section.notes(LE, self.bytes()));
        let in_segments = self.segments().map(|segment| segment.notes(LE, self.bytes()));
        let mut notes = in_sections
            .chain(in_segments)
            .flatten()
            .flatten()
            .flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok().flatten()));
        let note = notes.find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
        })?;
        Some(hex(note.desc()))
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unpack(decoder: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(LARGEST_UNPACKED).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
