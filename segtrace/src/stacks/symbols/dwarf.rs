//! Source lines and inlined calls, from DWARF.

use std::fs::File;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, SrcLang, Symbolize};

use super::aside::Aside;
use super::debug_file::DEBUG_FOLDER;
use super::names::is_mangled;
use super::scopes;
use crate::job_files::elf::Elf;
use crate::job_files::path_of;

/// Compressed DWARF is unpacked whole, into memory.
const MOST_UNPACKED_BYTES: u64 = 96 << 20;

/// For each address the inlined calls, innermost first, and then the function that holds them;
/// nothing where DWARF has nothing. Or why it cannot be read.
type Sources = Result<Vec<Vec<Source>>, String>;

/// A function, and the line that it had reached.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Mangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// None for a file without DWARF.
pub fn start_looking_up(elf: &Elf, addresses: &[u64]) -> Option<Aside<Sources>> {
    let file = elf.file().filter(|_| elf.has_dwarf())?.try_clone();
    let (unpacked, addresses) = (elf.unpacked_bytes(), addresses.to_vec());
    Some(Aside::start(move || match unpacked {
        ..=MOST_UNPACKED_BYTES => look_up(file.map_err(|error| error.to_string())?, &addresses),
        _ => Err(format!("it unpacks to {} MiB", unpacked >> 20)),
    }))
}

fn look_up(file: File, addresses: &[u64]) -> Sources {
    let resolver = ElfResolver::open_with_debug_dirs(path_of(&file), [DEBUG_FOLDER])
        .map_err(|error| error.to_string())?;
    let find = |&address: &u64| match resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined) {
        Ok(Ok(found)) => (sources(&found), found.lang),
        _ => Default::default(),
    };
    let (mut found, languages): (Vec<_>, Vec<_>) = addresses.iter().map(find).unzip();
    drop(resolver);

    let is_plain = |call: &Source| call.function.as_deref().is_some_and(|name| !is_mangled(name));
    let places = addresses.iter().zip(&mut found).zip(languages);
    let unqualified = places.filter_map(|((&address, sources), language)| {
        let (_, inlined) = sources.split_last_mut()?;
        (language == SrcLang::Cpp && inlined.iter().any(is_plain)).then_some((address, inlined))
    });
    let mut unqualified: Vec<_> = unqualified.collect();
    if !unqualified.is_empty()
        && let Ok(elf) = Elf::map(file)
        && let Err(error) = scopes::qualify(&elf, &mut unqualified)
    {
        log::debug!("cannot qualify the names of inlined calls: {error}");
    }
    Ok(found)
}

fn sources(found: &ResolvedSym) -> Vec<Source> {
    // Where DWARF has no function, blazesym takes the ELF symbol before, even one without a size.
    let is_sure = found.code_info.is_some() && found.size != Some(0);
    let outer = source(if is_sure { found.name } else { "" }, found.code_info.as_deref());
    let inlined =
        found.inlined.iter().rev().map(|call| source(&call.name, call.code_info.as_ref()));
    inlined.chain([outer]).collect()
}

fn source(function: &str, place: Option<&CodeInfo>) -> Source {
    let file = place.map(|place| place.to_path().to_string_lossy().into_owned());
    Source {
        function: (!function.is_empty()).then(|| function.to_owned()),
        file: file.filter(|file| !file.is_empty()),
        line: place.and_then(|place| place.line).filter(|&line| line != 0),
    }
}
