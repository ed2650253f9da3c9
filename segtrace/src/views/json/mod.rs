//! JSON that is safe to print.

mod layout;

use std::io::{self, Write};

use serde::Serialize;

use super::inert::is_active;

/// Writes `value` indented, in the layout that lets a listing read just the top of a report.
pub(crate) fn write(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut json = Vec::new();
    let layout = layout::Layout::default();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, layout))?;
    let json = String::from_utf8(json).map_err(io::Error::other)?;
    // serde_json escapes only what is below the space; the rest can occur only within strings.
    let is_raw = |character: char| character > '~' && is_active(character);
    for piece in json.split_inclusive(is_raw) {
        match piece.char_indices().next_back() {
            Some((at, last)) if is_raw(last) => {
                write!(out, "{}\\u{:04x}", &piece[..at], u32::from(last))?;
            }
            _ => out.write_all(piece.as_bytes())?,
        }
    }
    writeln!(out)
}
