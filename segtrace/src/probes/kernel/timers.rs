//! Starts the timers that take samples. They count CPU time, so they need no hardware counter.

use anyhow::Result;
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};

use super::Kernel;

pub(crate) fn start(kernel: &mut Kernel, frequency: u32) -> Result<()> {
    let program = kernel.program::<PerfEvent>(super::load::SAMPLER)?;
    for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let period = SamplePolicy::Period(1_000_000_000 / u64::from(frequency.max(1)));
        program.attach(clock, PerfEventScope::AllProcessesOneCpu { cpu }, period, false)?;
    }
    Ok(())
}
