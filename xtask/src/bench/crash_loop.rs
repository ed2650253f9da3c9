//! The memory of `segtrace watch` while a program crashes again and again.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::usage::{anonymous_mb, maps_mb};
use super::{Bench, Benchmark, judge};
use crate::tools::python;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "crash-loop", needs_torch: false, programs: &[], measure };

const MOST_MB: f64 = 200.0;
const SECONDS: u64 = 20;
/// For the last incidents to be stored.
const AFTERWARDS: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(20);

fn measure(bench: &Bench) -> Result<bool> {
    let program = bench.compile("crash_loop.c", "crash_loop", &[])?;
    let library = bench.compile("crash_loop.c", "crash_loop.so", &["-shared", "-fPIC"])?;
    let mut met = true;
    for (what, crash, rate) in [
        ("stack overflows, 5 a second", "overflow", 5),
        ("stack overflows, 10 a second", "overflow", 10),
        ("stack overflows, with no pause", "overflow", 0),
        ("null dereferences, with no pause", "null", 0),
    ] {
        let mut job = bench.command(std::slice::from_ref(&program));
        job.args([crash, &rate.to_string(), &SECONDS.to_string()]);
        met &= measure_loop(bench, what, job)?;
    }
    let mut job = bench.command(&[python::interpreter(bench.sh)?, "-c".into()]);
    job.arg(format!("import ctypes; ctypes.CDLL({library:?}).crash_in_a_loop(0, 0, {SECONDS})"));
    Ok(met & measure_loop(bench, "workers of one Python job, with no pause", job)?)
}

fn measure_loop(bench: &Bench, what: &str, job: Command) -> Result<bool> {
    let mut segtrace = bench.watch_host(&[])?;
    let (job, start) = (bench.start("job", job)?, Instant::now());
    let mut peak: f64 = 0.0;
    segtrace.wait_until(|segtrace| {
        peak = peak.max(anonymous_mb(segtrace));
        thread::sleep(LOOK_EVERY);
        start.elapsed() > Duration::from_secs(SECONDS) + AFTERWARDS
    })?;
    let (mb, output) = (maps_mb(&segtrace) + peak, job.output());
    let crashes = output.trim().strip_prefix("crashes ").context("the loop did not finish")?;
    segtrace.stop()?;
    let figure = format!("{what} ({crashes} in {SECONDS} s): {mb:.0} MB at the peak");
    Ok(judge(&figure, &format!("at most {MOST_MB} MB"), mb <= MOST_MB))
}
