//! Indented JSON in which each entry of a profile's or an address space's tables takes one line.

use std::io::{self, Write};

use serde_json::ser::{CompactFormatter, Formatter, PrettyFormatter};

use crate::views::inert::is_active;

/// The profile, a table in it, an entry in that.
const ENTRY_DEPTH: usize = 3;

#[derive(Default)]
pub(crate) struct Layout {
    pretty: PrettyFormatter<'static>,
    depth: usize,
    in_key: bool,
    /// The depth of a key whose value has tables, while that is written.
    tables: Option<usize>,
}

impl Layout {
    fn in_entry(&self) -> bool {
        self.tables.is_some_and(|depth| self.depth >= depth + ENTRY_DEPTH)
    }
}

/// Passes a call on to the formatter for this depth.
macro_rules! forward {
    ($layout:ident.$method:ident($($argument:expr),*)) => {
        if $layout.in_entry() {
            CompactFormatter.$method($($argument),*)
        } else {
            $layout.pretty.$method($($argument),*)
        }
    };
}

impl Formatter for Layout {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        forward!(self.begin_array(out))
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        forward!(self.end_array(out)).map(|()| self.depth -= 1)
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        forward!(self.begin_array_value(out, first))
    }

    fn end_array_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        forward!(self.end_array_value(out))
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        forward!(self.begin_object(out))
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        forward!(self.end_object(out)).map(|()| self.depth -= 1)
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.in_key = true;
        forward!(self.begin_object_key(out, first))
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if self.in_key && matches!(text, "profile" | "address_space") {
            self.tables.get_or_insert(self.depth);
        }
        // serde_json escapes only what is below the space.
        let mut done = 0;
        for (at, active) in text.char_indices().filter(|&(_, it)| is_active(it)) {
            write!(out, "{}\\u{:04x}", &text[done..at], u32::from(active))?;
            done = at + active.len_utf8();
        }
        out.write_all(&text.as_bytes()[done..])
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.in_key = false;
        forward!(self.begin_object_value(out))
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.tables.take_if(|depth| *depth == self.depth);
        forward!(self.end_object_value(out))
    }
}
