//! How much later a process of 100 threads dies when segtrace copies its stacks.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::samples::Samples;
use super::{Bench, Benchmark, job_source, judge};
use crate::tools::python;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "death-delay", needs_torch: false, programs: &[], measure };

const THREADS: usize = 100;
const LEAST_VALUES: usize = 256;
const RUNS: usize = 15;
const MOST_DELAY_MS: f64 = 20.0;

fn measure(bench: &Bench) -> Result<bool> {
    let native =
        [bench.compile("many_threads.c", "many_threads", &[&format!("-DTHREADS={THREADS}")])?];
    let python =
        [python::interpreter(bench.sh)?, job_source("many_values.py"), THREADS.to_string().into()];
    let without_values = compare(bench, &native, ["C, unwatched", "C, watched"], 0)?;
    Ok(compare(bench, &python, ["Python, unwatched", "Python, watched"], LEAST_VALUES)?
        && without_values)
}

fn compare(
    bench: &Bench,
    job: &[PathBuf],
    labels: [&'static str; 2],
    values: usize,
) -> Result<bool> {
    let [mut unwatched, mut watched] = labels.map(Samples::new);
    for _ in 0..RUNS {
        unwatched.add(time_to_die(bench.command(job))?);
        watched.add(time_to_die(bench.watching(job)?)?);
        let threads = &bench.report()?["origin"]["threads"];
        let taken = threads.as_array().map_or(0, Vec::len);
        ensure!(taken == THREADS, "segtrace took the stacks of only {taken} threads");
        let frames = threads[0]["frames"].as_array().into_iter().flatten();
        let taken: usize = frames.filter_map(|it| it["locals"].as_array()).map(Vec::len).sum();
        ensure!(taken >= values, "segtrace took only {taken} values");
    }
    unwatched.print();
    watched.print();
    let delay = watched.median() - unwatched.median();
    let target = format!("at most {MOST_DELAY_MS} ms");
    Ok(judge(&format!("{delay:.1} ms later"), &target, delay <= MOST_DELAY_MS))
}

fn time_to_die(mut job: Command) -> Result<Duration> {
    let output = job.output()?;
    let nanoseconds = String::from_utf8_lossy(&output.stdout).trim().parse();
    let failed = || format!("the job failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Duration::from_nanos(nanoseconds.with_context(failed)?))
}
