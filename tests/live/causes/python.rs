//! Python jobs with an extension that is installed as a package.

use std::fs;

use segtrace_tests::report::{Cause, Confidence};
use segtrace_tests::{Lab, Program, assert_mentions, tools};

fn job(lab: &Lab, scenario: &str) -> Program {
    let record = lab.path("site-packages/fastops-1.4.2.dist-info");
    fs::create_dir_all(&record).unwrap();
    fs::write(record.join("RECORD"), "fastops.so,,\n").unwrap();
    let ask = "import sysconfig; print(sysconfig.get_paths()['include'])";
    let include = lab.run(Program::new(tools::python()).args(["-c", ask])).success();
    let flags = ["-shared", "-fPIC", "-g1", "-DNDEBUG", "-I", include.trim()];
    lab.compile("fastops.cpp", "site-packages/fastops.so", &flags);
    let job = lab.python("failures.py").arg(scenario);
    job.env("PYTHONPATH", lab.path("site-packages")).after("ulimit -s 1024")
}

verdicts! { job;
    /// The callback is named as what repeats.
    recurses_through_c => StackOverflow, Certain, ["through Python and native code", "deeper repeats"];
    /// The API is named as it was called, though it has jumped on to another function.
    raises_without_the_gil => PythonApiWithoutGil, Certain,
        ["tokens::reject (fastops.so) called PyErr_SetString", "one of 50"];
    /// The interpreter's own check aborts.
    meets_a_fatal_error => PythonApiWithoutGil, Certain, ["SIGABRT", "PyThreadState_Get"];
    /// A native thread never had the GIL.
    calls_back_without_the_gil => PythonApiWithoutGil, Certain, ["was not started by Python"];
    /// Ordinary native code needs no GIL.
    crashes_in_plain_code => NullDereference, Certain, ["belongs to fastops 1.4.2"];
    /// A fault inside the API with the GIL held is a plain one.
    passes_null_with_the_gil => NullDereference, Certain, ["tokens::pass_null"];
    /// So is one in a built-in function that released the GIL itself.
    crashes_in_a_builtin_that_released_the_gil => InvalidAddress, Certain, ["0x5eadbeef"];

    /// A static destructor runs after the interpreter has gone.
    crashes_in_a_static_destructor => NullDereference, Certain,
        ["The program had ended", "What failed is the destructor metrics::Registry::~Registry"];
    /// Python's own exit handlers run before it is marked as shutting down.
    crashes_in_an_atexit_handler => NullDereference, Certain,
        ["What failed is the exit handler crashes_in_plain_code"];
    /// Finalizers run during the shutdown.
    crashes_in_del => NullDereference, Certain, ["What failed is the destructor __del__"];
    /// While Python waits for a thread, the work is not over.
    crashes_while_the_main_thread_waits_to_exit => NullDereference, Certain, ["from train"];

    /// A thread without Python frames is shown with the main thread, and with its rival.
    crashes_in_a_hash_table => InvalidAddress, Certain,
        ["inside a hash table", "in engine::PlanCache::tune", "bit 44 flipped", "loss.backward()"];
}

/// What only came afterwards is in the verdict, and reaches whoever reads stderr.
#[test]
fn frees_a_long_chain() {
    let lab = Lab::new();
    let mut segtrace = lab.start_watching(lab.watching(job(&lab, "frees_a_long_chain")));
    segtrace.wait();
    let afterwards = "\"connection refused\" errors";
    let words = ["C++ destructors", "began in finish_epoch", afterwards];
    super::assert_verdict(&lab.incident(), Cause::StackOverflow, Confidence::Certain, &words);
    assert_mentions(&super::unwrapped(&segtrace.stderr()), &words);
}
