//! Options from `SEGTRACE_*` variables.

use segtrace_tests::{Lab, Program, assert_mentions, tools};

fn segtrace(lab: &Lab, command: &str) -> Program {
    Program::new(tools::segtrace()).arg(command).env("SEGTRACE_OUTPUT", lab.output())
}

/// Variables alone set up a watch, and `show` looks in the same folder.
#[test]
fn variables_alone_set_up_a_watch() {
    let lab = Lab::new();
    let job = lab.scenario("faults.c", "segfault");
    let watch = segtrace(&lab, "watch")
        .env("SEGTRACE_ALL", "true")
        .env("SEGTRACE_USER", "")
        .env("SEGTRACE_WINDOW", "3s")
        .env("SEGTRACE_MAX_REPEATS", "100000");
    let mut watch = lab.start_watching(watch);
    let incident = lab.wait_for_incident_of(lab.run(job).pid);
    assert_mentions(&watch.stop(), &["with history for every process"]);
    assert_eq!(incident.window_ns, 3_000_000_000);
    lab.run(segtrace(&lab, "show").arg(&incident.id)).success();
}

/// A bad value is refused in one line that names its variable, also where only its use shows it.
#[test]
fn a_bad_value_names_its_variable() {
    let lab = Lab::new();
    std::fs::write(lab.path("file"), "").unwrap();
    for (variable, value, status) in [
        ("SEGTRACE_ALL", "maybe", 2),
        ("SEGTRACE_FREQUENCY", "-1", 2),
        ("SEGTRACE_MAX_AGE", "long", 2),
        ("SEGTRACE_MAX_REPEATS", "many", 2),
        ("SEGTRACE_MAX_SIZE", "much", 2),
        ("SEGTRACE_ON_INCIDENT", "no-such,program", 1),
        ("SEGTRACE_ON_INCIDENT_TIMEOUT", "soon", 2),
        ("SEGTRACE_PRINT_REPORTS", "maybe", 2),
        ("SEGTRACE_PROFILE_EVERY", "often", 2),
        ("SEGTRACE_REPEAT_PERIOD", "long", 2),
        ("SEGTRACE_VERBOSE", "maybe", 2),
        ("SEGTRACE_WINDOW", "soon", 2),
        ("SEGTRACE_USER", "no-such-user", 1),
        ("SEGTRACE_CGROUP", "/no/such/cgroup", 1),
        ("SEGTRACE_OUTPUT", "file/incidents", 1),
    ] {
        let run = lab.run(segtrace(&lab, "watch").env(variable, value));
        assert_eq!((run.status, run.stderr.lines().count()), (status, 1), "{variable}");
        assert_mentions(&run.stderr, &[variable, value]);
    }
}

/// The command line wins wherever the option stands, and over a variable that conflicts with it. A
/// flag that is off conflicts with nothing, and only a variable's list has commas.
#[test]
fn the_command_line_wins() {
    let lab = Lab::new();
    std::fs::write(lab.path("file"), "").unwrap();
    // Each case ends in a refusal, which shows how it was understood.
    for (variables, line, ending) in [
        ("ALL=1 USER=a", "watch", "'--user' (set by SEGTRACE_ALL and SEGTRACE_USER)"),
        ("", "watch --all --user a", "cannot be used with '--user'"),
        (
            "ALL=0 USER=0,a,",
            "watch",
            "no user a: give --user a name or a uid (set by SEGTRACE_USER)",
        ),
        ("ALL=1 USER=b", "watch --user 0,a", "no user 0,a: give --user a name or a uid"),
        ("USER=a OUTPUT=file/b", "watch --all", "--output (set by SEGTRACE_OUTPUT)"),
        (
            "WINDOW=bad OUTPUT=b",
            "--output file/a watch --window 1s",
            "another folder with --output",
        ),
        ("FREQUENCY=7", "--frequency 0 watch --profile-every 1m", "give a --frequency above 0"),
        ("WINDOW=bad ALL=bad OUTPUT=none", "show", "--output (set by SEGTRACE_OUTPUT)"),
    ] {
        let variables = variables.split_whitespace().filter_map(|it| it.split_once('='));
        let program = Program::new(tools::segtrace()).args(line.split(' '));
        let run = lab.run(variables.fold(program, |program, (name, value)| {
            program.env(&format!("SEGTRACE_{name}"), value)
        }));
        assert!(
            run.status > 0 && run.stderr.trim_end().ends_with(ending),
            "{line}: {}",
            run.stderr
        );
    }
}
