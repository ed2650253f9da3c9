//! Programs in C and C++.

use segtrace_tests::report::{Cause, Confidence, Tag};
use segtrace_tests::{Cgroup, Lab, MIB, Program, Signal, send};

use super::assert_verdict;

fn c(lab: &Lab, scenario: &str) -> Program {
    let flags = ["-fstack-protector-explicit", "-U_FORTIFY_SOURCE", "-fno-stack-clash-protection"];
    let job = Program::new(lab.compile("causes.c", "causes", &flags)).arg(scenario);
    job.arg(lab.library("decoder.c", &[])).after("ulimit -s 1024").with_dev_shm("4m")
}

fn cpp(lab: &Lab, way: &str) -> Program {
    Program::new(lab.compile("terminations.cpp", "terminations", &["-D_GLIBCXX_ASSERTIONS"]))
        .arg(way)
}

verdicts! { c;
    /// The main thread's stack has the size of its limit.
    recurses => StackOverflow, Certain, ["recursion in descend used up the 1 MiB stack."];
    /// A thread's ends at its guard page.
    recurses_in_a_thread => StackOverflow, Certain, ["1 MiB stack of thread"];
    /// So does a coroutine's.
    recurses_in_a_coroutine => StackOverflow, Certain, ["stack that the main thread ran on"];
    /// One frame can be larger than the stack.
    has_a_huge_frame => StackOverflow, Certain, ["local variables of has_a_huge_frame"];
    /// In a thread it leaps over the guard page.
    has_a_huge_frame_in_a_thread => StackOverflow, Likely, ["local variables"];
    /// An address below the stack is no overflow while the stack pointer is far from it.
    indexes_below_the_stack => InvalidAddress, Certain, ["Nothing is mapped"];
    /// Nor is it when the stack pointer is far below, in a coroutine.
    indexes_below_a_coroutine => InvalidAddress, Certain, ["Invalid address"];

    /// The registers show a null pointer behind a large offset.
    indexes_null => NullDereference, Likely, ["offset of 40000000"];
    /// The offset may be negative.
    reads_before_null => NullDereference, Likely, ["offset of -16"];
    /// The C library's caller is named, and the function by the name that it called.
    copies_from_null => NullDereference, Certain, ["copies_from_null (causes) read", "inside memcpy"];
    /// A call that cannot read its target has not jumped yet.
    calls_a_method_of_null => NullDereference, Certain, ["read through a null pointer"];
    /// MAP_FAILED plus an offset wraps around to a small address, but is not null.
    uses_a_failed_mapping => InvalidAddress, Certain, ["The pointer was -1"];
    /// The kernel reports 0 for a non-canonical address, which is not null either.
    follows_text => InvalidAddress, Certain, ["0x6e65746e65732061", "\"a senten\""];
    /// Through the frame pointer that is SIGBUS.
    follows_a_wild_frame_pointer => InvalidAddress, Certain, ["SIGBUS", "0xdeadbeefdeadbef7"];
    /// One bit away from valid memory, hardware is a possibility.
    follows_a_flipped_bit => InvalidAddress, Certain, ["bit 55 flipped", "a possibility", "on CPU"];
    /// A valid address can be misaligned.
    loads_misaligned => InvalidAddress, Certain, ["not aligned to 16 bytes"];
    /// A guard page is not read-only memory, and an overrun is no flipped bit.
    overruns_into_a_guard => InvalidAddress, Certain, ["just past the end"];
    /// A large block is unmapped when it is freed.
    reads_a_freed_block => InvalidAddress, Certain, ["64 MiB of memory that the main thread unmapped"];
    /// Shared memory keeps its name once it is gone.
    reads_unmapped_shared_memory => InvalidAddress, Certain, ["MiB of memfd:batch that the main thread unmapped"];
    /// A literal lies in its program's file.
    writes_to_a_literal => WriteToReadOnly, Certain, ["constants or code of causes"];

    /// A return to a non-canonical address faults at the `ret`.
    returns_to_text => BadJump, Certain, ["Bad jump"];
    /// A return to 0 is no call of a null pointer.
    returns_to_null => BadJump, Certain, ["a return address may have been overwritten"];
    /// The heap is mapped, but is not code.
    calls_data => BadJump, Certain, ["calls_data", "holds data"];
    /// A call through a damaged pointer in memory.
    calls_text => BadJump, Certain, ["calls_text"];
    /// A library that has been closed is named.
    calls_an_unloaded_library => BadJump, Certain, ["libdecoder.so, which had been unloaded"];

    /// A truncated library is a replaced one, not a data file.
    calls_a_truncated_library => LibraryReplaced, Certain, ["libdecoder.so was overwritten"];
    /// A changed library that had no part in the fault is evidence only.
    crashes_beside_a_changed_library => NullDereference, Certain, ["libdecoder.so changed on disk"];
    /// A file that became shorter.
    reads_a_truncated_file => MappedFileTruncated, Certain, ["byte 8,192", "had 4,096 bytes"];
    /// In /dev/shm, that is no shortage.
    reads_a_truncated_segment => MappedFileTruncated, Certain, ["Shared memory was not short"];
    /// Nor is it in a memfd.
    reads_a_truncated_memfd => MappedFileTruncated, Certain, ["memfd:shard"];
    /// A file that is short because it could not grow is one.
    ignores_a_failed_reservation => ShmExhausted, Certain, ["could not grow"];
    /// Huge pages run out too.
    lacks_huge_pages => ShmExhausted, Likely, ["huge pages"];

    /// glibc's words tell a double free.
    frees_twice => HeapCorruption, Certain, ["frees_twice (causes) freed memory that was already free"];
    /// And a pointer that it never gave out.
    frees_inside_a_block => HeapCorruption, Certain, ["invalid pointer"];
    /// And damage that was done earlier.
    overwrites_the_top_chunk => HeapCorruption, Certain, ["corrupted top size", "done earlier"];
    /// A fault in malloc's own lists is not proof.
    overwrites_a_free_list => HeapCorruption, Likely, ["usually means earlier damage"];
    /// A fault in free can be its caller's pointer.
    frees_a_wild_pointer => InvalidAddress, Certain, ["inside the allocator"];
    /// The stack protector's message is not the heap's.
    smashes_the_canary => Abort, Certain, ["stack of copy_name", "stack smashing"];
    /// Nor is that of _FORTIFY_SOURCE.
    fails_a_fortified_copy => Abort, Certain, ["overrunning a buffer"];
    /// An assertion's condition is quoted.
    fails_an_assertion => Assertion, Certain, ["number(1) == 2"];
    /// A plain abort names its caller.
    aborts => Abort, Certain, ["aborts (causes) called abort()"];

    /// A trap is not an instruction that the processor lacks.
    traps => IllegalInstruction, Certain, ["deliberate trap"];
    /// No processor made since 2017 has XOP.
    needs_xop => IllegalInstruction, Certain, ["needs XOP, which this CPU lacks"];
    /// The divisor is read from its register.
    divides_by_zero => Arithmetic, Certain, ["by zero."];
    /// The same signal has another cause.
    divides_the_least_integer => Arithmetic, Certain, ["does not fit"];
    /// A breakpoint fits no cause.
    meets_a_breakpoint => Unknown, Possible, ["breakpoint"];
    /// `hlt` outside the C library is no abort.
    halts => Unknown, Possible, ["only the kernel may"];
    /// A signal that was raised has no address to judge.
    raises_a_segfault => Unknown, Possible, ["No instruction faulted"];
    /// The handler that `exit` called is named.
    crashes_in_an_exit_handler => NullDereference, Certain, ["What failed is the exit handler close_log"];
}

