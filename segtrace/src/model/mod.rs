//! The words that all parts share: events, captures, time and users. It does no I/O.

pub mod capture;
pub mod event;
pub mod files;
pub mod gpu;
mod losses;
pub mod memory;
pub mod names;
mod packing;
pub mod program;
pub mod secrets;
mod time;
mod user;

pub use self::losses::LossCounter;
pub use self::packing::{pack, unpack};
pub use self::time::BootTime;
pub use self::user::User;
