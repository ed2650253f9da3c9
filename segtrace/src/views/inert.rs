//! Makes a job's strings harmless to print.

use std::borrow::Cow;

/// `text` with everything that could steer a terminal, start a line or reorder its neighbours
/// spelled out, as `\n` or `\u{1b}`. Doing it twice changes nothing more.
pub(crate) fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_active(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

pub(super) fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            // Marks of direction.
            '\u{61c}' | '\u{200e}' | '\u{200f}'
            // Line and paragraph separators, then embeddings and overrides.
            | '\u{2028}'..='\u{202e}'
            // Isolates.
            | '\u{2066}'..='\u{2069}'
        )
}
