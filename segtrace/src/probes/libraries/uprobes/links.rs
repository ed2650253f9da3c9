//! Closes the links of probes without anyone having to wait for the kernel.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use crate::sandbox::{self, Worker};

pub const ROLE: &str = "close";
const DEADLINE: Duration = Duration::from_secs(1);

/// Dropping it detaches the probes, soon after.
pub struct Links {
    pub open: Vec<OwnedFd>,
    /// The kernel closes these one at a time, which for all of PyTorch's takes seconds.
    one_at_a_time: bool,
}

impl Links {
    pub fn new(one_at_a_time: bool) -> Self {
        Self { open: Vec::new(), one_at_a_time }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let open = std::mem::take(&mut self.open);
        // Only the last copy of a descriptor is slow to close. A worker that has a copy of each
        // pays for that as it dies, where even segtrace's exit does not wait for it.
        if self.one_at_a_time
            && !open.is_empty()
            && let Ok(mut heir) = Worker::start(ROLE)
            && heir
                .call::<bool>(&(), &Vec::from_iter(open.iter().map(AsFd::as_fd)), DEADLINE)
                .is_ok()
        {
            return drop(open);
        }
        for link in open {
            // Side by side, they share the kernel's wait.
            _ = std::thread::Builder::new().spawn(move || drop(link));
        }
    }
}

/// The worker's side.
pub fn serve() -> io::Result<()> {
    // Whoever reads segtrace's stderr to its end would wait for this process too.
    sandbox::silence()?;
    let mut inherited = Vec::new();
    sandbox::serve(|(), links| {
        inherited.extend(links);
        Ok(true)
    })
}
