//! Masks the arguments that look like tokens or passwords, before anything else sees them.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

const MASK: &[u8] = b"***";
/// What `wandb login` takes has no prefix.
const LOGIN_KEY_BYTES: usize = 40;

/// How the name of a secret ends.
const ENDING: &str = concat!(
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|signature",
    r"|(?:api|access|account|auth|aws|license|master|private|secret|wandb)[-_.]?key",
    r"|(?:\b|_)(?:auth|pass|pwd|sig))",
);
const VALUE: &str = r#"(?:(?:bearer|basic|token) +)?(?<secret>"[^"]*"|'[^']*'|[^\s"'&;]+)"#;

fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the patterns are constants")
}

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?i)^[-+a-z0-9_./]*{ENDING}$")));
/// A model's special tokens are no secret, and matter to a crash.
static HARMLESS_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)(?:\b|_)(?:(?:bos|cls|eos|mask|pad|per|sep|unk)[-_]?token|no[-_].*)$")
});
/// Each finds a `secret` inside a longer text: a script, a URL, a header or some JSON.
static EMBEDDED: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        pattern(&format!(r#"(?i)(?<name>[-a-z0-9_.]*{ENDING})["']? *[=:] *{VALUE}"#)),
        pattern(&format!(r"(?i)(?<name>--[-a-z0-9_.]*{ENDING}) +{VALUE}")),
        pattern(r"://[^\s/:@]*:(?<secret>[^\s/]+)@"),
        pattern(r"\blogin +(?<secret>[0-9a-f]{40})\b"),
        pattern(r"\b(?<secret>(?:AKIA|ASIA)[0-9A-Z]{16})\b"),
        pattern(concat!(
            r"\b(?<secret>(?:hf_|gh[opsur]_|npm_|AIza)[0-9A-Za-z]{20}[-0-9A-Za-z_]*",
            r"|(?:sk-|glpat-|github_pat_|xox[abeprs]-|wandb_v1_|nvapi-|ya29\.|eyJ)[-0-9A-Za-z_.]{20,})",
        )),
    ]
});

pub fn mask<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = Vec<u8>> {
    arguments.scan(&[][..], |previous, argument| {
        Some(mask_one(std::mem::replace(previous, argument), argument))
    })
}

fn mask_one(previous: &[u8], argument: &[u8]) -> Vec<u8> {
    let is_value =
        previous.starts_with(b"-") && is_secret(previous) && !argument.starts_with(b"--");
    if is_value || (previous == b"login" && argument.len() == LOGIN_KEY_BYTES) {
        return MASK.into();
    }
    // After a shell's `-c`, what follows the value is a command.
    let is_script = matches!(previous, [b'-', b'c'] | [b'-', _, b'c'] | [b'-', _, _, b'c']);
    match memchr::memchr(b'=', argument).map(|at| &argument[..at]) {
        Some(name) if is_secret(name) && !is_script => [name, b"=", MASK].concat(),
        _ => EMBEDDED.iter().fold(argument.to_vec(), |text, pattern| {
            pattern.replace_all(&text, mask_match).into_owned()
        }),
    }
}

fn is_secret(name: &[u8]) -> bool {
    SECRET_NAME.is_match(name) && !HARMLESS_NAME.is_match(name)
}

fn mask_match(found: &Captures<'_>) -> Vec<u8> {
    let whole = found.get_match();
    let mut text = whole.as_bytes().to_vec();
    if let Some(secret) = found.name("secret")
        && found.name("name").is_none_or(|name| is_secret(name.as_bytes()))
    {
        text.splice(secret.start() - whole.start()..secret.end() - whole.start(), MASK.to_vec());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are written with bars between them.
    fn masked(line: &str) -> String {
        let arguments: Vec<_> = mask(line.split('|').map(str::as_bytes)).collect();
        String::from_utf8(arguments.join(&b'|')).unwrap()
    }

    /// A secret is known by its name, wherever that stands.
    #[test]
    fn masks_named_secrets() {
        for (line, expected) in [
            ("--hf-token|abc|--lr|3", "--hf-token|***|--lr|3"),
            ("--password=a b&c", "--password=***"),
            (
                "+logger.wandb.api_key=abc|--dbPassword|é",
                "+logger.wandb.api_key=***|--dbPassword|***",
            ),
            (
                "env|AWS_SECRET_ACCESS_KEY=a/b|DB_PASS=c",
                "env|AWS_SECRET_ACCESS_KEY=***|DB_PASS=***",
            ),
            ("-c|HF_TOKEN=abc run --secret 'x y' -v", "-c|HF_TOKEN=*** run --secret *** -v"),
            (r#"{"apiKey": "abc", "lr": 3}"#, r#"{"apiKey": ***, "lr": 3}"#),
            ("-H|Authorization: Bearer abc", "-H|Authorization: Bearer ***"),
            ("--data=https://h/x?sig=abc&part=2", "--data=https://h/x?sig=***&part=2"),
            ("postgres://user:p@ss@db/runs", "postgres://user:***@db/runs"),
        ] {
            assert_eq!(masked(line), expected);
        }
    }

    /// A secret with no name is known by its issuer's form.
    #[test]
    fn masks_known_forms() {
        let body = "a1".repeat(20);
        for prefix in ["hf_", "ghp_", "sk-proj-", "xoxb-", "eyJ", "glpat-"] {
            assert_eq!(
                masked(&format!("-x|{prefix}{body}|https://{prefix}{body}@h")),
                "-x|***|https://***@h"
            );
        }
        assert_eq!(masked(&format!("AKIA{}", "A1".repeat(8))), "***");
        assert_eq!(
            masked(&format!("login|{body}|-c|wandb login {body}")),
            "login|***|-c|wandb login ***"
        );
    }

    /// What a training job is commonly given stays as it is.
    #[test]
    fn leaves_the_rest() {
        let line = "--max_tokens|512|--tokenizer=gpt2|--eos_token|</s>|--use_auth_token|--bypass|1|\
            --no-auth|x|--metric-key=loss|tcp://node1:29500|hf_datasets_cache_for_run_12345|\
            --revision|0123456789abcdef0123456789abcdef01234567|/data/task-0123456789abcdefghijk";
        assert_eq!(masked(line), line);
    }
}
