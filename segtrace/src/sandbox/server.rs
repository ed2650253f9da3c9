//! The worker's side: this same binary, started as `segtrace __worker NAME [UID GID GROUP...]`.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};

use super::channel::{self, Channel};
use super::{Rights, Service};
use crate::model::User;

const ARGUMENT: &str = "__worker";
const LONGEST_REQUEST: u64 = 1 << 30;

/// What this binary can serve. Another program that links the library has nothing here.
static ENTRIES: OnceLock<&[Entry]> = OnceLock::new();

pub(crate) struct Entry {
    name: &'static str,
    serve: fn(&[u32]) -> io::Result<()>,
}

impl Entry {
    pub(crate) const fn of<S: Service>() -> Self {
        Self { name: S::NAME, serve: serve::<S> }
    }
}

/// `main` calls this first. None if this process is no worker, and then it can start some.
pub(crate) fn serve_if_worker(entries: &'static [Entry]) -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    if words.next().is_none_or(|first| first != ARGUMENT) {
        ENTRIES.get_or_init(|| entries);
        return None;
    }
    let entry = words.next().and_then(|name| entries.iter().find(|entry| name == entry.name));
    let ids: Option<Vec<u32>> = words.map(|id| id.to_str()?.parse().ok()).collect();
    if entry.zip(ids).is_some_and(|(entry, ids)| (entry.serve)(&ids).is_ok()) {
        return Some(ExitCode::SUCCESS);
    }
    // Only somebody who has typed the command sees this.
    eprintln!("segtrace: {ARGUMENT} is for segtrace's own use");
    Some(ExitCode::FAILURE)
}

pub(super) fn arguments(name: &str, user: Option<&User>) -> io::Result<Vec<String>> {
    if !ENTRIES.get().is_some_and(|entries| entries.iter().any(|entry| entry.name == name)) {
        return Err(io::Error::other(format!("this program has no worker named {name}")));
    }
    let ids = user.into_iter().flat_map(|it| [&it.uid, &it.gid].into_iter().chain(&it.groups));
    Ok([ARGUMENT, name].map(String::from).into_iter().chain(ids.map(u32::to_string)).collect())
}

/// Answers requests until the collector ends.
fn serve<S: Service>(ids: &[u32]) -> io::Result<()> {
    let closed = close_inherited_descriptors();
    let mut channel = Channel::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let outcome = closed.and_then(|()| {
        // A crash here is expected now and then, and its core file would hold a job's memory.
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        S::Rights::take_on(ids)?;
        answer_all::<S>(&mut channel)
    });
    outcome.inspect_err(|error| {
        let failure = serde_json::to_vec(&Err::<(), _>(error.to_string())).unwrap_or_default();
        _ = channel.send(&failure, &[]);
    })
}

fn answer_all<S: Service>(channel: &mut Channel) -> io::Result<()> {
    let mut service = S::default();
    let mut exchange = || -> io::Result<()> {
        let (body, files) = channel.receive(LONGEST_REQUEST, u64::MAX)?;
        let request = postcard::from_bytes(&body).map_err(io::Error::other)?;
        drop(body);
        let answer = service.answer(request, files).map_err(io::Error::other)?;
        channel.send(&serde_json::to_vec(&Ok::<_, String>(answer))?, &[])
    };
    loop {
        match exchange() {
            Ok(()) => {}
            Err(error) if channel::is_hang_up(&error) => break,
            Err(error) => return Err(error),
        }
    }
    service.abandoned();
    Ok(())
}

/// What segtrace itself inherited is not closed by an exec.
fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: this process has opened nothing yet, so no object owns one of them.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
    Ok(())
}
