//! The worker that names the native frames of a profile, and the way to it.

use std::io;
use std::time::Duration;

use segtrace_common::FileKey;

use crate::job_files::HeldFiles;
use crate::model::User;
use crate::model::capture::RegionFile;
use crate::report::Frame;
use crate::sandbox::{self, Worker};
use crate::stacks::Depth;
use crate::stacks::samples::{self, Code};

pub const ROLE: &str = "name";
const DEADLINE: Duration = Duration::from_secs(20);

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
    let request = (places, depth, mapped, user, held.keys());
    Worker::start(ROLE)
        .and_then(|mut worker| worker.call(&request, &held.descriptors(), DEADLINE))
        .unwrap_or_else(|error| samples::name_code(places, depth, mapped, Err(&error.to_string())))
}

pub fn serve() -> io::Result<()> {
    type Request = (Vec<Code>, Depth, Vec<RegionFile>, User, Vec<FileKey>);
    sandbox::serve(|(places, depth, mapped, user, keys): Request, descriptors| {
        user.become_for_good()?;
        Ok(samples::name_code(&places, depth, &mapped, Ok(&HeldFiles::received(keys, descriptors))))
    })
}
