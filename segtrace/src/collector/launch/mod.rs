//! `segtrace -- COMMAND`: starts a job and watches it from its first instruction.

mod child;
mod invoker;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use self::child::{CannotRun, Child};
use super::signals::{self, Signals};
use super::{Collector, Settings};
use crate::collector;
use crate::model::BootTime;
use crate::service::{log, say};

const SEGTRACE_FAILED: u8 = 125;
/// With the writing of the reports, segtrace returns at most 5 s after the job.
const FINISH_WITHIN: Duration = Duration::from_millis(4200);
/// Two signals this close together, from one sender, were one to the whole group.
const AT_ONCE: Duration = Duration::from_secs(2);
/// All but the first are passed on to the job.
const TAKEN: [Signal; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub(crate) fn run(command: &[OsString], settings: &Settings) -> ExitCode {
    ExitCode::from(launch(command, settings).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        error.downcast_ref().map_or(SEGTRACE_FAILED, CannotRun::exit_status)
    }))
}

fn launch(command: &[OsString], settings: &Settings) -> Result<u8> {
    let mask = signals::block(&TAKEN)?;
    // Forked before anything is loaded, so that the job inherits nothing of segtrace's.
    let mut child = Child::prepare(command, &mask)?;
    // The job writes to the same stderr, so a margin would keep nothing from it.
    log::start("")?;
    collector::block_on(async {
        let signals = Signals::listen(&TAKEN)?;
        let mut collector = Collector::start(settings)?;
        ensure!(
            collector.watch(&[child.pid()], false).await?.is_empty(),
            "the job ended before it could start"
        );
        say(format_args!(
            "watching pid {}; incidents go to {}",
            child.pid(),
            settings.output.display()
        ));
        log::flush(log::FLUSH_WITHIN);
        child.start()?;
        let status = loop {
            tokio::select! {
                () = collector.wait() => collector.advance(),
                signal = signals.next() => {
                    let signal = signal?;
                    if let Some(status) = child.exit_status()? {
                        break status;
                    }
                    collector.advance();
                    let number = signal.ssi_signo as i32;
                    if number != libc::SIGCHLD && !is_shared(&signal, child.pid(), &collector) {
                        child.signal(number);
                    }
                }
            }
        };
        collector.finish(FINISH_WITHIN).await;
        Ok(status)
    })
}

/// Whether a signal that segtrace got has reached the job too, or comes from it.
fn is_shared(signal: &siginfo, job: u32, collector: &Collector) -> bool {
    let number = signal.ssi_signo as i32;
    if signal.ssi_code == libc::SI_KERNEL {
        // A terminal signals its foreground group, which a job such as `timeout` leaves. A hang-up
        // reaches only the session's leader.
        let is_hang_up = number == libc::SIGHUP && getsid(None) == Ok(getpid());
        return !is_hang_up && getpgid(Some(Pid::from_raw(job as i32))) == Ok(getpgrp());
    }
    let sent_to_both = collector.process(job).is_some_and(|job| {
        job.sender_of(number) == Some(signal.ssi_pid)
            && job
                .signals
                .get(&number)
                .is_some_and(|&(sent, _)| BootTime::now().since(sent) < AT_ONCE)
    });
    sent_to_both || collector.process(signal.ssi_pid).is_some()
}
