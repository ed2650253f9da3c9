//! segtrace's parts. `docs/architecture.md` is the map.
//!
//! The library exists for the binary, its tests and its fuzzers; it is not a stable interface.

#![warn(unreachable_pub)]

mod arch;
mod cli;
mod collector;
mod diagnosis;
mod host;
mod job_files;
mod live;
mod model;
mod probes;
mod recorder;
pub mod report;
mod sandbox;
mod service;
mod stacks;
mod store;
mod views;

pub use self::cli::main;

/// What the targets in `fuzz/` call.
pub mod fuzzing {
    pub use crate::job_files::JobFiles;
    pub use crate::model::capture::{Capture, Region, RegionFile, ThreadCapture};
    pub use crate::model::gpu::xid::parse as parse_xid;
    pub use crate::model::secrets::KnownSecrets;
    pub use crate::probes::decode::Decoder;
    pub use crate::probes::kernel::btf::Btf;
    pub use crate::probes::record::Record;
    pub use crate::stacks::python_lines::Format;
    pub use crate::stacks::python_objects::Objects;
    pub use crate::stacks::python_repr;
    pub use crate::stacks::{Modules, Unwinder, resolve_without_files};

    /// That of one of the known versions.
    pub fn python_runtime(choice: u8) -> segtrace_common::PythonRuntime {
        use crate::job_files::python::layout_table::{COLUMNS, from_headers};
        let column = usize::from(choice) % COLUMNS.len();
        let (version, layout) = (COLUMNS[column].0.into(), from_headers(column));
        segtrace_common::PythonRuntime { version, layout, ..Default::default() }
    }
}
