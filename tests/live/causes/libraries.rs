//! Each row of what segtrace knows of libraries, with the real library.

use segtrace_tests::report::{Cause, Confidence};
use segtrace_tests::{Lab, Program, assert_mentions, fixture, tools};

fn job(lab: &Lab, scenario: &str) -> Program {
    let python = || Program::new(tools::libraries_python());
    if scenario.contains("old_build") || scenario.contains("cpp") {
        let includes = lab.run(python().args(["-m", "pybind11", "--includes"])).success();
        let flags =
            ["-shared", "-fPIC", "-O0", "-DNDEBUG"].into_iter().chain(includes.split_whitespace());
        lab.compile("old_build.cpp", "old_build.so", &Vec::from_iter(flags));
    }
    let job = python().arg(fixture("libraries.py")).arg(scenario).env("PYTHONPATH", lab.path(""));
    job.env("TORCHINDUCTOR_CACHE_DIR", lab.path("cache")).env("TORCHINDUCTOR_COMPILE_THREADS", "1")
}

verdicts! { job;
    /// The fatal error is quoted, and the thread that has the lock is shown.
    #[ignore = "needs the libraries"]
    ends_while_a_daemon_reads => Abort, Certain,
        ["could not acquire lock", "A daemon thread", "▸ wait_for_commands", "What failed is"];
    /// The worker thread has no Python frames, so the line comes from the main one.
    #[ignore = "needs the libraries"]
    compiles_a_bad_index => CppException, Certain,
        ["in code that torch.compile compiled", "index out of bounds", "OpenMP parallel region", "▸ compiles_a_bad_index", "TORCHDYNAMO_DISABLE"];
    /// The line of `backward()` says nothing of which operation it was.
    #[ignore = "needs the libraries"]
    changes_what_autograd_saved => InvalidAddress, Certain, ["max_pool_backward", "what the forward pass saved"];
    /// As a sharded parameter is between its uses.
    #[ignore = "needs the libraries"]
    uses_an_offloaded_tensor => NullDereference, Certain, ["a shape but no memory"];
    /// NumPy's warning is the only trace of it.
    #[ignore = "needs the libraries"]
    indexes_with_nan => InvalidAddress, Certain, ["had just warned of NaN"];
    /// numba's dispatcher is not blamed.
    #[ignore = "needs the libraries"]
    indexes_out_of_range_in_numba => InvalidAddress, Certain,
        ["code that numba compiled", "`count(np.zeros(8), 2**40)`", "NUMBA_BOUNDSCHECK"];
    /// numba ends the worker with SIGTERM.
    #[ignore = "needs the libraries"]
    forks_after_parallel_numba => AbruptExit, Certain, ["pool worker", "GNU OpenMP", "\"spawn\""];
    /// Its fallback threading layer takes one caller.
    #[ignore = "needs the libraries"]
    shares_numbas_queue => Abort, Certain, ["Concurrent access", "NUMBA_THREADING_LAYER=omp"];
    /// The logger is not the culprit.
    #[ignore = "needs the libraries"]
    passes_an_unknown_xla_flag => AbruptExit, Certain, ["--xla_of_another_release", "remove that flag", "jaxlib 0.10.2"];
    /// Intel's runtime finds the other copy.
    #[ignore = "needs the libraries"]
    loads_two_openmp_runtimes => VersionMismatch, Certain, ["OMP: Error #15", "one source"];
    /// As after a download that was cut short.
    #[ignore = "needs the libraries"]
    reads_half_an_lmdb => MappedFileTruncated, Certain, ["data.mdb", "copy or download"];
    /// As when a dataset is saved over itself.
    #[ignore = "needs the libraries"]
    rewrites_a_mapped_arrow_file => MappedFileTruncated, Certain, ["train.arrow", "save to a new"];
    /// Its warning is longer than the last lines.
    #[ignore = "needs the libraries"]
    loads_another_hdf5 => VersionMismatch, Certain, ["HDF5", "one source"];
    /// Rust aborts when an allocation fails.
    #[ignore = "needs the libraries"]
    pads_without_end => ResourceLimit, Likely, ["memory allocation of", "max_length"];
    /// Padding is not blamed for it.
    #[ignore = "needs the libraries"]
    encodes_a_whole_corpus => ResourceLimit, Certain, ["`ulimit -v`", "in pieces"];
    /// The index is read from the registers.
    #[ignore = "needs the libraries"]
    multiplies_a_bad_sparse_matrix => InvalidAddress, Certain, ["index of 1,073,741,824", "full_check=True"];
    /// Its status is 0, although the script has not finished.
    #[ignore = "needs the libraries"]
    stops_in_fortran => AbruptExit, Certain, ["with status 0", "Fortran's STOP"];
    /// Qt's message is quoted.
    #[ignore = "needs the libraries"]
    shows_an_image_without_a_display => Abort, Certain, ["Qt platform plugin", "opencv-python-headless"];
    /// FFmpeg is given a context that is gone.
    #[ignore = "needs the libraries"]
    uses_the_stream_of_a_closed_video => NullDereference, Certain, ["av 18.1.1", "still open"];
    /// The slot of NumPy's table that it calls is empty.
    #[ignore = "needs the libraries"]
    passes_an_array_to_an_old_build => VersionMismatch, Likely, ["old_build.so was built for NumPy 1", "numpy<2"];
    /// A fault that has nothing to do with arrays keeps its cause.
    #[ignore = "needs the libraries"]
    has_a_bug_in_an_old_build => NullDereference, Certain, ["This may matter"];
    /// The C++ half outlives the Python half.
    #[ignore = "needs the libraries"]
    frees_what_cpp_holds => CppException, Certain, ["keep a Python reference"];
}

/// FFmpeg asserts that only one thread is inside its decoder.
#[test]
#[ignore = "needs the libraries"]
fn shares_a_video_reader() {
    let lab = Lab::new();
    let job = job(&lab, "shares_a_video_reader_until_ffmpeg_notices");
    lab.start_watching(lab.watching(job)).wait_long();
    let text = super::unwrapped(&lab.incidents().pop().unwrap().text());
    assert_mentions(&text, &["Two threads used one video reader", "its own reader"]);
}

/// It overruns its table of buffers. Which thread meets that first, and how, differs from run to run.
#[test]
#[ignore = "needs the libraries"]
fn calls_openblas_from_too_many_threads() {
    let lab = Lab::new();
    lab.start_watching(lab.watching(job(&lab, "calls_openblas_from_too_many_threads"))).wait_long();
    let text = super::unwrapped(&lab.incident().text());
    assert_mentions(&text, &["than it was built for", "fewer threads"]);
}
