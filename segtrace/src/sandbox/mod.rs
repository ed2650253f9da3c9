//! Child processes that do in the collector's stead what may hang, crash or be subverted.
//!
//! A library may be malformed, on a hung mount, or truncated while it is mapped. Then a worker
//! dies or misses its deadline, and the collector goes on.
//!
//! A kind of worker is a [`Service`], listed in `collector::WORKERS`. [`Worker`] is the
//! collector's end of one.

mod channel;
mod filter;
mod idle;
mod process;
mod rights;
mod server;
mod user;

use std::io;
use std::marker::PhantomData;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::channel::Channel;
pub(crate) use self::idle::Idle;
use self::process::Process;
pub(crate) use self::rights::{OwnRights, Rights};
pub(crate) use self::server::{Entry, serve_if_worker};

/// Of a worker's own account of its failure.
const LONGEST_REASON: usize = 300;

/// What a kind of worker does. The value lives in the worker, from one request to the next.
pub(crate) trait Service: Default {
    /// As `ps` shows it.
    const NAME: &str;
    /// For one whole exchange.
    const DEADLINE: Duration;
    /// In bytes of JSON. A job may have subverted the worker.
    const LONGEST_ANSWER: u64;
    /// [`crate::model::User`] for whatever reads a job's bytes, else [`OwnRights`].
    type Rights: Rights;
    type Request: Serialize + DeserializeOwned;
    type Answer: Serialize + DeserializeOwned;

    /// An error ends the worker.
    fn answer(&mut self, request: Self::Request, files: Vec<OwnedFd>) -> io::Result<Self::Answer>;

    /// Runs if the collector ends without having dropped the [`Worker`].
    fn abandoned(self) {}
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("could not start a worker process: {0}")]
    Start(io::Error),
    #[error("reading it took more than {0:?}")]
    Deadline(Duration),
    #[error("the process that read it failed ({0})")]
    Failed(String),
}

/// Answers any number of requests, one at a time. Its calls block. Dropping it kills the process.
pub(crate) struct Worker<S> {
    /// Dropped first, so that the worker never takes the channel's end for the collector's.
    process: Process,
    channel: Channel,
    service: PhantomData<fn() -> S>,
}

impl<S: Service> Worker<S> {
    pub(crate) fn start(rights: &S::Rights) -> Result<Self, Error> {
        let (process, socket) = Process::start(S::NAME, rights.user()).map_err(Error::Start)?;
        Ok(Self { process, channel: Channel::new(socket), service: PhantomData })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// After an error the worker has been killed, and further calls fail.
    pub(crate) fn call(
        &mut self,
        request: &S::Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<S::Answer, Error> {
        self.call_within(S::DEADLINE, request, files)
    }

    pub(crate) fn call_within(
        &mut self,
        deadline: Duration,
        request: &S::Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<S::Answer, Error> {
        let answer = match self.send(deadline, request, files) {
            // A worker that could not take on its rights has said why, and left.
            Err(error) if !channel::is_hang_up(&error) => Err(error),
            _ => self.receive(),
        };
        answer.map_err(|error| self.fail(&error, deadline))
    }

    /// Makes a last request, and does not wait for its answer.
    pub(crate) fn notify(
        &mut self,
        request: &S::Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<(), Error> {
        self.send(S::DEADLINE, request, files).map_err(|error| self.fail(&error, S::DEADLINE))
    }

    fn send(
        &mut self,
        deadline: Duration,
        request: &S::Request,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.channel.deadline = Some(Instant::now() + deadline);
        self.channel.send(&postcard::to_stdvec(request).map_err(io::Error::other)?, files)
    }

    fn receive(&mut self) -> io::Result<S::Answer> {
        let (body, _) = self.channel.receive(S::LONGEST_ANSWER, 0)?;
        // Answers hold the report's types, whose optional keys need a self-describing format.
        let answer: Result<S::Answer, String> =
            serde_json::from_slice(&body).map_err(io::Error::other)?;
        answer.map_err(io::Error::other)
    }

    fn fail(&mut self, error: &io::Error, deadline: Duration) -> Error {
        let status = channel::is_hang_up(error).then(|| self.process.status()).flatten();
        self.process.kill();
        self.channel.close();
        match (error.kind(), status) {
            (io::ErrorKind::TimedOut, _) => Error::Deadline(deadline),
            (_, Some(status)) => Error::Failed(status.to_string()),
            _ => Error::Failed(error.to_string().chars().take(LONGEST_REASON).collect()),
        }
    }
}
