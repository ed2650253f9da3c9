//! Masks what looks like a token or a password in a job's text, before anything else sees it.
//!
//! Mask first and shorten afterwards: half a secret no longer looks like one.

mod forms;
mod known;
mod named;
mod names;
#[cfg(test)]
mod tests;
mod urls;
mod values;

use regex::bytes::{Regex, RegexBuilder};

pub use self::known::KnownSecrets;
pub(crate) use self::known::{hides_items, is_secret_variable};

pub(crate) const MASK: &str = "***";
const LONGEST_SOURCE_LINE: usize = 4096;
const LONGEST_WORD: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    /// With a zero between one and the next.
    Arguments,
    Text,
    /// Outside its strings and comments, a word is a variable and not a value.
    Python,
}

pub(crate) fn mask_arguments(arguments: &[&[u8]]) -> Vec<String> {
    let masked = mask(&arguments.join(&0), Syntax::Arguments);
    masked.split('\0').take(arguments.len()).map(Into::into).collect()
}

/// For a message, a line of output or a value.
pub(crate) fn mask_text(text: &str) -> String {
    mask(text.as_bytes(), Syntax::Text)
}

/// For a text of which only the start could be read. The word that the cut went through is left out.
pub(crate) fn mask_cut_text(start: &str) -> String {
    mask_text(without_cut_word(start)) + "…"
}

/// For a line of Python. Of a very long one, such as inlined data, only the start is kept.
pub(crate) fn mask_source(line: &str) -> String {
    let start = &line[..line.floor_char_boundary(LONGEST_SOURCE_LINE)];
    if start.len() < line.len() {
        return mask(without_cut_word(start).as_bytes(), Syntax::Python) + "…";
    }
    mask(line.as_bytes(), Syntax::Python)
}

/// A long word stays unless it is a URL: the other secrets are known by how they start.
fn without_cut_word(start: &str) -> &str {
    let word = start.rfind(char::is_whitespace).filter(|space| start.len() - space <= LONGEST_WORD);
    let url = || start.rfind("://").filter(|&at| !start[at..].contains(char::is_whitespace));
    &start[..word.or_else(url).unwrap_or(start.len())]
}

fn mask(text: &[u8], syntax: Syntax) -> String {
    let mut secrets = named::find(text, syntax);
    secrets.extend(urls::find(text).into_iter().chain(forms::find(text)));
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| secret.start);
    let (mut masked, mut done) = (Vec::new(), 0);
    for secret in secrets {
        if secret.start > done || masked.is_empty() {
            masked.extend([&text[done..secret.start], MASK.as_bytes()].into_iter().flatten());
        }
        done = done.max(secret.end);
    }
    masked.extend(&text[done..]);
    String::from_utf8_lossy(&masked).into_owned()
}

fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the patterns are constants")
}
