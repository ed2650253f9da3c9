//! When a CUDA status makes an incident, and when it is only evidence.

use segtrace_tests::report::{Cause, Confidence};
use segtrace_tests::{Frames, Lab, Timeline, assert_mentions};

use super::{double, job};

/// An exit after an allocation that no retry made good is an incident, with the stack that asked.
#[test]
fn out_of_memory() {
    let lab = Lab::new();
    let run = lab.watch(job(&lab, &["build_model(); forward(); forward(); raise MemoryError"]));
    let incident = lab.incident();
    assert_eq!((run.status, incident.verdict.cause), (1, Cause::CudaOutOfMemory));
    assert_eq!((incident.origin.pid, &incident.origin.signal), (lab.pid("main"), &None));
    incident.failing_thread().assert_calls(&["cudaMalloc", "allocate", "forward"]);
    assert!(incident.cuda_calls().last().unwrap().1.stack.is_some());
    assert_mentions(&run.stderr, &["raised MemoryError", "512 MiB", "768 MiB"]);
    assert_mentions(&incident.text(), &["forward"]);
}

/// As torch does it, so the call's stack has the whole traceback.
#[test]
fn the_failed_call_has_the_values_of_its_exception() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, &["step(2048)"]));
    incident.failing_thread().assert_calls(&["cudaMalloc", "allocate", "step"]);
    let text = incident.text();
    assert!(text.contains("batch=2048") && !text.contains("Traceback"), "{text}");
}

#[test]
fn an_exception_from_elsewhere_keeps_its_traceback() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, &["allocate(2048)", "step(0)"]));
    incident.failing_thread().assert_calls(&["cudaMalloc", "allocate", "<module>"]);
    assert_mentions(&incident.text(), &["Traceback", "batch=0"]);
}

/// A shortage that was made good, done without or survived is no incident.
#[test]
fn shortages_that_are_no_incident() {
    let lab = Lab::new();
    for (statements, status) in [
        ("cache = build_model(); forward(); cuda.cudaFree(cache); forward(); sys.exit(1)", 1),
        ("search('ForwardAlgorithm'); sys.exit(1)", 1),
        ("allocate(2048)", 0),
        ("allocate(2048); get_stopped()", 143),
    ] {
        lab.assert_healthy(job(&lab, &[statements]), status);
    }
}

/// A failure from before the window explains no exit.
#[test]
fn beyond_the_window() {
    let lab = Lab::new();
    let job = job(&lab, &["allocate(2048); time.sleep(0.5); sys.exit(1)"]);
    assert_eq!(lab.run(job.under(lab.segtrace(["--window", "200ms"]).arg("--"))).status, 1);
    assert_eq!(lab.incidents().len(), 0);
}

/// Smaller allocations that succeed afterwards leave room for doubt.
#[test]
fn it_may_have_coped() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, &["allocate(2048); allocate(1); sys.exit(1)"]));
    let verdict = &incident.verdict;
    assert_eq!((verdict.cause, verdict.confidence), (Cause::CudaOutOfMemory, Confidence::Possible));
}

/// A fatal status is seen when the program asks for its words, and has the stack of that first time.
#[test]
fn a_fatal_status() {
    let lab = Lab::new();
    let incident = lab.record(job(&lab, &["synchronize(710); allocate(1); sys.exit(1)"]));
    assert_eq!(incident.verdict.cause, Cause::CudaError);
    incident.failing_thread().assert_calls(&["cudaGetErrorString", "synchronize"]);
    assert_mentions(&incident.text(), &["cudaErrorAssert (710)", "CUDA_LAUNCH_BLOCKING"]);
}

/// A harmless status is no failure, and nor is a program's table of every status.
#[test]
fn statuses_that_are_no_incident() {
    let lab = Lab::new();
    for statements in
        ["synchronize(35)", "for status in range(1000): cuda.cudaGetErrorString(status)"]
    {
        lab.assert_healthy(job(&lab, &[statements, "sys.exit(1)"]), 1);
    }
}

/// 77 is an illegal address to CUDA 9, and nothing to a later one.
#[test]
fn statuses_of_an_old_runtime() {
    let (old, new) = (Lab::new(), Lab::new());
    let statements = ["synchronize(77); sys.exit(1)"];
    double(&old, "libdouble.so", &["-DOLD_RUNTIME"]);
    assert_mentions(&old.record(job(&old, &statements)).text(), &["cudaErrorIllegalAddress (77)"]);
    new.assert_healthy(job(&new, &statements), 1);
}

/// An abort after the status takes its cause from it. A fault keeps its own.
#[test]
fn deaths_after_a_status() {
    for (statements, cause, status) in [
        ("allocate(2048); os.abort()", Cause::CudaOutOfMemory, "cudaErrorMemoryAllocation"),
        ("synchronize(700); os.abort()", Cause::CudaError, "cudaErrorIllegalAddress"),
        ("allocate(2048); crash()", Cause::NullDereference, "cudaErrorMemoryAllocation"),
    ] {
        let lab = Lab::new();
        let incident = lab.record(job(&lab, &[statements]));
        assert_eq!(incident.verdict.cause, cause);
        assert!(incident.origin.signal.is_some());
        assert_mentions(&incident.verdict.evidence.join("\n"), &[status]);
    }
}

/// A worker that runs out of memory is the origin, and the parent that then gives up is fallout.
#[test]
fn in_a_worker() {
    let lab = Lab::new();
    let worker = "if os.fork() == 0: tell('worker', os.getpid()); allocate(2048); os._exit(1)";
    let incident = lab.record(job(&lab, &[worker, "os.wait(); sys.exit(1)"]));
    assert_eq!(
        (incident.origin.pid, incident.verdict.cause),
        (lab.pid("worker"), Cause::CudaOutOfMemory)
    );
    assert_eq!(incident.fallout_pids(), [lab.pid("main")]);
}
