//! What keeps an always-on segtrace from filling the disk and the journal.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

use super::publisher::REMEMBERED;
use crate::host;
use crate::recorder::{Incident, IncidentId, Stage};
use crate::report::{Report, units};
use crate::service::say;
use crate::store::{Kind, RepeatLimit, Retention, Store, Summary};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// Beyond this size, remove the oldest profiles, and then the oldest incidents
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    max_size: u64,

    /// Remove incidents and profiles that are older
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_span)]
    max_age: Duration,

    /// Store a user's same crash this many times in a period, and only count the rest
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    max_repeats: u32,

    /// The period of --max-repeats
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_span)]
    repeat_period: Duration,
}

impl Limits {
    pub fn impose(self, store: &mut Store) -> Result<RepeatFilter> {
        let mut limit = RepeatLimit::new(self.max_repeats as usize, self.repeat_period);
        limit.recall(store, &host::describe().name, |summary| kind(summary, false));
        let retention = Retention { max_bytes: self.max_size, max_age: self.max_age };
        store.keep_within(retention, |message| say(format_args!("warning: {message}")))?;
        Ok(RepeatFilter { limit, standings: BTreeMap::new() })
    }
}

/// Lets through the incidents that are within `--max-repeats`.
pub struct RepeatFilter {
    limit: RepeatLimit,
    standings: BTreeMap<IncidentId, Standing>,
}

#[derive(PartialEq)]
enum Standing {
    /// Under this id.
    Admitted(String),
    /// It keeps its place and gets its amendments, whatever crash its stacks then show it to be.
    Stored,
    /// For now: its stacks, or an earlier failure, may yet make it another crash.
    Refused,
    Counted,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    Open,
    /// It was taken for a repeat at first, so its origin has not been printed.
    OpenedLate,
    Closed,
}

impl RepeatFilter {
    /// An incident takes its place as soon as it is known, so that a burst is not printed in full.
    pub fn judge(&mut self, store: &Store, incident: &Incident) -> Admission {
        let (report, is_settled) = (&incident.report, incident.stage == Stage::Settled);
        let kind = kind(&report.into(), incident.lacks_stacks);
        let before = self.standings.get(&incident.id);
        match before {
            Some(Standing::Counted) => return Admission::Closed,
            Some(Standing::Stored) => {
                self.limit.reclassify(&report.id, kind);
                return Admission::Open;
            }
            Some(Standing::Admitted(id)) if *id != report.id => self.limit.withdraw(id),
            _ => {}
        }
        let is_late = is_settled && before == Some(&Standing::Refused);
        let (standing, admission) = if self.limit.admit(store, &kind, &report.id, report.time) {
            let admission = if is_late { Admission::OpenedLate } else { Admission::Open };
            (
                if is_settled { Standing::Stored } else { Standing::Admitted(report.id.clone()) },
                admission,
            )
        } else if is_settled && !incident.awaits_stacks {
            self.count(store, report, &kind);
            (Standing::Counted, Admission::Closed)
        } else {
            (Standing::Refused, Admission::Closed)
        };
        self.standings.insert(incident.id, standing);
        if self.standings.len() > REMEMBERED {
            self.standings.pop_first();
        }
        admission
    }

    /// Follows the attempt to save an admitted report.
    pub fn settle(&mut self, store: &Store, report: &Report) {
        self.limit.settle(store, &report.id, report.owner());
    }

    /// Says so ever more rarely.
    fn count(&mut self, store: &Store, report: &Report, kind: &Kind) {
        let counted = self.limit.count(store, kind, report.time, report.owner());
        if let Some((id, count)) = counted.filter(|(_, count)| count.is_power_of_two()) {
            let (origin, repeats) = (&report.origin, units::counted(count, "repeat"));
            say(format_args!(
                "pid {} ({}) failed like {id}: {repeats} counted, not stored (--max-repeats)",
                origin.pid, origin.name
            ));
        }
    }
}

/// Users cannot read each other's reports, so each has a limit of their own.
fn kind(Summary { uid, verdict, signal, .. }: &Summary, lacks_stacks: bool) -> Kind {
    Kind {
        family: format!("{uid} {signal:?} {}", verdict.program),
        crash: (!lacks_stacks).then(|| format!("{uid} {}", verdict.signature)),
    }
}

fn parse_size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("give a size such as 500MB or 2GiB"))?;
    ensure!(size.0 > 0, "the size must be more than 0");
    Ok(size.0)
}

fn parse_span(text: &str) -> Result<Duration> {
    let span = humantime::parse_duration(text)?;
    ensure!(span >= Duration::from_secs(1), "the shortest is 1s");
    Ok(span)
}
