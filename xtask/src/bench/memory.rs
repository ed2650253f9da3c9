//! The memory of `segtrace watch` beside a training job, and while it reports that job's crash.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;

use super::usage::{anonymous_mb, maps_mb};
use super::{Bench, Benchmark, judge};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "memory", needs_torch: true, programs: &[], measure };

const MOST_STEADY_MB: f64 = 80.0;
const MOST_PEAK_MB: f64 = 250.0;
/// The default window, which is full by then.
const FILL: Duration = Duration::from_secs(10);
const SPAN: Duration = Duration::from_secs(10);

fn measure(bench: &Bench) -> Result<bool> {
    let mut segtrace = bench.watch_host(&["--profile-every", "10s"])?;
    let job = bench.start_training()?;
    thread::sleep(FILL);
    let (mut steady, start) = (Vec::new(), Instant::now());
    segtrace.wait_until(|segtrace| {
        steady.push(anonymous_mb(segtrace));
        start.elapsed() > SPAN
    })?;
    ensure!(bench.profiles_of(job.pid()) > 0, "segtrace wrote no profile of the job");
    steady.sort_by(f64::total_cmp);
    let (maps, median, profiling) =
        (maps_mb(&segtrace), steady[steady.len() / 2], steady[steady.len() - 1]);

    job.signal(Signal::SIGSEGV)?;
    let mut reporting: f64 = 0.0;
    segtrace.wait_until(|segtrace| {
        reporting = reporting.max(anonymous_mb(segtrace));
        let output = segtrace.output();
        output
            .lines()
            .any(|it| it.contains("outcome=stored") && it.contains(&format!(" pid={} ", job.pid())))
    })?;
    println!(
        "  BPF maps {maps:.1} MB; processes {median:.1} MB, at most {profiling:.1} MB for a \
         profile and {reporting:.1} MB for the report"
    );
    let figures = [
        ("steady", maps + median, MOST_STEADY_MB),
        ("at the peak", maps + reporting.max(profiling), MOST_PEAK_MB),
    ];
    let met = figures.map(|(when, mb, most)| {
        judge(&format!("{mb:.1} MB {when}"), &format!("at most {most} MB"), mb <= most)
    });
    Ok(met == [true; 2])
}
