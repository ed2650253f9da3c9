//! Cuts a text to a width.

use textwrap::core::display_width;

use crate::views::inert;

/// `text` in at most `columns`, losing its end.
pub(crate) fn keep_start(text: &str, columns: usize) -> String {
    let text = inert(text);
    if display_width(&text) <= columns {
        return text.into_owned();
    }
    fitting(text.chars(), columns).into_iter().chain(['…']).collect()
}

/// `text` in at most `columns`, losing its start: whole scopes or folders, where it has any.
pub(crate) fn keep_end(text: &str, columns: usize) -> String {
    let text = inert(text);
    if display_width(&text) <= columns {
        return text.into_owned();
    }
    let end: String = fitting(text.chars().rev(), columns).into_iter().rev().collect();
    let boundary = end.find("::").or(end.find('/')).filter(|at| *at < end.len() / 2);
    format!("…{}", &end[boundary.unwrap_or(0)..])
}

/// As many of `characters` as fit beside an ellipsis.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> Vec<char> {
    let mut used = 1;
    let fits = |character: &char| {
        used += display_width(character.encode_utf8(&mut [0; 4]));
        used <= columns
    };
    characters.take_while(fits).collect()
}
