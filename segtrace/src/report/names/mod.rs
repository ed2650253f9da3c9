//! Short names for functions, files and frames.

mod cpp;
#[cfg(test)]
mod tests;

use crate::report::{Frame, FrameKind};

/// A frame's function without its noise, or else where the frame lies.
pub(crate) fn short_function(frame: &Frame) -> String {
    match (&frame.function, frame.kind) {
        (Some(function), FrameKind::Native) => cpp::shorten(without_version(function)),
        _ => whole_function(frame),
    }
}

/// A frame's function as it was recorded, or else where the frame lies.
pub(crate) fn whole_function(frame: &Frame) -> String {
    match (&frame.function, &frame.module, frame.offset, frame.address) {
        (Some(function), ..) => function.clone(),
        (None, Some(module), Some(offset), _) => format!("{}+{offset}", short_module(module)),
        (None, Some(module), None, Some(address)) => {
            format!("{address} in {}", short_module(module))
        }
        (None, Some(module), None, None) => short_module(module),
        (None, None, _, Some(address)) => address.to_string(),
        (None, None, _, None) => "(unknown)".to_owned(),
    }
}

/// `decoder.so` for `/x/decoder.cpython-311-x86_64-linux-gnu.so`.
pub(crate) fn short_module(path: &str) -> String {
    let name = file_name(path);
    match name.split_once(".cpython-") {
        Some((stem, tag)) if tag.ends_with(".so") => format!("{stem}.so"),
        _ => name.to_owned(),
    }
}

/// An installed Python file keeps its package, which tells it from the user's own code.
pub(crate) fn short_source(path: &str) -> &str {
    let in_package = path.rsplit_once("-packages/").map(|(_, inside)| inside);
    let in_library = || Some(path.rsplit_once("/lib/python")?.1.split_once('/')?.1);
    in_package.or_else(in_library).unwrap_or_else(|| file_name(path))
}

/// `poll` for `poll@@GLIBC_2.2.5`. In `poll@plt` the suffix tells something.
fn without_version(symbol: &str) -> &str {
    match symbol.split_once('@') {
        Some((name, version)) if !name.is_empty() && version != "plt" => name,
        _ => symbol,
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn is_in_c_library(frame: &Frame) -> bool {
    let module = frame.module.as_deref().map_or("", file_name);
    ["libc.so", "libc-", "libpthread", "ld-musl", "[vdso]"].iter().any(|c| module.starts_with(c))
}

/// CPython's code, that of its standard modules, and the library that ctypes calls through.
pub(crate) fn is_plumbing(frame: &Frame) -> bool {
    let module = frame.module.as_deref().unwrap_or_default();
    frame.interpreter || module.contains("/lib-dynload/") || file_name(module).starts_with("libffi")
}

/// A Python frame of the standard library or of a package, as opposed to the user's own files.
pub(crate) fn is_installed(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    // A spawned worker begins in a `<string>` of multiprocessing's.
    file == "<string>"
        || file.starts_with("<frozen")
        || file.contains("-packages/")
        || file.contains("/lib/python")
}
