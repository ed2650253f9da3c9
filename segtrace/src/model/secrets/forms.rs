//! Secrets that are known by their issuer's form, or by their place in a well-known command.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{pattern, values};

/// Between two words: of a script, of the arguments, or of a list in Python.
const GAP: &str = r#"(?:["'], *["']|[ \x00]+)"#;
const WORD: &str = r#"[^\s\x00"';|&]+"#;
const VALUE: &str = r#"(?<secret>"[^"\x00]*"|'[^'\x00]*'|[^-\s\x00"'][^\s\x00"']*)"#;

type Check = fn(&[u8]) -> bool;

/// Each pattern finds a `secret`, which must also pass the check.
static FORMS: LazyLock<Vec<(Regex, Check)>> = LazyLock::new(|| {
    let issued = concat!(
        r"(?:\b|\\[nt]|%3D)(?<secret>(?:AKIA|ASIA)[0-9A-Z]{16}\b|dapi[0-9a-f]{32}",
        r"|(?:hf_|api_org_|gh[opsur]_|npm_|gsk_|r8_|shpat_|[rs]k_(?:live|test)_|whsec_)",
        r"[0-9A-Za-z]{20}[-\w]*|\d{8,10}:AA[-\w]{30,}",
        r"|(?:sk-|glpat-|glrt-|github_pat_|xox[abeprs]-|xapp-|wandb_v1_|nvapi-|ya29\.|eyJ|AIza",
        r"|pypi-Ag|dckr_pat_|xai-|pplx-|tskey-|tvly-|hv[bs]\.|do[opr]_v1_|lsv2_|SG\.|GOCSPX-",
        r"|AGE-SECRET-KEY-)[-\w.]{19,}[-\w])",
    );
    let after = |programs: &str, option: &str| {
        format!(r"\b(?:{programs})(?:{GAP}{WORD}){{0,8}}?{GAP}{option}{VALUE}")
    };
    let any: Check = |_| true;
    let is_no_id: Check = |value| !value.iter().all(u8::is_ascii_digit) && value != b"root";
    let is_base64: Check = |value| !value.iter().all(u8::is_ascii_hexdigit);
    let forms = [
        (issued.to_owned(), values::is_random as Check),
        (r"PRIVATE KEY(?: BLOCK)?-----(?<secret>(?:[^-\x00]|-[^-\x00])+)".into(), any),
        // The same, where its first line has been cut off.
        (r"(?m)^(?<secret>(?:[0-9A-Za-z+/]{64,76}\r?\n)*[0-9A-Za-z+/]{64,76})\r?$".into(), is_base64),
        (r"(?m)^(?<secret>[0-9A-Za-z+/=]+)\r?\n-----END [A-Z ]*PRIVATE KEY".into(), any),
        // `curl -u name:password`, but not `docker -u 1000:1000` nor `-u http://host`.
        (
            format!(
                r#"(?:^|[\s\x00"'])(?:-[fiIkLsS]{{0,4}}[uU]{GAP}?|--(?:proxy-)?user(?:=|{GAP}))["']?[-\w.@\\$]*:(?<secret>/?[^/\s\x00"'][^\s\x00"']*)"#
            ),
            is_no_id,
        ),
        // `auth=("name", "password")` and `ftp.login("name", "password")`.
        (
            r#"(?i:auth|login)(?: *= *)?\( *(?:"[^"\x00]*"|'[^'\x00]*'|[\w.]+) *, *(?<secret>"[^"\x00]*"|'[^'\x00]*')"#.into(),
            any,
        ),
        (after(r"mysql\w*|mariadb|7z", "-p"), any),
        (after(r"mongo\w*|login", &format!("-p{GAP}")), is_no_id),
        (format!(r"\bsshpass{GAP}-p{GAP}?{VALUE}"), any),
        (after("redis-cli", &format!("-a{GAP}")), any),
        (after("unzip|zip|ipmitool", &format!("-P{GAP}")), any),
        // What `wandb login` takes has no prefix.
        (format!(r"\blogin(?:{GAP}{WORD}){{0,4}}?{GAP}(?<secret>(?:local-)?[0-9a-f]{{40}})\b"), any),
    ];
    forms.into_iter().map(|(source, check)| (pattern(&source), check)).collect()
});

pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    FORMS.iter().flat_map(move |(form, check)| {
        let secrets = form.captures_iter(text).filter_map(|found| found.name("secret"));
        secrets
            .filter(move |secret| {
                check(secret.as_bytes()) && !values::is_placeholder(secret.as_bytes())
            })
            .map(|secret| secret.range())
    })
}
