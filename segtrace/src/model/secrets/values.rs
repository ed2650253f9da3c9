//! What a value's own look says about it.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;

/// It stands for a value, or says that there is none.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:(?i:true|false|none|null|nil|yes|no|on|off)|[01]|[[:punct:]\s]*",
            r"|\$[A-Z_][A-Z_0-9]*|\$[{(].*|\{[\w.]*(?:[\[(!}].*)?|%(?:\(\w+\))?[srd](?:\\n)?",
            r"|<[^<>]*>|\[[A-Z]+\]?)$",
        ))
    });
    PLACEHOLDER.is_match(value)
}

/// Code that fetches a value, as a traceback or an assertion quotes it.
pub(super) fn is_expression(value: &[u8]) -> bool {
    static EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:[(\[{]|[a-z_][a-z_.]*(?:\.\w+)?[(\[]|(?:[A-Z][a-z]+)+[(\[]",
            r"|(?:self|args|cfg|config|opts?|settings)\.[A-Za-z_.]+$",
            r"|(?:str|int|bool|bytes)$)",
        ))
    });
    EXPRESSION.is_match(value)
}

/// Words and numbers, as people name things: `eval_f1`, `layers.0.selfAttn`, `data/train.tar`.
pub(super) fn is_plain(value: &[u8]) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(?:[A-Za-z]{1,15}(?:\d{1,2}[a-z]?|128|256|512)?|[a-z]+2[a-z]+",
            r"|\d{1,10}[A-Za-z]{0,2}|\de\d*|0x[0-9a-f]{1,12})$",
        ))
    });
    value.split(|byte| !byte.is_ascii_alphanumeric()).all(|run| {
        let count = humps(run).count();
        (count <= 2 || run.len() >= 4 * count) && humps(run).all(|hump| WORD.is_match(hump))
    })
}

/// What a generator makes, and no person.
pub(super) fn is_random(value: &[u8]) -> bool {
    value.len() >= 8 && !is_plain(value)
}

/// What a person makes up: a word with a digit, or one that says what it is.
pub(super) fn is_like_password(value: &[u8]) -> bool {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:[!-~]*[A-Za-z]{3}[-_!@#]?\d[!-~]*|(?i:[-a-z_]*(?:secret|passw)[-a-z_]*))$")
    });
    value.len() >= 6 && PASSWORD.is_match(value)
}

/// The parts of a name in camel case.
pub(super) fn humps(run: &[u8]) -> impl Iterator<Item = &[u8]> {
    run.chunk_by(|before, after| !(before.is_ascii_lowercase() && after.is_ascii_uppercase()))
}
