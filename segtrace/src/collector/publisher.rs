//! Has each incident's report made, and then prints it and stores it, or counts it as a repeat.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use super::Settings;
use super::outbox::Outbox;
use super::repeats::{Kind, RepeatLimit};
use crate::diagnosis::{self, Facts, Samples};
use crate::model::BootTime;
use crate::recorder::{Incident, IncidentId, ProcessId, Stage};
use crate::report::{Count, JobOutcome, Report, Verdict, units};
use crate::service::{log, say};
use crate::store::{self, News};
use crate::views::text;

/// Nothing is counted as the repeat of a report that is gone. The folder has this long to tell.
const LOOK_WITHIN: Duration = Duration::from_secs(1);
/// For one kind. A crash loop that is faster goes without.
const LOOKS_A_SECOND: usize = 8;

pub(crate) struct Publisher {
    pub outbox: Outbox,
    limit: Option<RepeatLimit>,
    print_reports: bool,
    open: HashMap<IncidentId, Open>,
    queue: VecDeque<(Incident, Samples, Facts)>,
    /// A repeat that waits for a look at the folder, until a deadline. The queue waits behind it.
    doubtful: Option<(Incident, Report, BootTime)>,
    /// The kinds that were looked for lately; none while a look is unanswered.
    looked_for: Option<Vec<(Kind, BootTime)>>,
    repeats: Vec<IncidentId>,
    pub had_incident: bool,
}

/// An incident that may be amended.
struct Open {
    origin_pid: u32,
    id: String,
    /// Of the processes that were alive when the origin became known.
    resident_bytes: HashMap<u32, Count>,
    /// How many have gone to the store.
    revisions: u32,
    is_repeat: bool,
    /// Of its [`Incident::repeats`].
    repeats_counted: u64,
    /// The verdict that has been printed.
    told: Option<Verdict>,
}

