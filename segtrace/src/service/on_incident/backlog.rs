//! The thread that records the unfinished runs in the output folder, which may be slow or hang.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

use crate::service::say;
use crate::store::PendingRun;

const RETRY_AFTER: Duration = Duration::from_secs(2);

enum Request {
    Add(String),
    NoteStart(String),
    Remove(String),
    List(oneshot::Sender<HashSet<String>>),
}

/// The ids that an earlier segtrace has left, each with how often its command was started.
pub(super) type Inherited = oneshot::Receiver<Vec<(String, usize)>>;

/// No method waits for the folder. Sending fails only if the thread has panicked.
#[derive(Clone)]
pub(super) struct Backlog(Sender<Request>);

impl Backlog {
    pub(super) fn start(output: PathBuf, host: String) -> io::Result<(Self, Inherited)> {
        let ((requests, inbox), (heir, inherited)) = (mpsc::channel(), oneshot::channel());
        let records = Records { output, host, runs: HashMap::new(), heir: Some(heir) };
        thread::Builder::new().name("backlog".into()).spawn(move || records.serve(&inbox))?;
        Ok((Self(requests), inherited))
    }

    /// Adding an id again changes nothing.
    pub(super) fn add(&self, id: &str) {
        _ = self.0.send(Request::Add(id.into()));
    }

    pub(super) fn note_start(&self, id: &str) {
        _ = self.0.send(Request::NoteStart(id.into()));
    }

    pub(super) fn remove(&self, id: &str) {
        _ = self.0.send(Request::Remove(id.into()));
    }

    /// The ids that are on record, once all earlier requests are done.
    pub(super) async fn list(&self) -> HashSet<String> {
        let (reply, ids) = oneshot::channel();
        _ = self.0.send(Request::List(reply));
        ids.await.unwrap_or_default()
    }
}

struct Records {
    output: PathBuf,
    host: String,
    runs: HashMap<String, PendingRun>,
    /// Until the folder could be listed.
    heir: Option<oneshot::Sender<Vec<(String, usize)>>>,
}

impl Records {
    fn serve(mut self, inbox: &Receiver<Request>) {
        loop {
            self.inherit();
            match inbox.recv_timeout(if self.heir.is_some() { RETRY_AFTER } else { Duration::MAX })
            {
                Ok(request) => self.handle(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn inherit(&mut self) {
        if self.heir.is_some()
            && let Ok(mut runs) = PendingRun::take_over(&self.output, &self.host)
            && let Some(heir) = self.heir.take()
        {
            runs.retain(|run| !self.runs.contains_key(&run.id));
            _ = heir.send(runs.iter().map(|run| (run.id.clone(), run.starts)).collect());
            self.runs.extend(runs.into_iter().map(|run| (run.id.clone(), run)));
        }
    }

    fn handle(&mut self, request: Request) {
        let (done, id) = match request {
            Request::Add(id) if self.runs.contains_key(&id) => return,
            Request::Add(id) => {
                let run = PendingRun::create(&self.output, &self.host, &id);
                (run.map(|run| drop(self.runs.insert(id.clone(), run))), id)
            }
            Request::NoteStart(id) => {
                (self.runs.get_mut(&id).map_or(Ok(()), PendingRun::note_start), id)
            }
            Request::Remove(id) => {
                (self.runs.remove(&id).map_or(Ok(()), |run| run.remove(&self.output)), id)
            }
            Request::List(reply) => {
                return drop(reply.send(self.runs.keys().cloned().collect()));
            }
        };
        if let Err(error) = done {
            say(format_args!("warning: cannot keep the record of --on-incident for {id}: {error}"));
        }
    }
}
