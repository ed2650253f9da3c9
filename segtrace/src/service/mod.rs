//! What `watch` tells the rest of a cluster: its service manager, its log, Prometheus and a command.

mod announcer;
pub(crate) mod log;
pub(crate) mod metrics;
mod notice;
pub(crate) mod on_incident;
pub(crate) mod supervisor;

pub(crate) use announcer::Announcer;
pub(crate) use log::say;
pub(crate) use notice::{Notice, Outcome};
