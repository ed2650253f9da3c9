//! The evidence that rules read.

use super::space::Space;
use super::{frames, generated};
use crate::arch::instructions::{Access, Instruction};
use crate::report::{Fault, FoundBy, Frame, Module, Package, Process, Report, Sender, Thread};

const MOST_ANCESTORS: usize = 64;

pub(crate) struct Case<'a> {
    pub report: &'a Report,
    pub origin: &'a Process,
    /// The origin's; empty if it got none.
    pub signal: &'a str,
    pub fault: Option<&'a Fault>,
    /// The failing thread.
    pub thread: Option<&'a Thread>,
    /// The failing thread's, innermost first.
    pub frames: &'a [Frame],
    /// The one that the processor refused.
    pub instruction: Option<Instruction>,
    /// The read, write or jump that the processor refused.
    pub access: Option<Access>,
    pub space: &'a Space,
    pub cpu_flags: &'a str,
}

impl<'a> Case<'a> {
    pub(crate) fn new(report: &'a Report, space: &'a Space, cpu_flags: &'a str) -> Self {
        let origin = &report.origin;
        let (thread, fault) = (origin.threads.first(), origin.fault.as_ref());
        let signal = origin.signal.as_deref().unwrap_or_default();
        let trapped = fault.filter(|fault| fault.trap.is_some()).zip(thread);
        let instruction = trapped.and_then(|(fault, thread)| Instruction::decode(fault, thread));
        let access = trapped
            .filter(|_| matches!(signal, "SIGSEGV" | "SIGBUS"))
            .and_then(|(fault, thread)| Access::of(fault, thread, instruction.as_ref()));
        let frames = thread.map_or(&[][..], |thread| &thread.frames);
        // A handler only passes on the signal that the code beneath it raised.
        let handler = frames.iter().rposition(|frame| frame.found_by == Some(FoundBy::SignalFrame));
        let frames =
            &frames[handler.filter(|_| origin.ended_itself && !signal.is_empty()).unwrap_or(0)..];
        Self {
            report,
            origin,
            signal,
            fault,
            thread,
            frames,
            instruction,
            access,
            space,
            cpu_flags,
        }
    }

    pub(crate) fn code(&self) -> &str {
        self.fault.map_or("", |fault| &fault.code)
    }

    /// Whether the processor raised the signal for an instruction, as opposed to someone sending it.
    pub(crate) fn is_trap(&self) -> bool {
        self.fault.is_some_and(|fault| fault.trap.is_some()) && !self.is_abort()
    }

    /// SIGABRT cannot end the first process of a PID namespace, so there `abort` goes on to `hlt`.
    pub(crate) fn is_abort(&self) -> bool {
        let halted = self.instruction.as_ref().is_some_and(Instruction::is_halt);
        self.signal == "SIGABRT" || halted && self.frames.first().is_some_and(frames::is_runtime)
    }

    /// Whether the process chose to end, as opposed to being stopped.
    pub(crate) fn has_given_up(&self) -> bool {
        (self.is_abort() || self.origin.ended_itself) && self.outside_sender().is_none()
    }

    /// Whether the stack shows what failed, and not only where the process happened to be.
    pub(crate) fn has_failed_in_place(&self) -> bool {
        (self.fault.is_some() || self.origin.ended_itself) && self.outside_sender().is_none()
    }

    pub(crate) fn culprits_package(&self) -> Option<&Package> {
        self.module_of(frames::culprit(self.frames)?)?.package.as_ref()
    }

    /// Advice on Python is only for a process that has it.
    pub(crate) fn if_python<T>(&self, with: T, without: T) -> T {
        if self.origin.python.is_some() { with } else { without }
    }

    /// The origin's, nearest first.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        let report = self.report;
        let parent = move |process: &&Process| report.process(process.parent_pid);
        std::iter::successors(Some(self.origin), parent).skip(1).take(MOST_ANCESTORS)
    }

    /// The other process that sent the signal, if one did.
    pub(crate) fn outside_sender(&self) -> Option<&'a Sender> {
        let sender = self.origin.sender.as_ref().filter(|sender| sender.signal == self.signal)?;
        (sender.pid != Some(self.origin.pid) && sender.name != "kernel" && !self.is_trap())
            .then_some(sender)
    }

    pub(crate) fn register(&self, name: &str) -> Option<u64> {
        Some(self.thread?.registers.get(name)?.0)
    }

    pub(crate) fn module_of(&self, frame: &Frame) -> Option<&'a Module> {
        self.origin.modules.iter().find(|module| Some(&module.path) == frame.module.as_ref())
    }

    /// `decode (decoder.so)`: the code that is to be looked at first.
    pub(crate) fn culprit(&self) -> String {
        match frames::culprit(self.frames) {
            Some(frame) if generated::is_generated(frame) => generated::describe(self),
            Some(frame) => frames::describe(frame),
            None => "native code".into(),
        }
    }

    /// `rank 1 (pid 4243)` or `python (pid 4243)`
    pub(crate) fn who(&self, pid: u32) -> String {
        match self.report.process(pid) {
            Some(process) => {
                format!("{} (pid {pid})", process.title().unwrap_or_else(|| process.name.clone()))
            }
            None => format!("pid {pid}"),
        }
    }

    /// `thread 4250 (decoder)` or `the main thread`
    pub(crate) fn thread_name(&self, tid: u32) -> String {
        let thread = self.origin.threads.iter().find(|thread| thread.tid == tid);
        match thread.map(|thread| thread.name.as_str()) {
            _ if tid == self.origin.pid => "the main thread".into(),
            Some(name) if !name.is_empty() && name != self.origin.name => {
                format!("thread {tid} ({name})")
            }
            _ => format!("thread {tid}"),
        }
    }

    pub(crate) fn failing_thread_name(&self) -> String {
        self.thread.map_or_else(|| "a thread".into(), |thread| self.thread_name(thread.tid))
    }
}
