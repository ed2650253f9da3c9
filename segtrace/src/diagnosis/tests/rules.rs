//! Rules on other hosts' evidence: stripped libraries, other processors, lost captures.

use proptest::prelude::*;

use super::*;
use crate::report::build::{LIBC, native, python, unnamed};
use crate::report::{Cause, Confidence, Exception, OutOfMemory, PythonState};

fn abort(frames: impl IntoIterator<Item = Frame>) -> Report {
    let mut report = segfault(0, frames);
    report.origin.signal = Some("SIGABRT".into());
    report.origin.fault = Some(Fault { code: "SI_TKILL".into(), ..Fault::default() });
    report
}

fn judged(report: Report) -> (Cause, Confidence) {
    let verdict = diagnosed(report).verdict;
    (verdict.cause, verdict.confidence)
}

fn calling(called: &str) -> Frame {
    Frame { called: Some(called.into()), ..native("encode", "/x/ext.so") }
}

/// With a stripped C library and no message, the caller's import still tells a heap's abort.
#[test]
fn abort_in_a_stripped_library() {
    let through =
        |called| judged(abort([native("abort", LIBC), unnamed(LIBC, 9), calling(called)]));
    assert_eq!(through("free"), (Cause::HeapCorruption, Confidence::Likely));
    assert_eq!(through("__assert_fail"), (Cause::Assertion, Confidence::Certain));
    assert_eq!(through("pthread_cond_wait").0, Cause::Abort);
}

/// With no stack, the kind of an abort is a guess; with no capture, a segfault's cause is unknown.
#[test]
fn thin_evidence_is_not_certain() {
    assert_eq!(judged(abort([unnamed(LIBC, 9)])), (Cause::Abort, Confidence::Possible));
    let lost = build::report(process(TRAINER, 1, "python"));
    assert_eq!(judged(lost), (Cause::Unknown, Confidence::Possible));
}

/// An assertion about memory is not the allocator's.
#[test]
fn messages_are_told_apart() {
    let cause = |message: &str| {
        let mut report = abort([calling("x")]);
        report.origin.fault.as_mut().unwrap().abort_message = Some(message.into());
        judged(report).0
    };
    assert_eq!(cause("munmap_chunk(): invalid pointer"), Cause::HeapCorruption);
    assert_eq!(
        cause("Fatal glibc error: malloc.c:2599 (sysmalloc): assertion failed: x"),
        Cause::HeapCorruption
    );
    assert_eq!(
        cause("python: pool.cc:9: void free(): Assertion `!corrupted' failed."),
        Cause::Assertion
    );
}

/// Calls that need no GIL, and libraries that are linked into the interpreter, are not its misuse.
#[test]
fn only_the_api_needs_the_gil() {
    let cause = |called| {
        let inside = Frame { interpreter: true, ..unnamed("/bin/python3", 9) };
        let mut report = segfault(8, [inside, calling(called), python("main", "job.py", 1)]);
        report.origin.python = Some(Default::default());
        report.origin.threads[0].python_state = Some(PythonState::Released);
        judged(report).0
    };
    assert_eq!(cause("PyList_Append"), Cause::PythonApiWithoutGil);
    for called in ["PyGILState_Ensure", "PyMem_RawFree", "sqlite3_step"] {
        assert_eq!(cause(called), Cause::NullDereference, "{called}");
    }
}

/// pybind11's exception for a missing GIL is more specific than the `std::terminate` it ends in.
#[test]
fn pybind11_checks_for_the_gil() {
    let cause = |message: &str| {
        let mut report = abort([native("std::terminate()", "/lib/libstdc++.so.6"), calling("x")]);
        let exception =
            Exception { type_name: "std::runtime_error".into(), message: Some(message.into()) };
        report.origin.fault.as_mut().unwrap().exception = Some(exception);
        judged(report).0
    };
    assert_eq!(
        cause("pybind11::handle::dec_ref() PyGILState_Check() failure."),
        Cause::PythonApiWithoutGil
    );
    assert_eq!(cause("bad shape"), Cause::CppException);

    for (state, cause) in [
        (PythonState::Released, Cause::PythonApiWithoutGil),
        (PythonState::HoldsGil, Cause::CppException),
    ] {
        let dropping = native("pybind11::object::~object()", "/x/ext.so");
        let mut report = abort([native("std::terminate()", "/lib/libstdc++.so.6"), dropping]);
        report.origin.python = Some(Default::default());
        report.origin.threads[0].python_state = Some(state);
        assert_eq!(judged(report).0, cause);
    }
}

