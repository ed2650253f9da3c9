//! The host is never harmed. Whatever could crash or stop a kernel runs in a virtual machine.

mod copies;
mod file_systems;
mod preemption;

/// A machine's script: watches the job `$JOB` from its pause at `loaded` to its end.
const WATCH_THE_JOB: &str = r#"
$JOB & job=$!
until grep -qs ^loaded= told || ! kill -0 $job; do sleep 0.1; done
TMPDIR=. segtrace --pid $job --output incidents $OPTIONS 2> stderr &
until grep -qs 'segtrace: watching' stderr || ! kill -0 $!; do sleep 0.1; done
touch resume-loaded
wait $!
"#;
