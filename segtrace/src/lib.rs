//! segtrace's parts. `docs/architecture.md` is the map.
//!
//! The library exists for the binary, its tests and its fuzzers; it is not a stable interface.

pub mod arch;
pub mod cli;
pub mod collector;
pub mod diagnosis;
pub mod host;
pub mod job_files;
pub mod live;
pub mod model;
pub mod probes;
pub mod recorder;
pub mod report;
pub mod sandbox;
pub mod service;
pub mod stacks;
pub mod store;
pub mod views;
