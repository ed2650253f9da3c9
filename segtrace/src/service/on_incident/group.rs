//! A command in a process group of its own, which does not outlive it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::{io, thread};

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, setsid};
use tokio::task::spawn_blocking;

/// Dropping it kills the group.
pub(crate) struct Group {
    /// Not reaped before the group is killed, so that its id cannot pass to a stranger.
    leader: Option<(Child, Box<dyn Send>)>,
    id: Pid,
}

impl Group {
    /// Cancelling it kills the group. `permit` is held until the command's process is really gone.
    pub(crate) async fn run(
        prepare: impl FnOnce() -> io::Result<Command> + Send + 'static,
        permit: impl Send + 'static,
        on_start: impl FnOnce(u32),
    ) -> io::Result<ExitStatus> {
        // An open or an exec can hang on a network file system.
        let mut group = spawn_blocking(|| Self::start(prepare()?, Box::new(permit))).await??;
        on_start(group.id.as_raw().cast_unsigned());
        let (leader, flags) = (group.id, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        // nix gives an error for a death by a real-time signal, which is an end all the same.
        _ = spawn_blocking(move || waitid(Id::Pid(leader), flags)).await?;
        let (mut leader, _permit) = group.kill().ok_or(io::ErrorKind::NotFound)?;
        leader.wait()
    }

    fn start(mut command: Command, permit: Box<dyn Send>) -> io::Result<Self> {
        // It must not inherit the signals that segtrace blocks, nor take part in its terminal.
        let detach = || Ok(setsid().and_then(|_| SigSet::empty().thread_set_mask())?);
        // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
        let child = unsafe { command.pre_exec(detach) }.spawn()?;
        Ok(Self { id: Pid::from_raw(child.id().cast_signed()), leader: Some((child, permit)) })
    }

    fn kill(&mut self) -> Option<(Child, Box<dyn Send>)> {
        self.leader.take().inspect(|_| _ = killpg(self.id, Signal::SIGKILL))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some((mut leader, permit)) = self.kill() {
            // One that is stuck in the kernel must not hold up the watching loop.
            _ = thread::Builder::new().spawn(move || drop((leader.wait(), permit)));
        }
    }
}
