//! What `cargo xtask test` has built or installed.

use std::env;
use std::path::PathBuf;

pub fn segtrace() -> PathBuf {
    provided("SEGTRACE_TEST_BINARY")
}

pub fn python() -> PathBuf {
    provided("SEGTRACE_TEST_PYTHON")
}

/// A Python with torch and NVIDIA's libraries. A test that uses it is `#[ignore]`d.
pub fn torch_python() -> PathBuf {
    provided("SEGTRACE_TEST_TORCH_PYTHON")
}

/// The same, with numba, JAX, Lightning and more.
pub fn libraries_python() -> PathBuf {
    provided("SEGTRACE_TEST_LIBRARIES_PYTHON")
}

pub fn perfetto_engine() -> PathBuf {
    provided("SEGTRACE_TEST_PERFETTO")
}

/// The path that xtask has put in `variable`.
pub fn provided(variable: &str) -> PathBuf {
    let path = env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set: run `cargo xtask test [--all]`")).into()
}
