//! What `watch` tells the rest of a cluster: its service manager, its log, Prometheus and a command.

mod announcer;
pub(crate) mod log;
pub mod metrics;
mod notice;
pub mod on_incident;
pub mod supervisor;

pub use announcer::Announcer;
pub use log::say;
pub use notice::{Notice, Outcome};
