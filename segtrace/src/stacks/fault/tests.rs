use segtrace_common::{FileInfo, PageUsage, SignalInfo, Stop, Trigger, vm};

use crate::model::capture::{Capture, Region, RegionFile, ThreadCapture};
use crate::report::{Address, Exception, Fault, HandlerOutcome, Trap};
use crate::stacks::tests::{Program, cut_out};
use crate::stacks::{resolve, resolve_without_files};

/// However a handler ends the process, the stack and the details are those of the first fault.
#[test]
fn the_first_fault_counts() {
    let program = Program::c("");
    for (case, outcome) in [
        ("plain", None),
        ("re-raise", Some(HandlerOutcome::ReRaised)),
        ("re-raise-pending", Some(HandlerOutcome::ReRaised)),
        ("handler-returns", Some(HandlerOutcome::FaultedAgain)),
        ("handler-faults", Some(HandlerOutcome::FaultedAgain)),
        ("handler-exits", Some(HandlerOutcome::Exited)),
        ("handler-killed", None),
    ] {
        let stacks = program.stacks(case);
        stacks.assert_starts_with(&["leaf", "middle", "main"]);
        assert_eq!(Some(stacks.threads[0].registers["rip"]), stacks.frames()[0].address);
        let fault = stacks.first_fault.unwrap().details;
        assert_eq!((&*fault.code, fault.address), ("SEGV_MAPERR", Some(Address(0))), "{case}");
        assert_eq!((fault.handler, fault.instruction_bytes.len()), (outcome, 30), "{case}");
    }
}

/// A handler that has no stack to run on leaves the overflow as the fault, with its address.
#[test]
fn a_handler_that_cannot_start() {
    let fault = Program::c("").stacks("overflow-handled").first_fault.unwrap().details;
    assert_eq!(fault.handler, Some(HandlerOutcome::NotRun));
    assert!(fault.stack.unwrap().low.0 - fault.address.unwrap().0 <= 16);
}

/// A fault whose handler jumped out is over: a later exit is no failure, a later fault is the first.
#[test]
fn a_handler_that_jumped_out_does_not_count() {
    let program = Program::c("");
    let (capture, files) = program.capture("jump-out-and-exit");
    assert_eq!(capture.threads[0].handled.len(), 1);
    assert!(resolve(&capture, &files).first_fault.is_none());

    let stacks = program.stacks("jump-out");
    stacks.assert_starts_with(&["other_leaf"]);
    let fault = stacks.first_fault.unwrap().details;
    assert_eq!((fault.address, fault.handler), (Some(Address(8)), None));
}

/// Where the handler's own frames cannot be read, it is taken to be running still.
#[test]
fn an_unreadable_handler_counts() {
    let (mut capture, files) = Program::c("").capture("handler-exits");
    let thread = &capture.threads[0];
    let hole = thread.stop.registers.rsp..thread.handled[0].registers.rsp;
    cut_out(&mut capture, hole);
    resolve(&capture, &files).assert_starts_with(&["leaf", "middle", "main"]);
}

/// A re-raise with `kill` can land in a bystander; an unrelated abort there is a failure of its own.
#[test]
fn a_re_raise_in_another_thread() {
    let (mut capture, files) = Program::c("").capture("re-raise");
    let faulting = capture.threads[0].tid;
    capture.threads.insert(0, ThreadCapture { tid: 1, ..ThreadCapture::default() });
    for (signal, code, failing) in
        [(libc::SIGSEGV, libc::SI_USER, faulting), (libc::SIGABRT, libc::SI_TKILL, 1)]
    {
        capture.threads[0].stop.info = SignalInfo { signal, code, address: 0 };
        let stacks = resolve(&capture, &files);
        assert_eq!((stacks.threads[0].tid, stacks.first_fault.unwrap().tid), (failing, failing));
    }
}

