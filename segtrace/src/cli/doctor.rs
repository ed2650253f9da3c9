//! `segtrace doctor`: says what works on this host, and how to mend what does not.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::Result;
use serde::Serialize;

use crate::host::checks::{self, Check, Status};
use crate::probes;
use crate::probes::kernel::requirements;
use crate::views::inert;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    /// No check failed.
    ok: bool,
    checks: Vec<Check>,
}

pub(crate) fn run(args: &Args, output: &Path) -> Result<ExitCode> {
    let privileged = requirements::check_privilege().is_ok();
    let mut checks = probes::checks::run(privileged);
    checks.extend(checks::run(output, privileged));
    let findings =
        Findings { ok: checks.iter().all(|check| check.status != Status::Failed), checks };

    let mut out = anstream::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    } else {
        for Check { name, status, detail } in &findings.checks {
            let (word, colour) = match status {
                Status::Ok => ("ok", AnsiColor::Green),
                Status::Warning => ("warning", AnsiColor::Yellow),
                Status::Failed => ("FAILED", AnsiColor::Red),
                Status::Skipped => ("skipped", AnsiColor::BrightBlack),
            };
            let style = colour.on_default();
            writeln!(out, "{style}{word:8}{style:#} {name:14} {}", inert(detail))?;
        }
    }
    Ok(if findings.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