verdicts! { cpp;
    /// The exception's type and text are read.
    throws_in_a_thread => CppException, Certain, ["std::runtime_error in decode", "packet 7"];
    /// `noexcept` ends the process as well.
    throws_through_noexcept => CppException, Certain, ["noexcept"];
    /// The place that passed an exception on is not where it was thrown.
    throws_again => CppException, Certain, ["exception: std::runtime_error.", "packet 7", "join_workers (terminations) only threw it again"];
    /// A pure virtual method ends it too.
    calls_a_pure_method => CppException, Certain, ["warm_up", "pure virtual"];
    /// And a thread that was not joined.
    drops_a_thread => CppException, Certain, ["not joined"];
    /// An exception that was caught is not what ended it.
    aborts_in_a_catch => Abort, Certain, ["give_up"];
    /// The allocator's link is not taken for a wild pointer.
    uses_a_freed_object => InvalidAddress, Certain, ["had been freed", "keep that object alive"];
    /// libstdc++ has assertions of its own.
    fails_a_library_assertion => Assertion, Certain, ["Failed assertion"];
}

/// Hardened code touches a huge frame page by page, so the fault is just below the stack.
#[test]
fn probes_a_huge_frame() {
    let lab = Lab::new();
    let job = Program::new(lab.compile("causes.c", "causes", &["-fstack-clash-protection"]));
    let incident = lab.record(job.arg("has_a_huge_frame").after("ulimit -s 1024"));
    assert_verdict(&incident, Cause::StackOverflow, Confidence::Certain, &["local variables of"]);
}

