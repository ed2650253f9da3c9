//! Child processes that read jobs' files in the collector's stead.
//!
//! A library may be malformed, on a hung mount, or truncated while it is mapped. Then a worker
//! dies or misses its deadline, and the collector goes on.

mod channel;
mod user;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first argument of a worker: this same binary, in a role that the second names.
pub const ARGUMENT: &str = "__worker";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not start a worker process: {0}")]
    Start(io::Error),
    #[error("reading it took more than {0:?}")]
    Deadline(Duration),
    #[error("the process that read it failed ({0})")]
    Failed(String),
}

pub struct Worker {
    child: Option<Child>,
    socket: UnixStream,
}

impl Worker {
    pub fn start(role: &str) -> Result<Self, Error> {
        let (socket, theirs) = UnixStream::pair().map_err(Error::Start)?;
        // This path still leads to the running binary after an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0("segtrace")
            .args([ARGUMENT, role])
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .current_dir("/")
            // Ctrl-C is for the job and the collector, which may still need its workers.
            .process_group(0)
            .spawn()
            .map_err(Error::Start)?;
        Ok(Self { child: Some(child), socket })
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().map_or(0, Child::id)
    }

    /// After an error the worker is of no further use.
    pub fn call<Reply: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        files: &[BorrowedFd<'_>],
        deadline: Duration,
    ) -> Result<Reply, Error> {
        let exchange = || {
            self.socket.set_read_timeout(Some(deadline))?;
            self.socket.set_write_timeout(Some(deadline))?;
            channel::send(
                &self.socket,
                &postcard::to_stdvec(request).map_err(io::Error::other)?,
                files,
            )?;
            // Replies hold the report's types, whose optional keys need a self-describing format.
            Ok::<_, io::Error>(serde_json::from_slice(&channel::receive(&self.socket)?.0)?)
        };
        exchange().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::Deadline(deadline),
            io::ErrorKind::UnexpectedEof => {
                let status = self.child.take().and_then(|mut child| child.wait().ok());
                Error::Failed(status.map_or_else(|| error.to_string(), |status| status.to_string()))
            }
            _ => Error::Failed(error.to_string()),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            // It may have ended already.
            _ = child.kill();
            // One that is stuck in the kernel must not hold up its caller.
            _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

/// Lets go of the collector's stderr.
pub fn silence() -> io::Result<()> {
    Ok(nix::unistd::dup2_stderr(std::fs::File::options().write(true).open("/dev/null")?)?)
}

/// The worker's side: answers requests until the collector closes the socket or ends.
pub fn serve<Request: DeserializeOwned, Reply: Serialize>(
    mut answer: impl FnMut(Request, Vec<OwnedFd>) -> io::Result<Reply>,
) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // A crash here is expected now and then, and its core file would hold a job's memory.
    nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0)?;
    let mut exchange = || {
        let (body, files) = channel::receive(&socket)?;
        let request = postcard::from_bytes(&body).map_err(io::Error::other)?;
        drop(body);
        channel::send(&socket, &serde_json::to_vec(&answer(request, files)?)?, &[])
    };
    loop {
        if let Err(error) = exchange() {
            use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
            let collector_left =
                matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset);
            return if collector_left { Ok(()) } else { Err(error) };
        }
    }
}
