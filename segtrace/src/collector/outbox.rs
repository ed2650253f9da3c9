//! Hands reports to the store's writer, and tells what has become of them.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use super::Settings;
use super::outcomes::AwaitedOutcomes;
use super::repeats::RepeatLimit;
use crate::model::BootTime;
use crate::recorder::{Incident, IncidentId};
use crate::report::Report;
use crate::service::{Announcer, Notice, Outcome, log, say};
use crate::store::{News, Parcel, REPORT_FILE, Repeats, Writer};
use crate::views::{self, text};

/// After this long the log tells of a report that is still not written.
const STORE_WITHIN: Duration = Duration::from_secs(10);
/// How long segtrace's exit waits for a folder that does not answer.
const FLUSH_WITHIN: Duration = Duration::from_secs(20);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Outbox {
    pub writer: Writer,
    pub announcer: Option<Announcer>,
    pub outcomes: AwaitedOutcomes,
    print_reports: bool,
    /// By id.
    unstored: HashMap<String, Unstored>,
    may_warn_at: BootTime,
}

struct Unstored {
    incident: IncidentId,
    revision: u32,
    owner: (u32, u32),
    awaits_stacks: bool,
    /// No revision of it is stored yet.
    is_new: bool,
    on_success: Notice,
    /// With its deadline; none once it has been told.
    on_failure: Option<(Notice, BootTime)>,
}

impl Outbox {
    pub(crate) fn start(settings: &Settings) -> Result<Self> {
        Ok(Self {
            writer: Writer::start(&settings.output, settings.limits.map(|it| it.on_the_store()))?,
            announcer: None,
            outcomes: AwaitedOutcomes::default(),
            print_reports: settings.print_reports,
            unstored: HashMap::new(),
            may_warn_at: BootTime::default(),
        })
    }

    pub(crate) fn send_report(&mut self, incident: &Incident, report: &Report) {
        let (id, revision, owner) = (&report.id, report.revision, report.owner());
        let earlier = self.unstored.remove(id);
        let path = self.writer.path.join(id).join(REPORT_FILE);
        let unstored = Unstored {
            incident: incident.id,
            revision,
            owner,
            awaits_stacks: incident.awaits_stacks,
            is_new: earlier.map_or(revision == 1, |earlier| earlier.is_new),
            on_success: Notice::new(incident, report, Outcome::Stored(path)),
            on_failure: Some((
                Notice::new(incident, report, Outcome::Error),
                BootTime::now() + STORE_WITHIN,
            )),
        };
        self.unstored.insert(id.clone(), unstored);
        let parcel = views::incident_files(report).and_then(|files| {
            let json = files.iter().find(|(name, _)| *name == REPORT_FILE);
            self.outcomes.note(incident.id, incident.root, report, json.map_or(&[], |it| &it.1))?;
            Parcel::report(id, revision, owner, files)
        });
        match parcel {
            Ok(parcel) => self.writer.write(parcel),
            Err(error) => self.give_up(id, &error.to_string()),
        }
    }

    /// For a revision that tells only what has become of the job.
    pub(crate) fn send_outcome(&mut self, report: &Report) {
        let (id, revision) = (&report.id, report.revision);
        let files = views::incident_files(report);
        let parcel = files.and_then(|files| Parcel::report(id, revision, report.owner(), files));
        match self.unstored.get_mut(id) {
            Some(unstored) => {
                unstored.revision = revision;
                self.send(parcel);
            }
            None => self.send(parcel.map(Parcel::only_if_stored)),
        }
    }

    pub(crate) fn send_count(&mut self, id: &str, owner: (u32, u32), repeats: Repeats) {
        self.send(Parcel::repeats(id, owner, repeats));
    }

    pub(crate) fn send_profile(&mut self, report: &Report) {
        let mut pprof = Vec::new();
        let written = views::pprof::write(report, &mut pprof);
        self.send(written.and_then(|()| Parcel::profile(&report.id, report.owner(), pprof)));
    }

    fn send(&mut self, parcel: std::io::Result<Parcel>) {
        match parcel {
            Ok(parcel) => self.writer.write(parcel),
            Err(error) => {
                self.warn(&format!("a profile, a count or an outcome is not stored: {error}"))
            }
        }
    }

    pub(crate) fn announce_repeat(&mut self, incident: &Incident, report: &Report) {
        self.announce(incident.id, Notice::new(incident, report, Outcome::Repeat), false);
    }

    /// For repeats that have no line in the log.
    pub(crate) fn count_unannounced(&self, report: &Report, repeats: u64) {
        self.announcer.iter().for_each(|it| it.count_repeats(report.verdict.cause, repeats));
    }

