//! Puts values into words, masked and cut.

use std::fmt::Write;

use super::objects::Value;
use crate::model::secrets::{self, KnownSecrets, MASK};
use crate::report::units;

/// Characters of a string or a path, and fewer where it is an item.
const LONGEST_STRING: usize = 200;
const LONGEST_ITEM: usize = 60;
const SHOWN_BYTES: usize = 32;

/// `name` is that of the variable. A value that is secret by that name joins `known`.
pub fn repr(name: &str, value: &Value, known: &mut KnownSecrets) -> String {
    write(name, value, LONGEST_STRING, known)
}

fn write(name: &str, value: &Value, longest: usize, known: &mut KnownSecrets) -> String {
    let text = match value {
        Value::Literal(text) | Value::String(text, _) => Some(text.as_bytes()),
        Value::Bytes(bytes, _) => Some(bytes.as_slice()),
        _ => None,
    };
    if let Some(text) = text.filter(|text| secrets::is_secret_variable(name.as_bytes(), text)) {
        known.add(&String::from_utf8_lossy(text));
        return MASK.into();
    }
    match value {
        Value::Literal(text) => known.mask(text),
        Value::String(start, length) => string(&masked(start, *length, known), *length, longest),
        Value::Bytes(start, length) => bytes(start, *length, known),
        Value::Path(path) => {
            let length = path.chars().count() as u64;
            format!("Path({})", string(&masked(path, length, known), length, longest))
        }
        Value::Array { class, shape, dtype, device } => {
            let device = device.as_ref().map(|device| format!(" on {device}"));
            format!("{class}{shape:?} {dtype}{}", device.unwrap_or_default())
        }
        Value::Container { class, brackets: [open, close], length, items } => {
            let mut parts = self::items(name, items, known);
            let is_cut = (items.len() as u64) < *length;
            parts.extend(is_cut.then(|| "…".into()));
            let comma = if (*open, *length) == ('(', 1) { "," } else { "" };
            let count = is_cut.then(|| format!(" ({})", units::counted(*length, "item")));
            let (class, count) = (class.as_deref().unwrap_or_default(), count.unwrap_or_default());
            format!("{class}{open}{}{comma}{close}{count}", parts.join(", "))
        }
        Value::Sized(class, length) => format!("<{class} of {}>", units::count(*length)),
        Value::Opaque(class) => format!("<{class}>"),
        Value::Unreadable => "<unreadable>".into(),
    }
}

fn items(name: &str, items: &[(Option<Value>, Value)], known: &mut KnownSecrets) -> Vec<String> {
    let inherited = if secrets::hides_items(name.as_bytes()) { "password" } else { "" };
    let mut before = None;
    let item = |(key, value): &'_ (Option<Value>, Value)| {
        // A secret also follows its name in a command line, or in a pair such as a header.
        let own = match key.as_ref().or(before.replace(value.clone()).as_ref()) {
            Some(Value::String(name, _)) if key.is_some() || is_name(name, items.len()) => {
                name.clone()
            }
            _ => String::new(),
        };
        let name = if inherited.is_empty() { &own } else { inherited };
        let value = write(name, value, LONGEST_ITEM, known);
        match key {
            Some(key) => format!("{}: {value}", write("", key, LONGEST_ITEM, known)),
            None => value,
        }
    };
    items.iter().map(item).collect()
}

fn is_name(text: &str, items: usize) -> bool {
    !text.contains(['=', ' ']) && (text.starts_with('-') || items == 2)
}

/// `start` is the start of a text of `length` characters.
pub(super) fn masked(start: &str, length: u64, known: &KnownSecrets) -> String {
    match (start.chars().count() as u64) < length {
        true => secrets::mask_cut_text(&known.mask(start)),
        false => secrets::mask_text(&known.mask(start)),
    }
}

fn string(text: &str, length: u64, longest: usize) -> String {
    if text == MASK {
        return text.into();
    }
    let shown = &text[..text.char_indices().nth(longest).map_or(text.len(), |(at, _)| at)];
    match shown.len() < text.len() {
        true => format!("{}… ({})", quoted(shown), units::counted(length, "character")),
        false => quoted(shown),
    }
}

/// As `repr` has it.
pub(super) fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for character in text.chars() {
        let _infallible = match character {
            '\n' | '\r' | '\t' | '\\' => write!(quoted, "{}", character.escape_default()),
            _ if character == quote => write!(quoted, "\\{quote}"),
            _ if character.is_control() => write!(quoted, "\\x{:02x}", u32::from(character)),
            _ => write!(quoted, "{character}"),
        };
    }
    quoted.push(quote);
    quoted
}

fn bytes(start: &[u8], length: u64, known: &KnownSecrets) -> String {
    let text = String::from_utf8_lossy(start);
    if secrets::mask_text(&known.mask(&text)) != text {
        return MASK.into();
    }
    let shown = start[..start.len().min(SHOWN_BYTES)].escape_ascii();
    match length > SHOWN_BYTES as u64 {
        true => format!("b'{shown}'… ({})", units::counted(length, "byte")),
        false => format!("b'{shown}'"),
    }
}
