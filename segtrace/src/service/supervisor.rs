//! Tells a service manager how far `watch` is, by the protocol of `sd_notify(3)`.

use libsystemd::daemon::{self, NotifyState};

use super::say;

/// No child may have it, or it could speak in segtrace's name.
pub(crate) const VARIABLE: &str = "NOTIFY_SOCKET";

pub(crate) fn tell_ready() {
    tell(NotifyState::Ready);
}

pub(crate) fn tell_stopping() {
    tell(NotifyState::Stopping);
}

fn tell(state: NotifyState) {
    let address = std::env::var(VARIABLE).unwrap_or_default();
    if !address.is_empty()
        && let Err(error) = daemon::notify(false, std::slice::from_ref(&state))
    {
        say(format_args!("warning: cannot send {state} to {VARIABLE}={address}: {error}"));
    }
}