    pub(crate) fn hear(&mut self, news: News, limit: Option<&mut RepeatLimit>) {
        match news {
            News::Stored { id, revision } => {
                let counted = limit.and_then(|limit| limit.note_stored(&id));
                let owner = self.unstored.get(&id).map(|unstored| unstored.owner);
                if let Some((repeats, owner)) = counted.zip(owner) {
                    self.send_count(&id, owner, repeats);
                }
                self.on_stored(&id, revision);
            }
            News::Failed { id, error } => self.on_failure(&id, &format!("{error:#}")),
            News::Dropped { id } => {
                if self.unstored.get(&id).is_some_and(|unstored| unstored.is_new) {
                    limit.into_iter().for_each(|limit| limit.withdraw(&id));
                }
                self.give_up(&id, "too many reports wait for the output folder");
            }
            News::Warning(text) => self.warn(&text),
            News::Recalled(_) | News::Gone(_) | News::Flushed => {}
        }
    }

    fn on_stored(&mut self, id: &str, revision: u32) {
        let Some(unstored) = self.unstored.get_mut(id) else { return };
        if !std::mem::take(&mut unstored.is_new) {
            say(format_args!("amended {id} (revision {revision})"));
        } else if self.print_reports {
            log::print_report(|out| text::write_location(&self.writer.path.join(id), out));
        }
        if unstored.revision == revision
            && let Some(Unstored { incident, on_success, awaits_stacks, .. }) =
                self.unstored.remove(id)
        {
            self.announce(incident, on_success, awaits_stacks);
        }
    }

    fn on_failure(&mut self, id: &str, why: &str) {
        let Some(unstored) = self.unstored.get_mut(id) else { return };
        let Some((notice, _)) = unstored.on_failure.take() else { return };
        say(format_args!("revision {} of {id} is not stored yet: {why}", unstored.revision));
        // An earlier revision may have been stored while this one waited, and not be told of yet.
        let notice = if unstored.is_new { notice } else { unstored.on_success.clone() };
        let (incident, awaits_stacks) = (unstored.incident, unstored.awaits_stacks);
        self.announce(incident, notice, awaits_stacks);
    }

    fn give_up(&mut self, id: &str, why: &str) {
        let Some(unstored) = self.unstored.remove(id) else { return };
        say(format_args!("revision {} of {id} is not stored: {why}", unstored.revision));
        let on_failure = unstored.on_failure.map(|(notice, _)| notice);
        if let Some(notice) = if unstored.is_new { on_failure } else { Some(unstored.on_success) } {
            self.announce(unstored.incident, notice, false);
        }
    }

    fn announce(&mut self, incident: IncidentId, notice: Notice, awaits_stacks: bool) {
        if let Some(announcer) = &mut self.announcer {
            announcer.take(incident, notice, awaits_stacks, BootTime::now());
        }
    }

    fn warn(&mut self, text: &str) {
        let now = BootTime::now();
        if now >= self.may_warn_at {
            self.may_warn_at = now + WARN_EVERY;
            say(format_args!("warning: {text}"));
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<BootTime> {
        let overdue_at = self.unstored.values().filter_map(|it| Some(it.on_failure.as_ref()?.1));
        overdue_at.chain(self.announcer.as_ref().and_then(Announcer::next_deadline)).min()
    }

    pub(crate) fn advance(&mut self, now: BootTime) {
        let is_overdue = |it: &Unstored| it.on_failure.as_ref().is_some_and(|it| it.1 <= now);
        let overdue =
            self.unstored.iter().filter(|(_, it)| is_overdue(it)).map(|(id, _)| id.clone());
        for id in Vec::from_iter(overdue) {
            self.on_failure(&id, "the output folder is slow to answer");
        }
        self.announcer.iter_mut().for_each(|announcer| announcer.release(now, false));
    }

    /// Stores what can be stored, and names the rest.
    pub(crate) async fn finish(&mut self, mut limit: Option<&mut RepeatLimit>) {
        // The second round writes the counts that waited for their reports.
        'rounds: for _ in 0..2 {
            self.writer.flush();
            // A folder that is only slow gets all the time that it needs.
            loop {
                match tokio::time::timeout(FLUSH_WITHIN, self.writer.next()).await {
                    Ok(News::Flushed) => break,
                    Ok(news) => self.hear(news, limit.as_deref_mut()),
                    Err(_) => break 'rounds,
                }
            }
        }
        for id in Vec::from_iter(self.unstored.keys().cloned()) {
            self.give_up(&id, "segtrace had to end first");
        }
        self.announcer.iter_mut().for_each(|announcer| announcer.release(BootTime::now(), true));
    }
}
