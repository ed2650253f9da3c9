//! The signals that segtrace takes itself, with their senders.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// They make `--pid`, `watch` and `profile` finish what is pending and exit.
pub(crate) const STOP: [Signal; 2] = [Signal::SIGINT, Signal::SIGTERM];

/// Holds signals back until [`Signals::next`] reads them, and gives the mask that was in force.
/// Threads inherit the mask, so this must come before the first.
pub(crate) fn block(signals: &[Signal]) -> io::Result<SigSet> {
    Ok(signals.iter().copied().collect::<SigSet>().thread_swap_mask(SigmaskHow::SIG_BLOCK)?)
}

pub(crate) struct Signals(AsyncFd<SignalFd>);

impl Signals {
    pub(crate) fn listen(signals: &[Signal]) -> io::Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let descriptor = SignalFd::with_flags(&signals.iter().copied().collect(), flags)?;
        Ok(Self(crate::host::readiness::when_readable(descriptor)?))
    }

    /// Safe to cancel.
    pub(crate) async fn next(&self) -> io::Result<siginfo> {
        let read = |descriptor: &SignalFd| {
            descriptor.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into())
        };
        self.0.async_io(Interest::READABLE, read).await
    }
}
