//! The credentials before a URL's host, and the path of a webhook.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memchr_iter, memmem};
use regex::bytes::Regex;

use super::{pattern, values};

/// The path alone lets anybody post to these.
static KNOWN_WEBHOOK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:hooks\.[-\w.]+/(?:(?:services|workflows|triggers)/)?|[-\w.]+/api/(?:v\d+/)?webhooks/",
        r"|[-\w.]*\.office(?:365)?\.com/webhook\w*/|api\.telegram\.org/(?:file/)?bot|hc-ping\.com/",
        r"|maker\.ifttt\.com/|ntfy\.sh/|webhook\.site/)",
    ))
});
static POSSIBLE_WEBHOOK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^[^/]*hook[^/]*/|/(?:incoming[-_]?)?(?:web)?hooks?/"));
/// A port and a path, in which an `@` marks a revision.
static PORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d{1,5}(?:[/?,]|$)"));
static FULL_HOST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[-\w]+(?:\.[-\w]+)+(?::\d+)?|[-\w]+:\d+)(?:[/?,]|$)"));
/// `name:password@host`, with no scheme before it.
static BARE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:^|[\s\x00="'])(?<user>[-\w.]+):(?<secret>[^\s\x00"'@/:<]+)@(?:[-\w]+[.(]|[-\w]+:\d+\b)"#,
    )
});

pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    let mut starts = memmem::find_iter(text, "://").peekable();
    while let Some(colon) = starts.next() {
        let start = colon + 3;
        let rest = &text[start..starts.peek().copied().unwrap_or(text.len())];
        let is_end = |byte: &u8| byte.is_ascii_whitespace() || b"\0\"'`".contains(byte);
        let url = &rest[..rest.iter().position(is_end).unwrap_or(rest.len())];
        let is_web = text[..colon].ends_with(b"http") || text[..colon].ends_with(b"https");
        let found = credentials(url, is_web).into_iter().chain(webhook_path(url));
        let found = found.filter(|secret| !values::is_placeholder(&url[secret.clone()]));
        secrets.extend(found.map(|secret| start + secret.start..start + secret.end));
    }
    let bare = BARE.captures_iter(text).filter(|found| &found["user"] != b"mailto");
    let bare = bare.filter_map(|found| found.name("secret"));
    secrets.extend(bare.filter(|it| !values::is_placeholder(it.as_bytes())).map(|it| it.range()));
    secrets
}

/// `url` starts after the scheme.
fn credentials(url: &[u8], is_web: bool) -> Option<Range<usize>> {
    let authority = &url[..memchr(b'/', url).unwrap_or(url.len())];
    let end = memchr(b':', authority).filter(|_| !url.starts_with(b"[")).and_then(|colon| {
        // A password can hold `/` and `@`. It ends at the first `@` before a sure host, or the last.
        let signs = || memchr_iter(b'@', url).filter(|&at| at > colon);
        let before_host = signs().find(|at| FULL_HOST.is_match(&url[at + 1..]));
        let at = match PORT.is_match(&url[colon + 1..]) {
            true => before_host.filter(|_| !url[..colon].contains(&b'.')),
            false => before_host.or(signs().next_back()),
        };
        Some((colon, at?))
    });
    if let Some((colon, at)) = end {
        // A token can also stand in the place of the name.
        let start = if colon >= 16 && values::is_random(&url[..colon]) { 0 } else { colon + 1 };
        return (!url[at..].starts_with(b"@sha256:")).then_some(start..at);
    }
    let name = &authority[..memchr(b'@', authority)?];
    (is_web && name != b"git" || values::is_random(name)).then_some(0..name.len())
}

fn webhook_path(url: &[u8]) -> Option<Range<usize>> {
    let possible = || POSSIBLE_WEBHOOK.find(url).filter(|it| values::is_random(&url[it.end()..]));
    let start = KNOWN_WEBHOOK.find(url).or_else(possible)?.end();
    Some(start..start + url[start..].iter().rposition(|byte| !b",.:;)]}>".contains(byte))? + 1)
}
