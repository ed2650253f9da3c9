//! Secrets that are known as values: those of a job's variables, and those in Python's frames.

use serde::{Deserialize, Serialize};

use super::names::{self, Secrecy};
use super::{MASK, values};

const MOST: usize = 64;
/// A shorter one is masked only where it is the whole text.
const FOUND_WITHIN_FROM: usize = 8;
const SHORTEST: usize = 4;
/// Of a longer one, this much is enough to know it by.
const LONGEST: usize = 256;
/// A `key` is more often that of a dict or of a sample, which can look random too.
const SHORTEST_KEY: usize = 16;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownSecrets(Vec<String>);

impl std::fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} secrets", self.0.len())
    }
}

impl KnownSecrets {
    /// From entries such as `HF_TOKEN=x`.
    pub(crate) fn of_variables<'a>(entries: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut known = Self::default();
        for entry in entries {
            let Some((name, value)) = memchr::memchr(b'=', entry).map(|at| entry.split_at(at))
            else {
                continue;
            };
            // As `PWD`, or the file that holds a secret.
            let is_path = value.starts_with(b"=/") && !is_like_base64(&value[1..]);
            if !is_path && is_secret_variable(name, &value[1..]) {
                known.add(&String::from_utf8_lossy(&value[1..]));
            }
        }
        known
    }

    pub(crate) fn add(&mut self, secret: &str) {
        let secret = &secret[..secret.floor_char_boundary(LONGEST)];
        if secret.len() >= SHORTEST && self.0.len() < MOST && self.0.iter().all(|it| it != secret) {
            self.0.push(secret.into());
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|secret| self.add(secret));
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0 {
            let is_cut = secret.len() + char::MAX.len_utf8() > LONGEST;
            match text.find(secret) {
                Some(at) if is_cut => text.replace_range(at.., MASK),
                Some(_) if secret.len() >= FOUND_WITHIN_FROM || text == *secret => {
                    text = text.replace(secret, MASK);
                }
                Some(_) => text = text.replace(&format!("'{secret}'"), MASK),
                None => {}
            }
        }
        text
    }
}

fn is_like_base64(value: &[u8]) -> bool {
    let share = |of: fn(&u8) -> bool| 5 * value.iter().filter(|it| of(it)).count() > value.len();
    value.iter().all(|it| it.is_ascii_alphanumeric() || b"/+=".contains(it))
        && share(u8::is_ascii_uppercase)
        && share(u8::is_ascii_lowercase)
}

/// For a variable of the environment or of Python, or a dict's key.
pub(crate) fn is_secret_variable(name: &[u8], value: &[u8]) -> bool {
    match names::secrecy(name) {
        None => false,
        Some(_) if values::is_placeholder(value) => false,
        Some(Secrecy::Certain) => true,
        Some(Secrecy::Likely) => {
            value.len() >= FOUND_WITHIN_FROM && !value.iter().all(u8::is_ascii_digit)
                || values::is_like_password(value)
        }
        Some(Secrecy::Possible) => {
            value.len() >= SHORTEST_KEY
                && !value.iter().any(|byte| b" ./".contains(byte))
                && values::is_random(value)
        }
    }
}

/// Whether the items of a container of this name are judged by it, as those of `auth` are.
pub(crate) fn hides_items(name: &[u8]) -> bool {
    let plural = name.strip_suffix(b"s").and_then(names::secrecy) == Some(Secrecy::Certain);
    plural || names::secrecy(name).is_some_and(|it| it != Secrecy::Possible)
}
