//! A process that removes a staging folder if segtrace is killed while the folder exists.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::{folder, staging};
use crate::sandbox;

pub const ROLE: &str = "sweep";

/// Has the rights of the thread that started it. Dropping it calls it off.
pub struct Sweeper(Child);

impl Sweeper {
    /// Without one, the folder waits for the next segtrace.
    pub fn start(parent: &File, name: &str) -> Option<Self> {
        // The binary of the unit tests has no workers.
        if cfg!(test) {
            return None;
        }
        let child = Command::new("/proc/self/exe")
            .arg0("segtrace")
            .args([sandbox::ARGUMENT, ROLE, name])
            .stdin(Stdio::piped())
            .stdout(parent.try_clone().ok()?)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        child.inspect_err(|error| log::debug!("cannot start a sweeper: {error}")).ok().map(Self)
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The sweeper's side. Its input ends when segtrace does, and its output is the output folder.
pub fn serve() -> io::Result<()> {
    let parent = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let name = std::env::args().next_back().filter(|name| staging::is_staging(name));
    let name = name.ok_or(io::ErrorKind::InvalidInput)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    staging::remove(&parent, &name, &folder::open_child(&parent, OsStr::new(&name))?);
    Ok(())
}
