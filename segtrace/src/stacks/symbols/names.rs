//! Chooses among a function's names, and demangles.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use cpp_demangle::{DemangleOptions, ParseOptions};

use super::aside::Aside;
use super::table::Symbol;

/// Templates nest far deeper than the demangler's default allows.
const NESTING: u32 = 1024;
/// A mangled name refers back to its own parts, so a short one can unfold without end.
const LONGEST_NAME: usize = 256 << 10;

/// The name to show for a function that ELF and DWARF may each know.
pub(crate) fn choose(symbol: Option<Symbol>, in_dwarf: Option<&str>) -> Option<String> {
    let in_elf = symbol.map(|symbol| (String::from_utf8_lossy(symbol.name), symbol.is_exported));
    let name = match (&in_elf, in_dwarf) {
        (_, Some(name)) if is_mangled(name) => name,
        // DWARF has only the plain name of a static C++ function, and glibc's internal ones.
        (Some((name, is_exported)), _) if is_mangled(name) || *is_exported => name,
        (_, Some(name)) => name,
        (Some((name, _)), None) => name,
        (None, None) => return None,
    };
    Some(demangle(name.strip_prefix("__GI_").unwrap_or(name)))
}

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || rustc_demangle::try_demangle(name).is_ok()
}

/// A name that cannot be demangled stays as it is.
fn demangle(name: &str) -> String {
    if !is_mangled(name) {
        return name.into();
    }
    // Older Rust names are valid C++ names too, told apart by the hash that `#` leaves out.
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        let short = format!("{rust:#}");
        if name.starts_with("_R") || short != rust.to_string() {
            return short;
        }
    }
    let (mangled, suffix) = name.split_at(name.find('.').unwrap_or(name.len()));
    match demangle_cpp(mangled) {
        Some(function) if suffix.is_empty() => function,
        Some(function) => format!("{function} [clone {suffix}]"),
        None => name.into(),
    }
}

/// Demangles the name in a C++ `type_info`. That comes from the job's memory, and the caller may be
/// the collector itself, which no name may stall.
pub(crate) fn demangle_type(name: &str) -> String {
    let mangled = name.to_owned();
    let demangled = Aside::start(move || demangle_cpp(&mangled));
    demangled
        .result(Instant::now() + Duration::from_secs(1))
        .ok()
        .flatten()
        .unwrap_or_else(|| name.into())
}

fn demangle_cpp(name: &str) -> Option<String> {
    let limit = ParseOptions::default().recursion_limit(NESTING);
    let (symbol, unread) = cpp_demangle::Symbol::with_tail_and_options(name, &limit).ok()?;
    let mut text = Bounded::default();
    symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(NESTING)).ok()?;
    // Some expressions in a template's signature are beyond the demangler; its name comes first.
    Some(if unread.is_empty() { text.0 } else { text.0 + "(…)" })
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rust, C++ and their clones are told apart, and a signature that is too hard keeps its name.
    #[test]
    fn demangles() {
        for (mangled, expected) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4main", "mycrate::main"),
            ("_ZN5video6decodeEi.isra.0.cold", "video::decode(int) [clone .isra.0.cold]"),
            (
                "_ZSt4swapIN3c106IValueEENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_E\
                 ESt21is_move_constructibleIS6_ESt18is_move_assignableIS6_EEE5valueEvE4typeERS6_SG_",
                "std::swap<c10::IValue>(…)",
            ),
            ("_ZGVdN8v_Sleef_cosf_u35", "_ZGVdN8v_Sleef_cosf_u35"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(mangled), expected);
        }
    }
}
