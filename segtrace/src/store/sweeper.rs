//! A process that removes a staging folder if segtrace is killed while the folder exists.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use super::{folder, staging};
use crate::sandbox::{OwnRights, Service, Worker};

/// Has the rights of the thread that started it. Dropping it calls it off.
pub(super) struct Sweeper {
    _worker: Worker<Sweep>,
}

impl Sweeper {
    /// Without one, the folder waits for the next segtrace.
    pub(super) fn start(parent: &File, name: &str) -> Option<Self> {
        let started = Worker::start(&OwnRights).and_then(|mut worker| {
            worker.notify(&name.to_owned(), &[parent.as_fd()])?;
            Ok(Self { _worker: worker })
        });
        started.inspect_err(|error| log::debug!("cannot start a sweeper: {error}")).ok()
    }
}

/// The output folder, and the staging folder's name in it.
#[derive(Default)]
pub(crate) struct Sweep(Option<(File, String)>);

impl Service for Sweep {
    const NAME: &str = "sweep";
    const DEADLINE: Duration = Duration::from_secs(1);
    const LONGEST_ANSWER: u64 = 4096;
    type Rights = OwnRights;
    type Request = String;
    type Answer = ();

    fn answer(&mut self, name: String, mut files: Vec<OwnedFd>) -> io::Result<()> {
        self.0 = files.pop().filter(|_| staging::is_staging(&name)).map(|it| (it.into(), name));
        Ok(())
    }

    fn abandoned(self) {
        if let Some((parent, name)) = self.0
            && let Ok(folder) = folder::open_child(&parent, OsStr::new(&name))
        {
            staging::remove(&parent, &name, &folder);
        }
    }
}
