//! The stacks of calls that failed or asked for much. They are kept as bytes, and only those that
//! a report will show are ever unwound.

use std::cmp::Reverse;
use std::sync::Arc;

use segtrace_common::CallCookie;

use super::calls::Begun;
use super::trouble::Trouble;
use crate::model::BootTime;
use crate::model::capture::Capture;
use crate::recorder::failure::{Failure, FailureId, ResolvedStacks};
use crate::recorder::process::{Process, ProcessId};
use crate::recorder::{Recorder, StackRequest};
use crate::report::{Detail, Event, Thread};

/// For each process, of the failed calls and of the large ones.
const MOST_KEPT: usize = 4;
/// Each takes a worker that reads the job's symbols anew.
const MOST_SHOWN: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct CallStack {
    /// Of the same series as failures' numbers.
    number: u64,
    tid: u32,
    pub began: BootTime,
    failed: bool,
    bytes: u64,
    capture: Arc<Capture>,
}

impl CallStack {
    /// Every call fails after a fatal status, and their stacks must not crowd out the first.
    fn is_of(&self, trouble: &Trouble) -> bool {
        trouble.failed.as_ref().is_some_and(|it| (it.tid, it.time) == (self.tid, self.began))
    }
}

impl Recorder {
    pub(in crate::recorder) fn on_call_stack(&mut self, mut capture: Capture) -> Option<()> {
        let tid = capture.threads.first()?.tid;
        let gpu = &mut self.tracker.processes.live_with_pid_mut(capture.pid)?.gpu;
        let (begun, status) = gpu.calls.take_latest(tid)?;
        if begun.call.cookie.has(CallCookie::RETURN_PROBED) {
            rewind_to_entry(&mut capture, &begun);
        }
        let (capture, failed) = (Arc::new(capture), status != 0);
        gpu.calls.trouble.on_stack(tid, begun.time, &capture);
        if gpu.stacks.iter().filter(|kept| kept.failed == failed).count() >= MOST_KEPT {
            let can_go =
                |kept: &CallStack| kept.failed == failed && !kept.is_of(&gpu.calls.trouble);
            gpu.stacks.remove(gpu.stacks.iter().position(can_go)?);
        }
        self.failure_count += 1;
        let (number, began, bytes) = (self.failure_count, begun.time, begun.call.argument);
        gpu.stacks.push(CallStack { number, tid, began, failed, bytes, capture });
        Some(())
    }
}

/// A stack that is taken at a return starts in the caller. The registers that unwinding needs are
/// the same as at the entry, so this makes it start in the function.
fn rewind_to_entry(capture: &mut Capture, Begun { call, .. }: &Begun) {
    if let Some(thread) = capture.threads.first_mut() {
        let return_address = thread.stop.registers.undo_return(call.address, call.stack_pointer);
        capture.memory.write(call.stack_pointer, &return_address.to_le_bytes());
    }
}

/// The call stacks of one incident.
#[derive(Default)]
pub(crate) struct ShownStacks {
    pub unasked: Vec<StackRequest>,
    shown: Vec<Shown>,
}

struct Shown {
    id: FailureId,
    /// Pid, tid and time.
    call: (u32, u32, BootTime),
    awaited: bool,
    thread: Option<Thread>,
}

impl ShownStacks {
    /// The origin's before others', failed calls before large ones, then the latest or largest.
    pub(crate) fn choose<'a>(
        job: ProcessId,
        origin: &Failure,
        processes: impl Iterator<Item = &'a Process>,
        since: BootTime,
    ) -> Self {
        let mut stacks: Vec<(&Process, &CallStack)> = processes
            .flat_map(|process| process.gpu.stacks.iter().map(move |stack| (process, stack)))
            .filter(|(_, stack)| stack.began >= since)
            .collect();
        stacks.sort_by_key(|(process, stack)| {
            let size = if stack.failed { 0 } else { stack.bytes };
            let is_the_trouble = stack.is_of(&process.gpu.calls.trouble);
            Reverse((process.id == origin.process, is_the_trouble, stack.failed, size, stack.began))
        });
        let mut chosen = Self::default();
        for (process, stack) in stacks.into_iter().take(MOST_SHOWN) {
            let id = FailureId { job, number: stack.number };
            let is_origins = origin
                .capture
                .as_ref()
                .is_some_and(|it| it.as_ptr() == Arc::as_ptr(&stack.capture));
            let thread = origin.findings.threads.first().filter(|_| is_origins).cloned();
            if !is_origins {
                chosen
                    .unasked
                    .push(StackRequest { failure: id, capture: Arc::clone(&stack.capture) });
            }
            let call = (process.pid, stack.tid, stack.began);
            chosen.shown.push(Shown { id, call, awaited: !is_origins, thread });
        }
        chosen
    }

    pub(crate) fn is_complete(&self) -> bool {
        !self.shown.iter().any(|shown| shown.awaited)
    }

    /// False if it is none of these.
    pub(crate) fn add_stacks(&mut self, id: FailureId, resolved: ResolvedStacks) -> bool {
        let Some(shown) = self.shown.iter_mut().find(|shown| shown.id == id) else { return false };
        (shown.awaited, shown.thread) = (false, resolved.process.threads.into_iter().next());
        true
    }

    /// `zero` is what the timeline's times count from.
    pub(crate) fn add_to(&self, timeline: &mut [Event], zero: BootTime) {
        for Shown { call: (pid, tid, began), thread, .. } in &self.shown {
            let place = (*pid, *tid, began.offset_from(zero));
            for event in timeline.iter_mut().filter(|it| (it.pid, it.tid, it.time_ns) == place) {
                if let Detail::Cuda(call) = &mut event.detail {
                    call.stack = thread.clone().map(Box::new);
                }
            }
        }
    }
}
