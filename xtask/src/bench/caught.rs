//! What watching adds to exceptions that are caught.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::samples::Samples;
use super::{Bench, Benchmark, job_source, judge};
use crate::tools::python;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "caught", needs_torch: false, programs: &[], measure };

const RUNS: usize = 11;
/// Two runs of the same job differ by about this much.
const MOST_RATIO: f64 = 1.02;

fn measure(bench: &Bench) -> Result<bool> {
    let job = [python::interpreter(bench.sh)?, job_source("catch.py")];
    let (mut unwatched, mut watched) = (Samples::new("unwatched"), Samples::new("watched"));
    for _ in 0..RUNS {
        unwatched.add(time_as_rank(bench.command(&job))?);
        watched.add(time_as_rank(bench.watching(&job)?)?);
        ensure!(bench.report()?["kind"] == "exception", "segtrace missed the uncaught one");
    }
    unwatched.print();
    watched.print();
    let ratio = watched.least() / unwatched.least();
    let target = format!("at most {MOST_RATIO} times");
    Ok(judge(&format!("{ratio:.3} times as long"), &target, ratio <= MOST_RATIO))
}

fn time_as_rank(mut job: Command) -> Result<Duration> {
    let output = job.env("RANK", "0").env("WORLD_SIZE", "2").output()?;
    Ok(Duration::from_nanos(String::from_utf8(output.stdout)?.trim().parse()?))
}