impl Publisher {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let mut publisher = Self {
            outbox: Outbox::start(settings)?,
            limit: settings.limits.map(|limits| limits.on_repeats()),
            print_reports: settings.print_reports,
            open: HashMap::new(),
            queue: VecDeque::new(),
            doubtful: None,
            looked_for: Some(Vec::new()),
            repeats: Vec::new(),
            had_incident: false,
        };
        while let Some(news) = publisher.outbox.writer.try_next() {
            publisher.hear(news);
        }
        Ok(publisher)
    }

    /// Whether the incident's origin is news, so that its [`Facts`] need the processes' memory.
    pub(crate) fn is_new(&self, incident: &Incident) -> bool {
        self.open.get(&incident.id).is_none_or(|it| it.origin_pid != incident.record.origin.pid)
    }

    pub(crate) fn publish(&mut self, incident: Incident, samples: Samples, facts: Facts) {
        self.queue.push_back((incident, samples, facts));
        self.advance(BootTime::now(), false);
    }

    /// With `last`, nothing more is waited for.
    pub(crate) fn advance(&mut self, now: BootTime, last: bool) {
        loop {
            if let Some((incident, report, _)) = self.doubtful.take_if(|it| last || it.2 <= now) {
                self.decide(incident, report, None);
            }
            let next = self.doubtful.is_none().then(|| self.queue.pop_front()).flatten();
            let Some((mut incident, samples, facts)) = next else { break };
            if let Some(report) = self.build(&mut incident, samples, facts) {
                self.decide(incident, report, (!last).then_some(now));
            }
        }
        self.outbox.advance(now);
    }

    /// Amends the reports of the jobs that have ended since they were stored.
    pub(crate) fn note_outcomes(&mut self, outcome_of: impl Fn(ProcessId) -> Option<JobOutcome>) {
        while let Some((incident, report, outcome)) = self.outbox.outcomes.take_ended(&outcome_of) {
            let report = diagnosis::with_outcome(report, outcome);
            self.open.entry(incident).and_modify(|open| open.revisions = report.revision);
            self.outbox.send_outcome(&report);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<BootTime> {
        self.doubtful.iter().map(|it| it.2).chain(self.outbox.next_deadline()).min()
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.doubtful.is_some()
    }

    /// The incidents that were counted and not stored since the last call.
    pub(crate) fn take_repeats(&mut self) -> Vec<IncidentId> {
        std::mem::take(&mut self.repeats)
    }

    pub(crate) fn forget_all_but(&mut self, open: &HashSet<IncidentId>) {
        if self.doubtful.is_none() {
            self.open.retain(|id, _| open.contains(id));
        }
    }

    pub(crate) async fn finish(&mut self) {
        self.outbox.finish(self.limit.as_mut()).await;
    }

    pub(crate) fn hear(&mut self, news: News) {
        match (&mut self.limit, news) {
            (Some(limit), News::Recalled(summaries)) => limit.recall(summaries),
            (Some(limit), News::Gone(ids)) => {
                ids.iter().for_each(|id| limit.withdraw(id));
                self.looked_for.get_or_insert_default();
                if let Some((incident, report, _)) = self.doubtful.take() {
                    let kind = Kind::of(&(&report).into(), incident.lacks_stacks);
                    self.looked_for.get_or_insert_default().push((kind, BootTime::now()));
                    self.decide(incident, report, None);
                }
            }
            (limit, news) => self.outbox.hear(news, limit.as_mut()),
        }
    }

    /// None for an amendment of a repeat, or with nothing new.
    fn build(&mut self, incident: &mut Incident, samples: Samples, facts: Facts) -> Option<Report> {
        let (origin, time) = (&incident.record.origin, incident.record.time);
        if self.is_new(incident) {
            let open = Open {
                origin_pid: origin.pid,
                id: store::new_id(time, &facts.host.name, &origin.name, origin.pid),
                resident_bytes: facts.resident_bytes.clone(),
                revisions: 0,
                is_repeat: false,
                repeats_counted: 0,
                told: None,
            };
            let replaced = self.open.insert(incident.id, open);
            self.limit
                .as_mut()
                .zip(replaced)
                .into_iter()
                .for_each(|(it, old)| it.withdraw(&old.id));
        }
        let open = self.open.get(&incident.id).filter(|open| !open.is_repeat)?;
        if open.revisions != 0 && !incident.has_news {
            return None;
        }
        let (id, resident_bytes) = (open.id.clone(), open.resident_bytes.clone());
        let facts = Facts { id, revision: open.revisions + 1, resident_bytes, ..facts };
        Some(diagnosis::build_report(std::mem::take(&mut incident.record), samples, facts))
    }

    /// An incident takes its place as soon as it is known, so that a burst is not printed in full.
    /// A repeat may wait for a look at the folder if the time `now` is given.
    fn decide(&mut self, incident: Incident, report: Report, now: Option<BootTime>) {
        let (Some(limit), Some(open)) = (&mut self.limit, self.open.get_mut(&incident.id)) else {
            return self.accept(&incident, &report);
        };
        let kind = Kind::of(&(&report).into(), incident.lacks_stacks);
        if open.revisions != 0 {
            limit.reclassify(&report.id, kind);
            return self.accept(&incident, &report);
        }
        if limit.admit(&kind, &report.id, report.time, incident.was_crowded_out) {
            return self.accept(&incident, &report);
        }
        // Its stacks, or an earlier failure, may yet make it another crash.
        if incident.stage == Stage::Known || incident.awaits_stacks || incident.will_be_retried {
            return;
        }
        if let (Some(now), Some(looked_for)) = (now, &mut self.looked_for) {
            looked_for.retain(|(_, time)| now.since(*time) < Duration::from_secs(1));
            if looked_for.iter().filter(|(other, _)| *other == kind).count() < LOOKS_A_SECOND {
                self.outbox.writer.look_for(limit.stored_like(&kind));
                (self.doubtful, self.looked_for) =
                    (Some((incident, report, now + LOOK_WITHIN)), None);
                return;
            }
        }
        open.is_repeat = true;
        self.repeats.push(incident.id);
        self.count(&incident, &report, 1);
        self.outbox.announce_repeat(&incident, &report);
    }

    /// Counts `own` repeats, and those that the incident stands for and that are not counted yet.
    fn count(&mut self, incident: &Incident, report: &Report, own: u64) -> Option<()> {
        let counted = &mut self.open.get_mut(&incident.id)?.repeats_counted;
        let others = incident.repeats.saturating_sub(std::mem::replace(counted, incident.repeats));
        let more = Some(own + others).filter(|&more| more != 0)?;
        self.outbox.count_unannounced(report, others);
        let kind = Kind::of(&report.into(), incident.lacks_stacks);
        let first = self.limit.as_mut()?.count(&kind, report.time, more)?;
        let repeats = first.repeats?;
        let count = repeats.count.get();
        // Ever more rarely.
        if count.leading_zeros() != count.saturating_sub(more).leading_zeros() {
            let (pid, repeats) = (report.origin.pid, units::counted(count, "repeat"));
            say(format_args!(
                "pid {pid} failed like {}: {repeats} counted, not stored (--max-repeats)",
                first.id
            ));
        }
        first.is_stored.then(|| self.outbox.send_count(&first.id, report.owner(), repeats))
    }

    fn accept(&mut self, incident: &Incident, report: &Report) {
        let Some(open) = self.open.get_mut(&incident.id) else { return };
        let (told, options) = (open.told.replace(report.verdict.clone()), text::Options::default());
        let print = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            self.print_reports.then(|| log::print_report(write));
        };
        match &told {
            Some(told) if incident.stage == Stage::Settled => {
                print(&|out| text::write_news(report, told, out));
            }
            _ => {
                print(&|out| writeln!(out).and_then(|()| text::write_origin(report, &options, out)))
            }
        }
        if incident.stage == Stage::Settled {
            if open.revisions == 0 {
                print(&|out| text::write_aftermath(report, &options, out));
            }
            (open.revisions, self.had_incident) = (report.revision, true);
            self.outbox.send_report(incident, report);
            if !incident.awaits_stacks {
                self.count(incident, report, 0);
            }
        }
    }
}
