//! Finds an instruction's line in each of CPython's three kinds of line table.

#[cfg(test)]
mod tests;

use crate::job_files::python::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `co_lnotab` in 2.7: pairs of steps to the next line's first instruction, and to that line.
    Unsigned,
    /// The same from 3.6, where the line can step back.
    Signed,
    /// 3.10: pairs of a range's length and the step to its line.
    Ranges,
    /// From 3.11: entries of varying length, with columns.
    Locations,
}

impl Format {
    pub fn of(version: Version) -> Self {
        match version.minor() {
            (2, _) => Self::Unsigned,
            (_, ..10) => Self::Signed,
            (_, 10) => Self::Ranges,
            _ => Self::Locations,
        }
    }

    /// The line of the instruction that is `offset` bytes into the code. None if it has none, or
    /// the table ends before it.
    pub fn line(self, table: &[u8], first_line: i32, offset: i32) -> Option<u32> {
        let step = match u32::try_from(offset) {
            Err(_) => 0,
            Ok(offset) => match self {
                Self::Unsigned => by_starts(table, offset, i64::from),
                Self::Signed => by_starts(table, offset, |step| step.cast_signed().into()),
                Self::Ranges => by_ranges(table, offset)?,
                Self::Locations => by_locations(table, offset)?,
            },
        };
        (i64::from(first_line) + step).try_into().ok()
    }
}

fn by_starts(table: &[u8], offset: u32, widen: fn(u8) -> i64) -> i64 {
    let (mut start, mut line) = (0, 0);
    for &[length, step] in table.as_chunks().0 {
        start += u32::from(length);
        if start > offset {
            break;
        }
        line += widen(step);
    }
    line
}

fn by_ranges(table: &[u8], offset: u32) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[length, step] in table.as_chunks().0 {
        let step = Some(step.cast_signed()).filter(|&step| step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        end += u32::from(length);
        if end > offset {
            return step.map(|_| line);
        }
    }
    None
}

/// Only an entry's first byte has the top bit set. It holds the entry's form and its length.
fn by_locations(table: &[u8], offset: u32) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let step = match first >> 3 & 0xf {
            0..=9 => Some(0),
            form @ 10..=12 => Some(i64::from(form - 10)),
            13 | 14 => Some(signed_varint(rest)?),
            _ => None,
        };
        line += step.unwrap_or(0);
        end += 2 * (u32::from(first & 7) + 1);
        if end > offset {
            return step.map(|_| line);
        }
    }
    None
}

/// Six bits a byte, lowest first; the lowest of all is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 0x3f) << (6 * index);
        if byte & 0x40 == 0 {
            return Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) });
        }
    }
    None
}
