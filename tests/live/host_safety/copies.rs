//! Some kernels take a lock to copy user memory to anywhere but the thread's own stack.

use std::collections::HashSet;
use std::fs;

use segtrace_tests::{Frames, Incident, Lab, Machine, assert_mentions, tools};

use super::WATCH_THE_JOB;

const KERNEL_STACK_BYTES: u64 = 16 << 10;

/// The functions of the job in which samples found it.
fn sampled(incident: &Incident) -> Vec<&'static str> {
    let frames = &incident.profile.as_ref().expect("there are no samples").frames;
    let is_sampled = |name: &&str| frames.iter().any(|it| it.function.as_deref() == Some(name));
    ["main", "compute", "call_the_kernel"].into_iter().filter(is_sampled).collect()
}

/// With that precaution every copy goes to the thread's stack, as the kernel's own tracer sees it.
/// A kernel from before 6.5 that has the fix is found to need none.
#[test]
#[ignore = "boots a virtual machine"]
fn no_copy_leaves_the_threads_stack() {
    const BEFORE: &str = "segtrace doctor > doctor
mount -t tracefs tracefs /sys/kernel/tracing; tracing=/sys/kernel/tracing
echo 16384 > $tracing/buffer_size_kb
echo 'p:copy copy_from_user_nofault to=%di' > $tracing/kprobe_events
echo 1 > $tracing/events/kprobes/copy/enable
export SEGTRACE_WITHOUT_HOOKS=direct_copies; OPTIONS='--frequency 199'";
    const AFTER: &str = "grep -e -$job $tracing/trace | sed 's/.*to=0x//' | sort -u > destinations";
    let lab = Lab::new();
    let machine = Machine::new(&lab);
    let job = lab.compile("both_modes.c", "both_modes", &[]);
    machine.add_program(&job);
    let job = format!("JOB='{} works_and_crashes'", job.display());
    let kernel = tools::provided("SEGTRACE_TEST_OLD_KERNEL");
    machine.boot(&kernel, &[BEFORE, &job, WATCH_THE_JOB, AFTER].join("\n"));

    let read = |name: &str| fs::read_to_string(lab.path(name)).unwrap();
    eprintln!("{}{}", read("doctor"), read("stderr"));
    let stack_of = |address| u64::from_str_radix(address, 16).unwrap() / KERNEL_STACK_BYTES;
    let destinations = read("destinations");
    assert_eq!(destinations.lines().map(stack_of).collect::<HashSet<_>>().len(), 1);
    let incident = lab.incident();
    incident.failing_thread().assert_innermost(&["store", "crash", "works_and_crashes", "main"]);
    assert!(sampled(&incident).starts_with(&["main", "compute"]));
    assert_mentions(&read("doctor"), &["take no lock"]);
}

/// A Python crash is whole with the precaution, and both the report and `doctor` tell of it.
#[test]
fn the_precaution_costs_no_frame() {
    let lab = Lab::new();
    let careful =
        |program: segtrace_tests::Program| program.env("SEGTRACE_WITHOUT_HOOKS", "direct_copies");
    lab.resume("ready");
    let incident = lab.record(careful(lab.python("faults_later.py")));
    incident.failing_thread().assert_calls(&["load_batch", "train", "<module>"]);
    let loss = ["time in the kernel is not sampled"];
    assert_mentions(&incident.notes.concat(), &loss);
    assert_mentions(&lab.run(careful(lab.segtrace(["doctor"]))).success(), &loss);
}
