//! Chooses an interpreter's layout: from the table, and from 3.13 as the file itself states it.

use segtrace_common::PythonLayout;

use super::layout_table::{COLUMNS, from_headers, in_debug_offsets};
use super::{Symbols, Unsupported, Version};

/// `_Py_DebugOffsets` opens `_PyRuntime` with this, the version, and whether it is free-threaded.
const COOKIE: &[u8] = b"xdebugpy";
const FREE_THREADED_AT: usize = 16;

pub(crate) fn of(version: Version, symbols: &Symbols) -> Result<PythonLayout, Unsupported> {
    let unknown = Unsupported::UnknownVersion(version);
    if version.minor() < (3, 13) {
        // Py_TRACE_REFS then put two more pointers at the head of each object.
        if symbols.address("_Py_PrintReferences").is_some() {
            return Err(Unsupported::TracesReferences);
        }
        return column(version, false).map(from_headers).ok_or(unknown);
    }
    let unusable = Unsupported::Lacks("_Py_DebugOffsets");
    let stated = symbols
        .address("_PyRuntime")
        .and_then(|at| symbols.elf.loaded_from(at))
        .unwrap_or_default();
    let free_threaded = word(stated, FREE_THREADED_AT).is_some_and(|flag| flag != 0);
    let column = column(version, free_threaded).ok_or(unknown)?;
    as_stated(column, stated).ok_or(unusable)
}

/// The first column of that minor version which is not older, or else its last.
pub(super) fn column(version: Version, free_threaded: bool) -> Option<usize> {
    let mut same_minor = COLUMNS.iter().enumerate().filter(|&(_, &(release, threaded))| {
        (Version(release).minor(), threaded) == (version.minor(), free_threaded)
    });
    let not_older = same_minor.clone().find(|&(_, &(release, _))| Version(release) >= version);
    not_older.or(same_minor.next_back()).filter(|_| version.is_settled()).map(|(index, _)| index)
}

pub(super) fn as_stated(column: usize, debug_offsets: &[u8]) -> Option<PythonLayout> {
    debug_offsets.starts_with(COOKIE).then_some(())?;
    let (mut layout, positions) = (from_headers(column), in_debug_offsets(column));
    let fields: &mut [u16] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut layout));
    let positions: &[u16] = bytemuck::cast_slice(std::slice::from_ref(&positions));
    for (field, &position) in fields.iter_mut().zip(positions) {
        if position != PythonLayout::NONE {
            *field = word(debug_offsets, position.into())?.try_into().ok()?;
        }
    }
    Some(layout)
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}
