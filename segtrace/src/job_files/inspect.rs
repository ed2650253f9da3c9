//! Looks through a file of code for what the kernel side should know. Runs in a worker.
//!
//! Files are recognised by their symbols, never their names: every virtual environment has its own
//! copies, renamed or linked into something else.

use std::fs::File;
use std::io;

use segtrace_common::Landmarks;
use serde::{Deserialize, Serialize};

use super::elf::Elf;
use super::gpu_symbols::{self, GpuSymbols};
use super::python;

/// They depend on the file's contents alone, and hold no text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) landmarks: Landmarks,
    pub(crate) gpu: GpuSymbols,
    /// As [`python::exit_functions`] gives them.
    pub(crate) exit_functions: Vec<(u8, u64)>,
}

pub(super) fn inspect(file: File) -> io::Result<Findings> {
    let elf = match Elf::map(file) {
        // JIT compilers map code from files that are no ELF.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Findings::default()),
        elf => elf?,
    };
    let abort_message = elf.exported_symbols().address("__abort_msg").zip(elf.code_base());
    Ok(Findings {
        landmarks: Landmarks {
            abort_message: abort_message.map_or(0, |(address, base)| address.wrapping_sub(base)),
            python: python::landmarks(&elf).unwrap_or_default(),
        },
        gpu: gpu_symbols::find(&elf),
        exit_functions: python::exit_functions(&elf).unwrap_or_default(),
    })
}
