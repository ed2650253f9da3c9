//! What segtrace knows of NVIDIA's functions, statuses and faults.

pub mod functions;
pub mod status;
pub mod xid;
