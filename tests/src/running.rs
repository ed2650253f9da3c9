//! Processes that a test has started.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpid, getsid, setsid};

use crate::MIB;

pub const READY_LINE: &str = "segtrace: watching";

/// Only ends a test that hangs. No test asserts on speed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, look)
}

#[track_caller]
fn wait_within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {patience:?} in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Signals a process that the test has started, itself or through its job.
#[track_caller]
pub fn send(signal: Signal, pid: u32) {
    let pid = Pid::from_raw(pid.cast_signed());
    // A job may have reaped its child, whose pid then goes to a stranger.
    assert!(is_started_here(pid), "{pid} is no process of the tests");
    kill(pid, signal).expect("cannot signal the process");
}

/// Whether it descends from a [`Running`], or from an orphan in the session of one.
fn is_started_here(pid: Pid) -> bool {
    let parent = |pid: &Pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let number = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        number.trim().parse().ok().filter(|&number| number != 0).map(Pid::from_raw)
    };
    let sessions = std::iter::successors(Some(pid), parent).flat_map(|pid| getsid(Some(pid)));
    sessions.filter_map(|leader| parent(&leader)).any(|starter| starter == getpid())
}

/// The leader of a new session. Dropping it kills its process group and prints what it wrote,
/// which cargo shows for a test that fails. It is reaped only then, so that its pid stays its own.
pub struct Running {
    child: Child,
    description: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Finished {
    pub pid: u32,
    /// The exit status, or minus the signal that ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    /// `adjust` has the last word on the command, and so may redirect it.
    pub(crate) fn start(
        mut command: Command,
        log: &Path,
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let (stdout, stderr) = (log.with_extension("out"), log.with_extension("err"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        // SAFETY: the closure makes only system calls, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                setsid()?;
                // These are inherited: `nohup` ignores SIGHUP, and a script's `&` SIGINT and SIGQUIT.
                SigSet::empty().thread_set_mask()?;
                for each in Signal::iterator() {
                    if ![Signal::SIGKILL, Signal::SIGSTOP].contains(&each) {
                        signal::signal(each, SigHandler::SigDfl)?;
                    }
                }
                for (resource, soft) in
                    [(Resource::RLIMIT_CORE, 0), (Resource::RLIMIT_STACK, 8 * MIB)]
                {
                    setrlimit(resource, soft, getrlimit(resource)?.1)?;
                }
                Ok(())
            });
        }
        adjust(&mut command);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let description = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let child = command.spawn().unwrap_or_else(|error| panic!("{description}: {error}"));
        Self { child, description, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        send(signal, self.pid());
    }

    pub fn is_alive(&mut self) -> bool {
        self.status().is_none()
    }

    /// As [`Finished::status`], once it has ended.
    fn status(&self) -> Option<i32> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(Pid::from_raw(self.pid().cast_signed())), flags).unwrap() {
            WaitStatus::Exited(_, status) => Some(status),
            WaitStatus::Signaled(_, signal, _) => Some(-(signal as i32)),
            _ => None,
        }
    }

    /// What it has written so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        wait_until(text, || !self.is_alive() || self.stderr().contains(text));
        assert!(self.stderr().contains(text), "it ended without printing {text:?}");
    }

    /// Like [`Self::wait`], for what takes minutes on a busy host.
    #[track_caller]
    pub fn wait_long(&mut self) -> Finished {
        wait_within(15 * PATIENCE, "a long run to end", || (!self.is_alive()).then_some(()));
        self.wait()
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let what = format!("the end of {}", self.description);
        let status = wait_for(&what, || self.status());
        Finished { pid: self.pid(), status, stdout: read(&self.stdout), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid().cast_signed()), Signal::SIGKILL);
        let _ = self.child.wait();
        let stdout: String = read(&self.stdout).chars().take(4000).collect();
        eprintln!("$ {}\n{stdout}{}", self.description, self.stderr());
    }
}

impl Finished {
    /// Its stdout, if it exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, 0, "it failed: {}", self.stderr);
        self.stdout
    }

    /// Its stdout as JSON, if it exited with 0.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).expect("stdout is not JSON")
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
