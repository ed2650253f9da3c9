//! The time that `segtrace list` takes for many incidents of many hosts.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde_json::{Value, json};

use super::samples::Samples;
use super::{Bench, Benchmark, job_source, judge};

pub const BENCHMARK: Benchmark =
    Benchmark { name: "list", needs_torch: true, programs: &[], measure };

const FILES: [&str; 2] = ["report.json", "summary.json"];
const INCIDENTS: usize = 10_000;
const HOSTS: usize = 8;
const KINDS: usize = 100;
const RUNS: usize = 5;
const BELOW_MS: f64 = 2000.0;

fn measure(bench: &Bench) -> Result<bool> {
    let real = record(bench)?;
    println!("  {INCIDENTS} reports of {} KiB each", real[0].len() / 1024);
    let files = (0..INCIDENTS).map(|index| store_copy(bench, &real, index));
    let files = files.collect::<Result<Vec<_>>>()?.concat();
    nix::unistd::syncfs(File::open(bench.path("many"))?)?;
    let list = |options: &[&str]| -> Result<Vec<u8>> {
        let mut command = bench.command(std::slice::from_ref(&bench.segtrace));
        let output = command.args(["list", "many"]).args(options).output()?;
        ensure!(output.status.success() && output.stderr.is_empty(), "list failed: {output:?}");
        Ok(output.stdout)
    };
    check(&serde_json::from_slice(&list(&["--json"])?)?)?;

    let mut all = ["text", "JSON", "text, read from disk"].map(Samples::new);
    let ways: [(&[&str], &[PathBuf]); 3] = [(&[], &[]), (&["--json"], &[]), (&[], &files)];
    for (samples, (options, uncached)) in all.iter_mut().zip(ways) {
        for _ in 0..RUNS {
            for file in uncached {
                posix_fadvise(File::open(file)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
            }
            let start = Instant::now();
            list(options)?;
            samples.add(start.elapsed());
        }
        samples.print();
    }
    let slowest = all.iter().map(Samples::median).fold(0.0, f64::max);
    Ok(judge(&format!("{slowest:.0} ms"), &format!("under {BELOW_MS} ms"), slowest < BELOW_MS))
}

/// The [`FILES`] of a rank whose DataLoader worker crashes.
fn record(bench: &Bench) -> Result<[String; 2]> {
    let decoder = bench.compile("timed_fault.c", "libdecoder.so", &["-shared", "-fPIC"])?;
    let job = [bench.torch_program("python")?, job_source("lose_a_worker.py"), decoder];
    let mut command = bench.watching(&job)?;
    command.envs([("MASTER_ADDR", "node0"), ("MASTER_PORT", "29500"), ("RANK", "0")]);
    command.env("WORLD_SIZE", HOSTS.to_string()).output()?;
    let folder = bench.sh.read_dir(bench.path("incidents"))?.pop();
    let folder = folder.context("segtrace stored no incident")?;
    let [report, summary] = FILES.map(|name| fs::read_to_string(folder.join(name)));
    Ok([report?, summary?])
}

/// Each run of the job fails on every host, a minute after the last run and at the same address.
fn store_copy(bench: &Bench, real: &[String; 2], index: usize) -> Result<[PathBuf; 2]> {
    let (run, host) = (index / HOSTS, index % HOSTS);
    let minute = format!("2026-01-01T{:02}:{:02}", run / 60, run % 60);
    let id = format!("incident-{index}");
    let [mut report, mut summary] = real.clone();
    for (before, value) in [
        ("\"id\": ", json!(id)),
        ("\"time\": ", json!(format!("{minute}:5{host}Z"))),
        ("\"name\": ", json!(format!("node{host}"))),
        ("\"boot_id\": ", json!(format!("boot{host}"))),
        ("\"ranks\": [\n      ", json!(host)),
        ("\"started\": ", json!(format!("{minute}:00Z"))),
        ("\"signature\": ", json!(format!("{:012x}", index % KINDS))),
    ] {
        // Edited as text, which keeps the order of the keys.
        replace(&mut report, before, &value)?;
        replace(&mut summary, &before.replace([' ', '\n'], ""), &value)?;
    }
    // As in segtrace/src/store/summary.rs. With a wrong one, `list` would parse every report whole.
    let facts = summary.split_once("\"summary\":").and_then(|it| it.1.strip_suffix('}'));
    let checked = [
        format!("1 {} ", report.len()).as_bytes(),
        &report.as_bytes()[..report.len().min(8 << 10)],
        facts.context("no summary")?.as_bytes(),
    ]
    .concat();
    replace(&mut summary, "\"checksum\":", &json!(crc32fast::hash(&checked)))?;
    let files = FILES.map(|name| bench.path("many").join(&id).join(name));
    bench.sh.write_file(&files[0], report)?;
    bench.sh.write_file(&files[1], summary)?;
    Ok(files)
}

/// Replaces the value that follows the first `before`.
fn replace(json: &mut String, before: &str, value: &Value) -> Result<()> {
    let start = json.find(before).with_context(|| format!("no {before}"))? + before.len();
    let length = json[start..].find([',', '\n', ']', '}']).unwrap_or(0);
    json.replace_range(start..start + length, &value.to_string());
    Ok(())
}

fn check(listed: &Value) -> Result<()> {
    let sizes = |key: &str| -> Vec<_> {
        let groups = listed[key].as_array().into_iter().flatten();
        groups.map(|group| group["incidents"].as_array().map_or(0, Vec::len)).collect()
    };
    ensure!(sizes("crashes") == [INCIDENTS / KINDS; KINDS], "list grouped the crashes wrongly");
    ensure!(sizes("jobs") == [HOSTS; INCIDENTS / HOSTS], "list joined the jobs wrongly");
    Ok(())
}
