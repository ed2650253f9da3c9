//! The job's first process, held back between its fork and its exec until it is watched.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::wait::waitpid;
use nix::unistd::{self, AccessFlags, ForkResult, Pid};

use super::invoker::{self, Invoker};

/// What the child answers in place of an errno when it could not become the invoking user.
const WRONG_USER: i32 = -1;

#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {}", .program.display(), self.reason())]
pub(crate) struct CannotRun {
    program: OsString,
    errno: Errno,
}

impl CannotRun {
    pub(crate) fn exit_status(&self) -> u8 {
        if self.errno == Errno::ENOENT { 127 } else { 126 }
    }

    fn reason(&self) -> String {
        let remedy = match self.errno {
            Errno::ENOENT
                if std::path::Path::new(&self.program).is_file() && has_folder(&self.program) =>
            {
                "check the interpreter that its first line names"
            }
            Errno::ENOENT if has_folder(&self.program) => "check the path",
            Errno::ENOENT => {
                return "command not found: give its full path (sudo resets PATH)".into();
            }
            Errno::EACCES => "name a file that the job's user may execute",
            _ => "check that it is a program for this machine",
        };
        format!("{}: {remedy}", self.errno.desc())
    }
}

pub(crate) struct Child {
    pid: Pid,
    program: OsString,
    /// Until the job is started. The child leaves if it closes before that.
    line: Option<UnixStream>,
}

impl Child {
    /// Must be called while this process has one thread. The job gets `mask` as its signal mask.
    pub(crate) fn prepare(command: &[OsString], mask: &SigSet) -> Result<Self> {
        let (program, arguments) = command.split_first().context("no command was given")?;
        let invoker = invoker::find()?;
        let (line, theirs) = UnixStream::pair()?;
        // If it were ignored, the kernel would throw the job's status away.
        // SAFETY: the default action is no handler.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: with one thread, the child may do whatever the parent could.
        match unsafe { unistd::fork() }.context("cannot fork the job")? {
            ForkResult::Parent { child } => {
                drop(theirs);
                let mut child = Self { pid: child, program: program.clone(), line: Some(line) };
                child.hear().map(|()| child)
            }
            ForkResult::Child => {
                drop(line);
                let errno =
                    become_job(&theirs, program, arguments, invoker.as_ref(), (*mask, on_child));
                // The parent may be gone.
                _ = (&theirs).write_all(&errno.to_ne_bytes());
                // SAFETY: it skips the parent's exit handlers, as a forked child should.
                unsafe { libc::_exit(125) }
            }
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        self.line.as_ref().context("the job has started already")?.write_all(&[1])?;
        self.hear()?;
        self.line = None;
        Ok(())
    }

    /// The child answers with an errno; a successful exec closes the line instead.
    fn hear(&mut self) -> Result<()> {
        let mut answer = [0; 4];
        match self.line.as_mut().map(|line| line.read_exact(&mut answer)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(error.into());
            }
            _ => {}
        }
        match i32::from_ne_bytes(answer) {
            0 => Ok(()),
            WRONG_USER => Err(anyhow!(
                "cannot switch to the user that SUDO_UID names: unset it to run the job as root"
            )),
            errno => {
                Err(CannotRun { program: self.program.clone(), errno: Errno::from_raw(errno) }
                    .into())
            }
        }
    }

    /// As a shell gives it; none while the job runs.
    pub(crate) fn exit_status(&self) -> io::Result<Option<u8>> {
        // nix cannot express a death by a real-time signal.
        let mut status = 0;
        // SAFETY: `status` is valid to write.
        Ok(
            match Errno::result(unsafe {
                libc::waitpid(self.pid.as_raw(), &raw mut status, libc::WNOHANG)
            })? {
                0 => None,
                _ if libc::WIFSIGNALED(status) => Some(128 + libc::WTERMSIG(status) as u8),
                _ => Some(libc::WEXITSTATUS(status) as u8),
            },
        )
    }

    pub(crate) fn signal(&self, number: i32) {
        // It may have just ended.
        if signal::kill(self.pid, Signal::try_from(number).ok()) == Err(nix::Error::EPERM) {
            crate::service::say("warning: cannot pass a signal on to the job without CAP_KILL");
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.line.take().is_some() {
            _ = waitpid(self.pid, None);
        }
    }
}

/// Returns only if it fails, with the answer for the parent.
fn become_job(
    mut line: &UnixStream,
    program: &OsStr,
    arguments: &[OsString],
    invoker: Option<&Invoker>,
    (mask, on_child): (SigSet, SigHandler),
) -> i32 {
    if invoker.is_some_and(|invoker| invoker.user.become_for_good().is_err()) {
        return WRONG_USER;
    }
    if let Err(errno) = find_program(program) {
        return errno as i32;
    }
    if line.write_all(&0_i32.to_ne_bytes()).and_then(|()| line.read_exact(&mut [0])).is_err() {
        return libc::ECANCELED;
    }
    let mut command = Command::new(program);
    command.args(arguments).envs(invoker.iter().flat_map(|invoker| invoker.variables.clone()));
    let restore = move || {
        // SAFETY: it is the action that this process inherited, which is no handler.
        unsafe { signal::signal(Signal::SIGCHLD, on_child) }?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: `exec` does not fork, so the closure runs in an ordinary process.
    unsafe { command.pre_exec(restore) }.exec().raw_os_error().unwrap_or(libc::EINVAL)
}

/// Searches as `execvp` will, so that a wrong command is refused before anything is loaded.
fn find_program(program: &OsStr) -> Result<(), Errno> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let candidates: Vec<PathBuf> = if has_folder(program) || program.is_empty() {
        vec![program.into()]
    } else {
        std::env::split_paths(&path)
            .map(|folder| folder.join(program))
            .filter(|file| file.is_file())
            .collect()
    };
    let mut outcome = Err(Errno::ENOENT);
    for candidate in candidates {
        outcome = if candidate.is_dir() {
            Err(Errno::EACCES)
        } else {
            unistd::access(&candidate, AccessFlags::X_OK)
        };
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn has_folder(program: &OsStr) -> bool {
    program.as_encoded_bytes().contains(&b'/')
}
