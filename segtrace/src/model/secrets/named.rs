//! Secrets that are known by the name before them: `--token X`, `TOKEN=X`, `"token": "X"`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::names::{self, Secrecy};
use super::{Syntax, pattern, values};

/// Only so much follows a name into its judgement, which keeps the search linear.
const JUDGED_BYTES: usize = 128;
/// What follows an option's name in a sentence about it.
const PROSE: &str = "and are argument as can cannot flag for from has if in instead is must not \
    option options or parameter requires should the to was when will with";

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"-{0,2}[A-Za-z_][-\w.]*"));
static JOINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"^(?<quote>\\?["']\]?)?(?:(?<compare> *[=!]==? *)"#,
        r"|(?<assign>: *(?:str|bytes|Final|Optional|SecretStr)[\w\[\]| ]*= *| *(?::=|=>|=|:)\s*|>)",
        r"|(?<list> *, *(?:type=\w+, *)?(?:default=)?|\()",
        r"|(?<argument>\x00)|(?<space>[ \t]+(?:(?:is|was|provided):? +)?))",
    ))
});
static OPENING_QUOTE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^[bfru]{0,2}(?<quote>"""|'''|\\?["'])"#));
static SCHEME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?i:bearer|basic|token|bot|apikey|negotiate) +"));
/// After these an argument is a script, or names a variable without giving its value.
static NO_VALUE_AFTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\x00(?:-[a-z]{0,2}c|-e|--env)\x00$"));

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Code,
    Text,
    ClosingQuote,
}

/// What stands between a name and its value.
#[derive(Clone, Copy, PartialEq)]
enum Joint {
    /// `=` with no spaces, or anything that assigns to a name in quotes.
    Tight,
    /// ` = `, `: ` or `==`.
    Loose,
    /// A comma or a bracket, before a string.
    List,
    NextArgument,
    Space,
}

pub(super) fn find(text: &[u8], syntax: Syntax) -> Vec<Range<usize>> {
    let places = if syntax == Syntax::Python { places(text) } else { Vec::new() };
    let search = Search { text, syntax, places };
    let (mut secrets, mut done) = (Vec::new(), 0);
    while let Some(name) = NAME.find_at(text, done) {
        let secret = search.secret_after(name.range());
        done = secret.as_ref().map_or(name.end(), |secret| secret.end.max(name.end()));
        secrets.extend(secret);
    }
    secrets
}

struct Search<'a> {
    text: &'a [u8],
    syntax: Syntax,
    /// For each byte, if the text is code.
    places: Vec<Place>,
}

impl Search<'_> {
    fn secret_after(&self, name: Range<usize>) -> Option<Range<usize>> {
        let (text, before) = (self.text, &self.text[name.start.saturating_sub(8)..name.start]);
        let (name, after) = (&text[name.clone()], name.end);
        let window = &text[..text.len().min(after + JUDGED_BYTES)];
        let is_option = name.starts_with(b"-") && !before.last().is_some_and(u8::is_ascii_digit);
        let is_in_query = before.ends_with(b"?") || before.ends_with(b"&");
        let secrecy = match names::secrecy(name)? {
            // Elsewhere it is that of a function, or a signal.
            _ if names::is_signature(name) && !is_option && !is_in_query => Secrecy::Possible,
            Secrecy::Possible if is_in_query && name == b"key" => Secrecy::Likely,
            secrecy => secrecy,
        };
        let found = JOINT.captures(&window[after..])?;
        let (between, has) = (found.get_match().as_bytes(), |part| found.name(part).is_some());
        let joint = match between {
            b">" if !before.ends_with(b"<") => return None,
            b"=" | b">" => Joint::Tight,
            _ if has("assign") && has("quote") && self.syntax != Syntax::Python => Joint::Tight,
            _ if has("assign") || has("compare") => Joint::Loose,
            _ if has("list") => Joint::List,
            _ if has("argument") => Joint::NextArgument,
            _ => Joint::Space,
        };
        let start = after + between.len();
        let start = start + SCHEME.find(&window[start..]).map_or(0, |scheme| scheme.end());
        let place = self.places.get(start).copied().unwrap_or(Place::Text);

        let starts_argument = self.syntax == Syntax::Arguments
            && before.iter().rfind(|&&byte| byte != b'+').is_none_or(|&byte| byte == 0);
        let is_own_argument = starts_argument && !NO_VALUE_AFTER.is_match(before);
        let is_cookie_header = name.eq_ignore_ascii_case(b"cookie") && between == b": ";
        let ends: &[u8] = match joint {
            Joint::NextArgument => b"\0",
            Joint::Tight if is_own_argument || starts_argument && !before.ends_with(b"c\0") => {
                b"\0"
            }
            _ if is_cookie_header => b"\0\n\"'",
            _ if between == b">" => b"\0<",
            _ => b"\0\t\n\r \"'&;`",
        };
        let Value { inside: value, is_quoted, .. } = Value::at(&window[start..], ends);
        let is_whole = ends == b"\0";
        let is_bare = !is_quoted && !is_whole;
        let first = value.split(|byte| is_bare && b",)".contains(byte)).next().unwrap_or(value);
        if place == Place::ClosingQuote
            || values::is_placeholder(first)
            || is_bare && (values::is_expression(first) || has("list") || has("compare"))
            || is_bare && name.ends_with(first) && self.syntax != Syntax::Arguments
            || has("list") && value.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'_'))
            || between.ends_with(b":") && (value.starts_with(b":") || value.starts_with(b"//"))
            || value.starts_with(b"--") && joint != Joint::Tight
        {
            return None;
        }

        let is_variable = !name.iter().any(u8::is_ascii_lowercase) && name != b"PWD";
        let is_compound = name.iter().any(|byte| b"_.".contains(byte));
        let is_certain = secrecy == Secrecy::Certain;
        let is_named_surely = match joint {
            Joint::Tight => name != b"PWD",
            Joint::Loose => is_certain || is_cookie_header || is_variable && !has("compare"),
            Joint::NextArgument if is_option => true,
            _ if value.starts_with(b"-") => false,
            Joint::NextArgument => is_own_argument && (is_certain || is_variable || is_compound),
            Joint::List => (is_option || is_variable && is_compound) && between != b"(",
            Joint::Space if is_option => !names::is_among(PROSE, &String::from_utf8_lossy(value)),
            Joint::Space => {
                is_certain && is_quoted && place == Place::Text && !has("quote")
                    || is_variable && is_compound && !value.iter().all(u8::is_ascii_alphabetic)
            }
        };
        let is_secret = match secrecy {
            // It may be a line inside a long string.
            _ if place == Place::Code && is_bare && !is_option => {
                secrecy != Secrecy::Possible
                    && first.len() >= 16
                    && first.iter().any(u8::is_ascii_digit)
                    && !first.iter().any(|byte| b"([.".contains(byte))
                    && memchr::memmem::find(first, b"Key").is_none()
                    && values::is_random(first)
            }
            Secrecy::Likely if first.len() <= 2 && first.iter().all(u8::is_ascii_digit) => false,
            Secrecy::Certain | Secrecy::Likely if is_named_surely => true,
            // The next word of a sentence, or the next name of a list.
            _ if matches!(joint, Joint::Space | Joint::List) && is_wordy(first) => false,
            Secrecy::Possible => values::is_random(first),
            _ => values::is_random(first) || values::is_like_password(first),
        };
        is_secret.then(|| start..start + Value::at(&text[start..], ends).length)
    }
}

fn is_wordy(value: &[u8]) -> bool {
    value.len() < 20 && !value.iter().any(u8::is_ascii_digit)
}

struct Value<'a> {
    /// Without its quotes, and without `Bearer` or the like.
    inside: &'a [u8],
    is_quoted: bool,
    length: usize,
}

impl<'a> Value<'a> {
    /// The string that `text` starts with, or else what comes before one of `ends`.
    fn at(text: &'a [u8], ends: &[u8]) -> Self {
        let opening = OPENING_QUOTE.captures(text).filter(|_| ends != b"\0");
        let Some(quote) = opening.and_then(|found| found.name("quote")) else {
            let word = text.split(|byte| ends.contains(byte)).next().unwrap_or(text);
            let is_kept = |byte: &u8| ends == b"\0" || !b",.:)]}\\".contains(byte);
            let length = word.iter().rposition(is_kept).map_or(0, |last| last + 1);
            return Self { inside: &word[..length], is_quoted: false, length };
        };
        let mut end = quote.end();
        while text.get(end).is_some_and(|&byte| byte != 0)
            && !text[end..].starts_with(quote.as_bytes())
        {
            let is_escape = text[end] == b'\\' && text.get(end + 1).is_some_and(|&next| next != 0);
            end += 1 + usize::from(is_escape);
        }
        let inside = &text[quote.end()..end];
        let closing = if text[end..].starts_with(quote.as_bytes()) { quote.len() } else { 0 };
        let inside = &inside[SCHEME.find(inside).map_or(0, |scheme| scheme.end())..];
        Self { inside, is_quoted: true, length: end + closing }
    }
}

fn places(line: &[u8]) -> Vec<Place> {
    let (mut open, mut is_escaped) = (None, false);
    let place = |&byte: &u8| match open {
        None => {
            open = b"\"'#".contains(&byte).then_some(byte);
            Place::Code
        }
        Some(quote) if byte == quote && quote != b'#' && !is_escaped => {
            open = None;
            Place::ClosingQuote
        }
        Some(_) => {
            is_escaped = byte == b'\\' && !is_escaped;
            Place::Text
        }
    };
    line.iter().map(place).collect()
}