/// An instruction set is said to be missing only if it is.
#[test]
fn instruction_sets() {
    let with = |bytes: &str| {
        let mut report = segfault(0, [calling("x")]);
        report.origin.signal = Some("SIGILL".into());
        report.origin.fault.as_mut().unwrap().instruction_bytes = bytes.into();
        diagnosed(report)
    };
    assert!(says(&with("62f17c4858c0"), "needs AVX512F, which this CPU lacks"));
    assert!(says(&with("c4e27b49c0"), "needs AMX_TILE, which this CPU has"));
}

/// When the host itself runs out, no limit is blamed, and the largest process comes first.
#[test]
fn host_out_of_memory() {
    let sized = |pid, bytes: u64| crate::report::Process {
        resident_bytes: Some(bytes.into()),
        ..process(pid, 1, "python")
    };
    let mut report = build::report(sized(TRAINER, 1 << 30));
    report.origin.out_of_memory =
        Some(OutOfMemory { host_memory_bytes: (8 << 30).into(), ..Default::default() });
    report.others = vec![sized(7, 6 << 30), sized(8, 7 << 30).exited(-1, 0)];
    let report = diagnosed(report);
    assert!(says(&report, "the host's 8 GiB"));
    assert!(says(&report, "python (pid 7) with 6 GiB and this one with 1 GiB"));
}

/// Folders, addresses, the C library's build and debug files leave a signature alone.
#[test]
fn signature_is_that_of_the_place() {
    let signature =
        |address, frames: &[Frame]| diagnosed(segfault(address, frames.to_vec())).verdict.signature;
    let here = signature(
        8,
        &[native("strlen", LIBC), native("parse(int)", "/a/x.so"), python("load", "/a/job.py", 3)],
    );
    let inlined = Frame { inlined: true, ..native("peek", "/b/x.so") };
    let there = [
        unnamed(LIBC, 7),
        inlined,
        native("parse(int) [clone .cold]", "/b/x.so"),
        python("load", "/b/job.py", 4),
    ];
    assert_eq!(here, signature(16, &there));
    assert_ne!(here, signature(1 << 40, &there));
    assert_ne!(
        here,
        signature(8, &[native("print(int)", "/a/x.so"), python("load", "/a/job.py", 3)])
    );
}

proptest! {
    /// Any instruction, with any registers and any trap, gets a verdict.
    #[test]
    fn any_fault_is_judged(
        bytes in prop::collection::vec(any::<u8>(), 0..15),
        values in prop::array::uniform6(prop_oneof![Just(0), Just(u64::MAX), any::<u64>()]),
        (number, error_code) in (12..15u32, 0..32u32),
        signal in prop::sample::select(&["SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE"][..]),
    ) {
        let mut report = segfault(values[0], [calling("x")]);
        report.origin.signal = Some(signal.into());
        let names = ["rax", "rip", "rsp", "rbp", "rdi", "rcx"].map(String::from);
        report.origin.threads[0].registers = names.into_iter().zip(values.map(Address)).collect();
        let fault = report.origin.fault.as_mut().unwrap();
        fault.instruction_bytes = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        fault.trap = Some(Trap { number, error_code });
        prop_assert!(diagnosed(report).verdict.summary.ends_with('.'));
    }
}

/// The trainer's last sample fell in the midst of loading its dataset, and then it slept.
#[test]
fn a_rise_across_a_gap_yields_to_one_that_was_seen() {
    let history = |points: &[(i64, u64)]| {
        Vec::from_iter(points.iter().map(|&(ms, mib)| crate::report::PrivateMemory {
            time_ns: ms * 1_000_000,
            private_bytes: (mib << 20).into(),
        }))
    };
    let mut report = build::report(process(TRAINER, 1, "python"));
    report.origin.out_of_memory = Some(Default::default());
    report.origin.memory_history = history(&[(-2640, 1), (-2529, 65), (0, 186)]);
    let mut worker = process(TRAINER + 1, TRAINER, "pt_data_worker");
    worker.memory_history = history(&[(-2579, 0), (-1327, 22), (-690, 78), (-317, 112), (-2, 132)]);
    report.others.push(worker);
    let report = diagnosed(report);
    assert!(says(&report, "grew from 22 MiB to 132 MiB"), "{:?}", report.verdict);
}