/// In a container's first process `abort` ends in SIGSEGV, and keeps its cause.
#[test]
fn aborts_as_process_one() {
    let lab = Lab::new();
    let incident = lab.record(c(&lab, "frees_twice").in_container());
    assert_verdict(&incident, Cause::HeapCorruption, Confidence::Certain, &["first process"]);
    assert_eq!(incident.verdict.tags, [Tag::Container]);
}

/// A signal from outside is no crash, whichever it is, and its sender is named.
#[test]
fn is_sent_a_signal() {
    let sent = [
        (Signal::SIGSEGV, Cause::Unknown),
        (Signal::SIGABRT, Cause::Abort),
        (Signal::SIGKILL, Cause::Killed),
    ];
    for (signal, cause) in sent {
        let lab = Lab::new();
        let mut segtrace = lab.start_watching(lab.watching(c(&lab, "waits")));
        send(signal, lab.paused_at("never"));
        segtrace.wait();
        let sender =
            format!("(pid {}, user 0, outside the job) sent it {signal}", std::process::id());
        assert_verdict(&lab.incident(), cause, Confidence::Certain, &[&sender]);
    }
}

/// An OOM kill names the limit and whose it was.
#[test]
fn outgrows_its_cgroup() {
    let (lab, cgroup) = (Lab::new(), Cgroup::with_memory(48 * MIB));
    let incident = lab.record(cgroup.confine(c(&lab, "hoards")));
    assert_verdict(
        &incident,
        Cause::OomKill,
        Confidence::Certain,
        &["limit of 48 MiB", cgroup.name()],
    );
}

/// A failed reservation is evidence for an unrelated fault, not its cause.
#[test]
fn crashes_after_a_failed_reservation() {
    let lab = Lab::new();
    let incident = lab.record(lab.scenario("shm.c", "fails_and_crashes").with_dev_shm("4m"));
    assert_verdict(
        &incident,
        Cause::NullDereference,
        Confidence::Certain,
        &["could not reserve 2 MiB"],
    );
}

/// Two runs of a crash share a signature and an entry in `list`; another crash has its own.
#[test]
fn repeats_are_grouped() {
    let lab = Lab::new();
    for scenario in ["calls_data", "calls_text", "calls_data"] {
        lab.watch(c(&lab, scenario));
    }
    let list = lab.run(lab.segtrace(["list", "--json"])).json()["crashes"].take();
    let counts: Vec<_> = list.as_array().unwrap().iter().map(|crash| &crash["count"]).collect();
    assert_eq!(counts, [1, 2]);
    assert_eq!(list[1]["patterns"][0]["kind"], "same-place");
}
