//! segtrace's own lines on stderr.

use std::fmt::Display;
use std::io::{self, Write};

use crate::views::inert;

/// One line of segtrace's own on stderr. It may quote a job's text, and stderr may be closed.
pub fn say(message: impl Display) {
    _ = io::stderr().write_all(format!("segtrace: {}\n", inert(&message.to_string())).as_bytes());
}
