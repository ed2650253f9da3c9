//! The program of the probes can be preempted by another run of itself.

use std::fs;

use segtrace_tests::{Frames, Lab, Machine, Timeline, fixture, tools};

use super::WATCH_THE_JOB;

/// A thread takes the CPU from one whose stack is being taken, and has its own taken. Each is whole.
#[test]
#[ignore = "boots a virtual machine"]
fn two_threads_on_one_cpu_have_their_stacks_taken() {
    let lab = Lab::new();
    let mut machine = Machine::new(&lab);
    let library = lab.library("preempted.c", &[]);
    machine.add_program(&library);
    machine.add_python("preempted.py");
    machine.add_kernel_argument("preempt=full");
    let job = [tools::python(), "-S".into(), fixture("preempted.py"), library];
    let job = job.map(|word| word.display().to_string()).join(" ");
    let kernel = tools::provided("SEGTRACE_TEST_NEW_KERNEL");
    machine.boot(&kernel, &format!("JOB='{job}'{WATCH_THE_JOB}"));

    eprintln!("{}", fs::read_to_string(lab.path("stderr")).unwrap());
    assert_eq!(lab.told::<u32>("preemptions"), 2);
    let incident = lab.incident();
    let calls = incident.cuda_calls();
    assert_eq!(calls.len(), 4);
    for (event, call) in calls {
        let stack = call.stack.as_ref().unwrap_or_else(|| panic!("no stack in {event:?}"));
        if event.tid == incident.origin.pid {
            stack.assert_calls(&["allocate_first", "twice", "slow", "<module>"]);
        } else {
            stack.assert_calls(&["allocate_second", "twice", "hasty"]);
        }
    }
}
