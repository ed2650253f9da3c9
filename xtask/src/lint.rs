//! Every check that runs no test.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::ebpf;
use crate::tools::{npm, python};

pub fn run(sh: &Shell) -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(sh, "cargo {subcommand} --version").ignore_stderr().read().is_err() {
            cmd!(sh, "rustup component add {component}").run()?;
        }
    }
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --test gpu -- -D warnings").run()?;
    ebpf::clippy(sh)?;
    fuzzers(sh)?;

    let bin = python::linters(sh)?;
    cmd!(sh, "{bin}/ruff check").run()?;
    cmd!(sh, "{bin}/mypy").run()?;

    let modules = npm::typescript(sh)?;
    cmd!(sh, "{modules}/.bin/tsc --project segtrace/src/views/html").run()?;
    Ok(())
}

/// They are a workspace of their own, which is checked with the versions of this one.
fn fuzzers(sh: &Shell) -> Result<()> {
    sh.copy_file("Cargo.lock", "fuzz/Cargo.lock")?;
    cmd!(sh, "cargo fmt --manifest-path fuzz/Cargo.toml --check").run()?;
    cmd!(sh, "cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings")
        // Nothing is linked, so libFuzzer need not be compiled.
        .env("CUSTOM_LIBFUZZER_PATH", "target/libFuzzer.a")
        .run()?;
    Ok(())
}
