//! CPython's version numbers.

use std::fmt;

use super::Symbols;
use super::operands::possible_operands;

const CANDIDATE: u8 = 0xc;
const FINAL: u8 = 0xf;
const LEVELS: [(&str, u8); 3] = [("a", 0xa), ("b", 0xb), ("rc", CANDIDATE)];

/// A `PY_VERSION_HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    pub(super) fn of(symbols: &Symbols) -> Option<Self> {
        if let Some(address) = symbols.address("Py_Version") {
            return Some(Self(u32::from_le_bytes(
                *symbols.elf.loaded_from(address)?.first_chunk()?,
            )));
        }
        // Before 3.11 there is only the text that this function formats.
        possible_operands(symbols.function("Py_GetVersion")?).find_map(|address| {
            let bytes = symbols.elf.loaded_from(address)?.first_chunk::<16>()?;
            Self::parse(std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?)
        })
    }

    /// Reads a `PY_VERSION`, such as `3.8.18`, `3.9.0rc1` or `2.7.15+`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_end_matches('+');
        let early = LEVELS.iter().find_map(|&(name, level)| Some((text.split_once(name)?, level)));
        let ((numbers, serial), level) = early.unwrap_or(((text, "0"), FINAL));
        let serial = serial.parse::<u8>().ok().filter(|&serial| serial < 16)?;
        let numbers: Vec<u8> =
            numbers.split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [major @ 2..=3, minor, patch] = numbers[..] else { return None };
        Some(Self(u32::from_be_bytes([major, minor, patch, level << 4 | serial])))
    }

    /// Such as `(3, 11)`.
    pub fn minor(self) -> (u8, u8) {
        let [major, minor, ..] = self.0.to_be_bytes();
        (major, minor)
    }

    /// Layouts still change between alphas and betas.
    pub(super) fn is_settled(self) -> bool {
        self.0 & 0xffff >= u32::from(CANDIDATE) << 4
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [major, minor, patch, release] = self.0.to_be_bytes();
        write!(f, "{major}.{minor}.{patch}")?;
        match LEVELS.iter().find(|&&(_, level)| level == release >> 4) {
            Some((name, _)) => write!(f, "{name}{}", release & 0xf),
            None => Ok(()),
        }
    }
}
