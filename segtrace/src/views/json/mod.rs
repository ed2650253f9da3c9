//! JSON that is safe to print.

mod layout;

use std::io::{self, BufWriter, Write};

use serde::Serialize;

pub(crate) fn write(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let (mut out, layout) = (BufWriter::new(out), layout::Layout::default());
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, layout))?;
    writeln!(out)?;
    out.flush()
}
