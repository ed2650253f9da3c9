//! What the name of an option, a variable or a field says about its value.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Secrecy {
    /// As `password` or `openai_key`.
    Certain,
    /// As `token`: a secret on a command line, and an ordinary word in prose and in code.
    Likely,
    /// As `acme_key`: only the value can tell.
    Possible,
}

/// They also end names that are written as one word, as `PGPASSWORD` is.
const CERTAIN_ENDINGS: &str = "password passwd passphrase passcode secret authorization webhook";
const LIKELY_WORDS: &str =
    "auth bearer cookie credential credentials creds jwt pass pat pw pwd sas sig signature";
const POSSIBLE_WORDS: &str = "keys login passwords secrets sessionid tokens";
/// A key or a token of one of these opens something.
const ISSUERS: &str = "access account admin anthropic api app application auth aws azure bearer \
    bot claude clearml client cohere comet consumer csrf databricks datadog db decryption deepseek \
    deploy discord encryption fernet gcp gemini gh github gitlab google groq hf hmac hub \
    huggingface kaggle langchain langsmith licence license mailgun master minio mistral mlflow \
    neptune ngc ngrok npm nvidia oauth openai openrouter pinecone private pypi refresh replicate \
    roboflow sas secret security sendgrid service session shared signing slack storage stripe \
    subscription telegram together twilio vault wandb";
/// A key, a token or a pass of one of these is part of the data or the model, and matters to a crash.
const ORDINARY: &str = "audio backward blank bos cache caption checkpoint ckpt class cls column \
    config cur current data dataset dict end eod eos eot feature field first foreign forward \
    group id image img index input instance item label last loss map mask max meta metric min \
    model monitor multi n new next no num object obs one output pad padding param partition per \
    placeholder prefix prev primary prompt pub public second sep single sort source special split \
    start state stop suffix target text think two unk unknown video weight word";
/// After a secret's name, they tell it from others of its kind.
const VARIANTS: &str = "b base dev new old prod production read ro rw staging str test value write";
/// After a secret's name, they say that the value only describes it.
const DESCRIPTIONS: &str = "arn dir env field file id name names path pattern regex type url var";

/// Longer ones are data, and their ends are enough to judge by.
const LONGEST_NAME: usize = 80;

pub(super) fn secrecy(name: &[u8]) -> Option<Secrecy> {
    // Every exec on the host comes this way, and few of its words get further.
    static HINT: LazyLock<Regex> = LazyLock::new(|| {
        let hints = [CERTAIN_ENDINGS, LIKELY_WORDS, POSSIBLE_WORDS, "hook key token"].join(" ");
        pattern(&format!("(?i){}", hints.replace(' ', "|")))
    });
    if !HINT.is_match(name) {
        return None;
    }
    let words = words(&name[name.len().saturating_sub(LONGEST_NAME)..]);
    let (last, before) = words.split_last()?;
    if words[0] == "no" {
        return None;
    }
    let found = match of_words(&words) {
        None if last == "url" && before.last().is_some_and(|word| word.ends_with("hook")) => {
            Secrecy::Certain
        }
        None if is_among(VARIANTS, last) => of_words(before)?,
        None if !is_among(DESCRIPTIONS, last) && !name.contains(&b'.') => {
            of_words(before).filter(|&it| it == Secrecy::Certain).and(Some(Secrecy::Possible))?
        }
        found => found?,
    };
    // A switch takes no value, so what follows it is something else.
    let is_switch = is_among("ask get has is require skip use with", &words[0]);
    Some(if is_switch { Secrecy::Possible } else { found })
}

pub(super) fn is_signature(name: &[u8]) -> bool {
    let words = words(&name[name.len().saturating_sub(LONGEST_NAME)..]);
    words.last().is_some_and(|last| is_among("sig signature", last))
}

fn of_words(words: &[String]) -> Option<Secrecy> {
    let (last, before) = words.split_last()?;
    let previous = before.last().map_or("", String::as_str);
    let of_kind = |kind: &str, otherwise| {
        let stem = last.strip_suffix(kind)?;
        match if stem.is_empty() { previous } else { stem } {
            issuer if is_among(ISSUERS, issuer) => Some(Secrecy::Certain),
            ordinary if is_among(ORDINARY, ordinary) => None,
            _ => Some(otherwise),
        }
    };
    if CERTAIN_ENDINGS.split(' ').any(|ending| last.ends_with(ending)) || last == "sshpass" {
        Some(Secrecy::Certain)
    } else if is_among(LIKELY_WORDS, last) {
        of_kind(last, Secrecy::Likely)
    } else if is_among(POSSIBLE_WORDS, last) {
        of_kind(last, Secrecy::Possible)
    } else {
        of_kind("token", Secrecy::Likely).or_else(|| of_kind("key", Secrecy::Possible))
    }
}

/// In lower case and without digits: `--openAI_key2` has `open`, `ai` and `key`.
fn words(name: &[u8]) -> Vec<String> {
    let runs = name.split(|byte| !byte.is_ascii_alphabetic());
    let humps = runs.flat_map(super::values::humps);
    humps.map(|hump| String::from_utf8_lossy(hump).to_ascii_lowercase()).collect()
}

pub(super) fn is_among(list: &str, word: &str) -> bool {
    list.contains(word) && list.split(' ').any(|listed| listed == word)
}
