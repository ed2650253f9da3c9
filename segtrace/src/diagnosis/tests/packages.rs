//! Faults in installed packages, whose code the job's owner cannot rebuild.

use super::*;
use crate::report::build::{native, python};
use crate::report::{Cause, Exception, Module, Package, Thread};

const TORCH: &str = "/venv/site-packages/torch/lib/libtorch_cpu.so";
const OPENMP: &str = "/venv/site-packages/torch/lib/libgomp.so.1";

fn in_torch(frames: impl IntoIterator<Item = Frame>) -> Report {
    let mut report = segfault(0x5628_c441_5c40, frames);
    let package =
        Some(Package { name: "torch".into(), version: "2.16.0".into(), ..Package::default() });
    report.origin.modules = vec![Module { path: TORCH.into(), package, ..Module::default() }];
    report
}

/// A requirement that is not met is the cause only of a fault in the package that pins it.
#[test]
fn an_unmet_requirement_explains_its_own_packages_fault() {
    let verdict = |asker: &str, wanted: &str| {
        let mut report = in_torch([native("gemm", TORCH)]);
        let package = |name: &str, version: &str| Package {
            name: name.into(),
            version: version.into(),
            requires: (name == asker)
                .then(|| ("triton".into(), wanted.into()))
                .into_iter()
                .collect(),
        };
        report.origin.packages = vec![
            package("torch", "2.16.0"),
            package("timm", "1.0"),
            package("triton", "3.1.0a0+g1"),
        ];
        let report = diagnosed(report);
        (report.verdict.cause, says(&report, "This may matter"))
    };
    assert_eq!(verdict("torch", "==3.2.0"), (Cause::VersionMismatch, false));
    assert_eq!(verdict("torch", "==3.1.0"), (Cause::InvalidAddress, false));
    assert_eq!(verdict("torch", ">=3.2"), (Cause::InvalidAddress, true));
    assert_eq!(verdict("timm", "==3.2.0"), (Cause::InvalidAddress, true));
}

/// Only two Python threads in one function are told to take a lock.
#[test]
fn a_race_gets_its_advice_first() {
    let advice = |caller: Frame| {
        let frames = vec![native("open_file", TORCH), caller];
        let mut report = in_torch(frames.clone());
        report.origin.threads.push(Thread { tid: 7, frames, ..Thread::default() });
        diagnosed(report).verdict.advice[0].contains("one lock")
    };
    assert_eq!(
        [python("load", "job.py", 1), native("gomp_thread_start", OPENMP)].map(advice),
        [true, false]
    );
}

/// A fault right where one package calls into another may be one of their builds.
#[test]
fn two_packages_may_not_fit() {
    let mut report = in_torch([native("gemm", TORCH), native("nms", "/vision.so")]);
    let package =
        Some(Package { name: "vision".into(), version: "1".into(), ..Package::default() });
    report.origin.modules.push(Module { path: "/vision.so".into(), package, ..Module::default() });
    assert!(diagnosed(report).verdict.advice[0].contains("vision 1 may not be built for torch"));
}

/// A worker of a parallel loop has no Python frames; the thread that began the loop has the line.
#[test]
fn an_openmp_worker_works_for_a_line() {
    let is_named = |loops: u32| {
        let mut report = in_torch([native("gemm", TORCH), native("gomp_thread_start", OPENMP)]);
        report.origin.threads.extend((0..loops).map(|tid| Thread {
            tid,
            frames: vec![native("GOMP_parallel", OPENMP), python("forward", "gnn.py", 7)],
            ..Thread::default()
        }));
        says(&diagnosed(report), "an OpenMP worker for forward (gnn.py:7)")
    };
    assert_eq!([0, 1, 2].map(is_named), [false, true, false]);
}

/// The code that multiprocessing starts a worker with is not the user's.
#[test]
fn a_spawned_worker_is_called_from_its_innermost_line() {
    let collate = python("collate", "/venv/site-packages/torch/collate.py", 155);
    let report = in_torch([native("cat", TORCH), collate, python("<module>", "<string>", 1)]);
    assert!(says(&diagnosed(report), "was called from collate"));
}

/// The advice is about what the package was given, not about rebuilding it.
#[test]
fn advice_fits_the_package() {
    let advice = |function| diagnosed(in_torch([native(function, TORCH)])).verdict.advice.concat();
    assert!(advice("mkl_sparse_s_csr_mm").contains("check_sparse_tensor_invariants"));
    assert!(advice("index_kernel").contains("indices, shapes and strides"));
}

/// A system call that meets freed memory gives an error where the process itself would fault.
#[test]
fn a_bad_address_in_an_exception_is_a_freed_buffer() {
    let mut report = in_torch([native("std::terminate()", "/lib/libstdc++.so.6")]);
    let message = Some("writev [127.0.0.1]:23199: Bad address".into());
    let exception = Some(Exception { type_name: "gloo::IoException".into(), message });
    report.origin.signal = Some("SIGABRT".into());
    report.origin.fault = Some(Fault { code: "SI_TKILL".into(), exception, ..Fault::default() });
    assert!(diagnosed(report).verdict.advice.concat().contains("freed or resized"));
}