/// A kill has no fault and puts the main thread first; a failed reservation keeps the one that asked.
#[test]
fn other_triggers_have_no_fault() {
    let threads = [7, 5, 6].map(|tid| ThreadCapture { tid, ..ThreadCapture::default() }).to_vec();
    for (trigger, order) in [(Trigger::Kill, [5, 7, 6]), (Trigger::FailedReservation, [7, 5, 6])] {
        let capture = Capture { pid: 5, trigger, threads: threads.clone(), ..Capture::default() };
        let stacks = resolve_without_files(&capture, "");
        assert_eq!(stacks.threads.iter().map(|thread| thread.tid).collect::<Vec<_>>(), order);
        assert!(stacks.first_fault.is_none());
    }
}

/// The details for one thread that got this signal, with a page fault as its last trap.
fn details(mut capture: Capture, signal: i32, code: i32, address: u64) -> Fault {
    let info = SignalInfo { signal, code, address };
    let stop = Stop { info, trap_number: 14, error_code: 6, ..Stop::default() };
    capture.threads.push(ThreadCapture { stop, ..ThreadCapture::default() });
    resolve_without_files(&capture, "").first_fault.unwrap().details
}

/// A fault in a mapped file names the file and how full its file system is.
#[test]
fn describes_the_mapping() {
    let file_system = PageUsage { used: 3, limit: 4 };
    let info = FileInfo { size: 100, in_memory: 1, file_system, ..FileInfo::default() };
    let region = Region {
        range: 0x1000..0x3000,
        flags: vm::READ | vm::WRITE | vm::SHARED,
        file: Some(RegionFile { path: "/dev/shm/batch".into(), info, changed: false }),
        ..Region::default()
    };
    let capture = Capture { regions: vec![region], ..Capture::default() };
    let fault = details(capture, libc::SIGBUS, libc::BUS_ADRERR, 0x2000);
    assert_eq!(fault.trap, Some(Trap { number: 14, error_code: 6 }));
    let mapping = fault.mapping.unwrap();
    let file = mapping.file.unwrap();
    assert_eq!((&*mapping.permissions, file.deleted, file.in_memory), ("rw-s", true, true));
    assert_eq!(file.file_system.unwrap().used_bytes.get(), 3 * 4096);
}

/// A process in which glibc has left a message, and a `std::runtime_error` is in flight.
fn aborting() -> Capture {
    let mut capture =
        Capture { abort_message: Some(0x500), exception: Some(0x1000), ..Capture::default() };
    capture.memory.write(0x500, b"free(): invalid pointer\n\0");
    capture.memory.write(0x1000, b"\0++CCUNG");
    for (at, pointer) in
        [(0x1000 - 96, 1), (0x1000 - 80, 0x2000u64), (0x2008, 0x3000), (0x1028, 0x4000)]
    {
        capture.memory.write(at, &pointer.to_le_bytes());
    }
    capture.memory.write(0x3000, b"St13runtime_error\0");
    capture
}

/// A freed exception is none, and neither it nor a message explains a fault that is no abort.
#[test]
fn leaves_out_stale_evidence() {
    let fault = details(aborting(), libc::SIGSEGV, libc::SI_KERNEL, 0);
    assert_eq!((fault.abort_message, fault.exception), (None, None));
    let mut freed = aborting();
    freed.memory.write(0x1000 - 96, &0x5_5d3a_91c4u64.to_le_bytes());
    assert_eq!(details(freed, libc::SIGABRT, libc::SI_TKILL, 0).exception, None);
}

/// An abort has no trap, but has its message and its exception, whose second word may be no text.
#[test]
fn describes_an_abort() {
    let mut capture = aborting();
    for (text, message) in [(&b"bad packet\0"[..], Some("bad packet")), (b"\x10\xfe\x7f\0", None)] {
        capture.memory.write(0x4000, text);
        let fault = details(capture.clone(), libc::SIGABRT, libc::SI_TKILL, 0);
        assert_eq!((fault.trap, fault.address), (None, None));
        assert_eq!(fault.abort_message.as_deref(), Some("free(): invalid pointer"));
        let (type_name, message) = ("std::runtime_error".into(), message.map(Into::into));
        assert_eq!(fault.exception, Some(Exception { type_name, message }));
    }
}
