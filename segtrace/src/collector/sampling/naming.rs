//! The worker that names the native frames of a profile, and the way to it.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use segtrace_common::FileKey;

use crate::job_files::HeldFiles;
use crate::model::User;
use crate::model::capture::RegionFile;
use crate::report::Frame;
use crate::sandbox::{Service, Worker};
use crate::stacks::Depth;
use crate::stacks::samples::{self, Code};

/// In a fresh worker, so that the symbol tables' memory is given back.
pub fn name(
    places: &[Code],
    depth: Depth,
    mapped: &[RegionFile],
    user: &User,
    held: &HeldFiles,
) -> Vec<Vec<Frame>> {
    if places.is_empty() {
        return Vec::new();
    }
    let request = (places.to_vec(), depth, mapped.to_vec(), held.keys());
    Worker::<Name>::start(user)
        .and_then(|mut worker| worker.call(&request, &held.descriptors()))
        .unwrap_or_else(|error| samples::name_code(places, depth, mapped, Err(&error.to_string())))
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
