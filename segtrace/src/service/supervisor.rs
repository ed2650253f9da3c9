//! Tells a service manager how far `watch` is, by the protocol of `sd_notify(3)`.

use std::ffi::{OsStr, OsString};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use super::say;

pub(crate) const VARIABLE: &str = "NOTIFY_SOCKET";
const SEND_WITHIN: Duration = Duration::from_secs(5);

pub struct Supervisor(Option<OsString>);

impl Supervisor {
    /// Takes its address out of the environment, so that no child speaks in segtrace's name.
    ///
    /// # Safety
    ///
    /// The process must have only one thread.
    pub unsafe fn take_from_environment() -> Self {
        let address = env::var_os(VARIABLE).filter(|address| !address.is_empty());
        // SAFETY: no other thread can be reading the environment.
        unsafe { env::remove_var(VARIABLE) };
        Self(address)
    }

    pub fn tell_ready(&self) {
        self.tell("READY=1");
    }

    pub fn tell_stopping(&self) {
        self.tell("STOPPING=1");
    }

    fn tell(&self, state: &str) {
        let Some(address) = &self.0 else { return };
        if let Err(error) = send(address, state) {
            say(format_args!(
                "warning: cannot send {state} to {VARIABLE}={}: {error}",
                address.display()
            ));
        }
    }
}

fn send(address: &OsStr, state: &str) -> io::Result<usize> {
    let address = match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(address)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_WITHIN))?;
    socket.send_to_addr(state.as_bytes(), &address)
}
