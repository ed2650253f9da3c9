//! Lets the event loop wait for a descriptor.

use std::io;
use std::os::fd::AsRawFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A reader that owns one descriptor, the same for as long as it lives.
pub(crate) trait OwnsDescriptor: AsRawFd {}

impl OwnsDescriptor for aya::maps::RingBuf<aya::maps::MapData> {}
impl<T: log::Log> OwnsDescriptor for aya_log::EbpfLogger<T> {}
impl OwnsDescriptor for std::fs::File {}
impl OwnsDescriptor for nix::sys::signalfd::SignalFd {}

pub(crate) fn when_readable<T: OwnsDescriptor>(reader: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: the descriptor stays open and the same until the reader is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(reader, Interest::READABLE) }?)
}
