//! Cuts a demangled C++ name down to its scopes and function.

/// Scopes that tell a reader nothing.
const NOISE: [&str; 4] = ["(anonymous namespace)::", "{anonymous}::", "__cxx11::", "__1::"];
const QUALIFIERS: [&str; 5] = [" const", " volatile", " &&", " &", " noexcept"];
/// Longest first.
const OPERATORS: [&str; 43] = [
    " delete[]",
    " delete",
    " new[]",
    " new",
    "<=>",
    "<<=",
    ">>=",
    "->*",
    "()",
    "[]",
    "<<",
    ">>",
    "<=",
    ">=",
    "->",
    "==",
    "!=",
    "&&",
    "||",
    "++",
    "--",
    "+=",
    "-=",
    "*=",
    "/=",
    "%=",
    "&=",
    "|=",
    "^=",
    "<",
    ">",
    "=",
    "!",
    "+",
    "-",
    "*",
    "/",
    "%",
    "&",
    "|",
    "^",
    "~",
    ",",
];

/// Drops the return type, arguments, qualifiers and tags, and writes template arguments as `<…>`.
/// A name that does not parse comes back as it is.
pub(crate) fn shorten(name: &str) -> String {
    try_shorten(name).filter(|short| !short.trim().is_empty()).unwrap_or_else(|| name.to_owned())
}

fn try_shorten(name: &str) -> Option<String> {
    let mut short = String::new();
    let mut rest = name;
    let mut in_operator = false;
    // Without arguments there is no return type either, and spaces belong to the name.
    let has_arguments = name.contains('(');
    while let Some(next) = rest.chars().next() {
        let word_start = !short.ends_with(is_word);
        if word_start && let Some(after) = strip_any(rest, &NOISE) {
            rest = after;
            continue;
        }
        if word_start && let Some(length) = operator_length(rest) {
            short.push_str(&rest[..length]);
            rest = &rest[length..];
            in_operator = true;
            continue;
        }
        let length = if "<([{".contains(next) { group_length(rest)? } else { next.len_utf8() };
        let (piece, after) = rest.split_at(length);
        rest = after;
        match next {
            // Rust's `<T as Trait>::f` and Go's `main.(*T).f` have their scope in the brackets.
            '<' | '(' if short.is_empty() || short.ends_with('.') => short.push_str(piece),
            '<' if piece.starts_with("<lambda") => short.push_str("{lambda}"),
            '<' if piece == "<>" => short.push_str(piece),
            '<' => short.push_str("<…>"),
            // A function that returns a function pointer has its name inside these.
            '(' if piece.starts_with("(*") => return None,
            '(' => {
                in_operator = false;
                while let Some(after) = strip_any(rest, &QUALIFIERS)
                    && !after.starts_with(is_word)
                {
                    rest = after;
                }
            }
            '[' if piece.starts_with("[abi:") || piece.starts_with("[clone ") => {}
            '{' if piece.starts_with("{lambda(") => {
                short.push_str("{lambda");
                short.push_str(piece.rsplit(')').next()?);
            }
            ' ' if rest.starts_with("[clone ") => {}
            ' ' if has_arguments && !in_operator && !rest.starts_with('(') => short.clear(),
            _ => short.push_str(piece),
        }
    }
    Some(short.trim_end().to_owned())
}

/// The length of `operator<<` or the like at the start of `text`; for a conversion, of the keyword.
fn operator_length(text: &str) -> Option<usize> {
    let after = text.strip_prefix("operator").filter(|after| !after.starts_with(is_word))?;
    Some(text.len() - strip_any(after, &OPERATORS).unwrap_or(after).len())
}

/// The length of the bracketed group that `text` starts with.
fn group_length(text: &str) -> Option<usize> {
    let mut closers = Vec::new();
    let mut rest = text;
    let mut previous = ' ';
    while let Some(next) = rest.chars().next() {
        let operator = if is_word(previous) { None } else { operator_length(rest) };
        rest = &rest[operator.unwrap_or(next.len_utf8())..];
        match next {
            '(' => closers.push(')'),
            '[' => closers.push(']'),
            '{' => closers.push('}'),
            // Within other brackets, an angle may be a comparison.
            '<' if matches!(closers.last(), None | Some('>')) => closers.push('>'),
            '>' if previous == '-' => {}
            _ if closers.last() == Some(&next) => {
                closers.pop();
            }
            _ => {}
        }
        if closers.is_empty() {
            return Some(text.len() - rest.len());
        }
        previous = next;
    }
    None
}

fn strip_any<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| text.strip_prefix(prefix))
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
