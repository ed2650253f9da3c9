//! The worker that names the native frames of a profile, and the way to it.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use segtrace_common::FileKey;

use crate::job_files::HeldFiles;
use crate::model::User;
use crate::model::capture::RegionFile;
use crate::report::Frame;
use crate::sandbox::{self, Service, Worker};
use crate::stacks::Depth;
use crate::stacks::samples::{self, Code};

/// Names one user's places in a fresh worker, so that the symbol tables' memory is given back.
pub(super) struct Naming(Result<Worker<Name>, sandbox::Error>);

impl Naming {
    pub(super) fn start(user: &User) -> Self {
        Self(Worker::start(user))
    }

    /// After a failure, places get its reason in place of names.
    pub(super) fn name(
        &mut self,
        places: &[Code],
        depth: Depth,
        mapped: &[RegionFile],
        held: &HeldFiles,
    ) -> Vec<Vec<Frame>> {
        let request = (places.to_vec(), depth, mapped.to_vec(), held.keys());
        let why = match self.0.as_mut().map(|worker| worker.call(&request, &held.descriptors())) {
            Ok(Ok(named)) => return named,
            Err(error) => error.to_string(),
            Ok(Err(error)) => {
                let why = error.to_string();
                self.0 = Err(error);
                why
            }
        };
        samples::name_code(places, depth, mapped, Err(&why))
    }
}

#[derive(Default)]
pub(crate) struct Name;

impl Service for Name {
    const NAME: &str = "name";
    const DEADLINE: Duration = Duration::from_secs(20);
    const LONGEST_ANSWER: u64 = 64 << 20;
    type Rights = User;
    type Request = (Vec<Code>, Depth, Vec<RegionFile>, Vec<FileKey>);
    type Answer = Vec<Vec<Frame>>;

    fn answer(&mut self, request: Self::Request, files: Vec<OwnedFd>) -> io::Result<Self::Answer> {
        let (places, depth, mapped, keys) = request;
        let mut files = HeldFiles::received(keys, files);
        files.find_hung_devices();
        Ok(samples::name_code(&places, depth, &mapped, Ok(&files)))
    }
}
