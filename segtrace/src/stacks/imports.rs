//! Names the function that a frame called in another module, from the caller's own relocations.
//!
//! The callee may have jumped on to a function that has another name, or none in a stripped file.

use object::LittleEndian as LE;
use object::SymbolIndex;
use object::read::elf::{Rela, SectionHeader};

use super::modules::Modules;
use crate::arch::registers::slot_of_call;
use crate::job_files::elf::Elf;
use crate::report::{FoundBy, Frame, names};

/// Only the innermost calls bear on a verdict.
const MOST_FRAMES: usize = 32;

pub(crate) fn name_calls(frames: &mut [Frame], modules: &Modules) {
    for at in 1..frames.len().min(MOST_FRAMES) {
        let (callee, caller) = (&frames[at - 1], &frames[at]);
        // Verdicts look up only C names: those of the C library and of the interpreter.
        let is_wanted = callee.interpreter || names::is_in_c_library(callee);
        if !is_wanted
            || callee.module == caller.module
            || caller.found_by == Some(FoundBy::SignalFrame)
        {
            continue;
        }
        let called = caller.address.and_then(|address| {
            let (module, inside_call) = modules.locate(address.0.checked_sub(1)?)?;
            imported_at(module.elf().ok()?, inside_call.checked_add(1)?)
        });
        frames[at].called = called.filter(|name| callee.function.as_ref() != Some(name));
    }
}

fn imported_at(elf: &Elf, return_address: u64) -> Option<String> {
    let slot = slot_of_call(|address| elf.loaded_from(address), return_address)?;
    [".rela.plt", ".rela.dyn"].into_iter().find_map(|section| {
        let (relocations, link) = elf.section_header(section)?.rela(LE, elf.bytes()).ok()??;
        let relocation = relocations.iter().find(|it| it.r_offset(LE) == slot)?;
        let symbols = elf.sections().symbol_table_by_index(LE, elf.bytes(), link).ok()?;
        let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize)).ok()?;
        let name = str::from_utf8(symbols.symbol_name(LE, symbol).ok()?).ok()?;
        (!name.is_empty()).then(|| name.to_owned())
    })
}
