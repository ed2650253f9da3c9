//! Runs a parser on what a job supplied, without staking the whole report on it.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Instant;

/// Parsers recurse as deeply as templates and inlined calls nest.
const STACK_BYTES: usize = 64 << 20;

pub(crate) fn thread_with_deep_stack() -> thread::Builder {
    thread::Builder::new().stack_size(STACK_BYTES)
}

/// Work in a thread of its own. If it is given up, it runs on until it is done or the process ends.
pub(crate) struct Aside<T>(Receiver<T>);

impl<T: Send + 'static> Aside<T> {
    pub(crate) fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = channel();
        if let Err(error) = thread_with_deep_stack().spawn(move || sender.send(work()).is_ok()) {
            log::debug!("cannot start a thread: {error}");
        }
        Self(receiver)
    }

    pub(crate) fn result(self, deadline: Instant) -> Result<T, &'static str> {
        let patience = deadline.saturating_duration_since(Instant::now());
        self.0.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => "reading it took too long",
            RecvTimeoutError::Disconnected => "reading it failed",
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Work that hangs or panics gives a reason instead.
    #[test]
    fn gives_up_on_work() {
        let (_held, never) = channel::<()>();
        let hangs = Aside::start(move || never.recv());
        assert_eq!(hangs.result(Instant::now()), Err("reading it took too long"));
        let panics = Aside::<()>::start(|| panic!("malformed"));
        assert_eq!(
            panics.result(Instant::now() + Duration::from_secs(600)),
            Err("reading it failed")
        );
    }
}
