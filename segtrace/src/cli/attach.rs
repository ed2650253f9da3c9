//! `segtrace --pid PID`: watches running processes until they end.

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::collector::signals::{self, STOP, Signals};
use crate::collector::{self, Collector, Settings};
use crate::live;
use crate::service::{log, say};

const RECORDED_AN_INCIDENT: u8 = 3;

pub(crate) fn run(ids: &[u32], settings: &Settings) -> Result<ExitCode> {
    let mut pids = ids.iter().map(|&id| live::process_of(id)).collect::<Result<Vec<_>>>()?;
    pids.sort_unstable();
    pids.dedup();
    signals::block(&STOP)?;
    super::start_log()?;
    collector::block_on(async {
        let stop = Signals::listen(&STOP)?;
        let mut collector = Collector::start(settings)?;
        if let [pid, ..] = collector.watch(&pids, true).await?[..] {
            bail!("process {pid} has already ended: attach while the job is running");
        }
        let names: Vec<String> = pids.iter().map(u32::to_string).collect();
        let (count, output) = (collector.live_pids().count(), settings.output.display());
        let processes = if count == 1 { "process" } else { "processes" };
        say(format_args!(
            "watching pid {} ({count} {processes}); incidents go to {output}",
            names.join(", ")
        ));
        collector
            .run_until(stop.next(), |collector| collector.live_pids().next().is_none())
            .await
            .transpose()?;
        let recorded = collector.finish(collector::UNHURRIED).await;
        log::flush(log::FLUSH_WITHIN);
        Ok(if recorded { ExitCode::from(RECORDED_AN_INCIDENT) } else { ExitCode::SUCCESS })
    })
}
