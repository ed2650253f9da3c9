//! The errors that the programs tell apart.

pub const EINTR: u64 = 4;
pub const EIO: u64 = 5;
pub const EAGAIN: u64 = 11;
pub const ENOMEM: u64 = 12;
pub const ENFILE: u64 = 23;
pub const EMFILE: u64 = 24;
pub const EFBIG: u64 = 27;
pub const ENOSPC: u64 = 28;
pub const ESTALE: u64 = 116;
pub const EDQUOT: u64 = 122;
/// From here on, the kernel's own codes for a call that will be started again.
pub const ERESTARTSYS: u64 = 512;
