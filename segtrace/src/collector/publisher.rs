//! Completes the recorder's incidents, prints them and stores them.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::limits::{Admission, Limits, RepeatFilter};
use crate::probes::Probes;
use crate::probes::libraries::catalogue;
use crate::recorder::{Incident, IncidentId, Stage};
use crate::report::{Count, Report, Verdict};
use crate::service::{Outcome, log, say};
use crate::store::{self, Store};
use crate::views::{self, text};
use crate::{diagnosis, host, live};

/// How many incidents are kept in mind for their amendments. Beyond it the oldest is forgotten.
pub const REMEMBERED: usize = 1024;

pub struct Publisher {
    store: Store,
    repeats: Option<RepeatFilter>,
    known: BTreeMap<IncidentId, Known>,
    print_reports: bool,
    pub stored_any: bool,
}

/// What was fixed when an incident's origin became known.
struct Known {
    origin: u32,
    id: String,
    /// Of the processes that were alive.
    resident_bytes: HashMap<u32, Count>,
    /// The verdict that has been printed.
    told: Verdict,
}

impl Publisher {
    pub fn new(mut store: Store, limits: Option<Limits>, print_reports: bool) -> Result<Self> {
        let repeats = limits.map(|limits| limits.impose(&mut store)).transpose()?;
        Ok(Self { store, repeats, known: BTreeMap::new(), print_reports, stored_any: false })
    }

    /// Gives what has become of the incident, once it is settled.
    pub fn publish(&mut self, incident: &mut Incident, probes: &Probes) -> Option<Outcome> {
        self.complete(incident, probes);
        diagnosis::diagnose(incident, &host::cpu_info("flags").unwrap_or_default());
        let report = &incident.report;
        let known = self.known.get_mut(&incident.id);
        let told = known.map(|known| std::mem::replace(&mut known.told, report.verdict.clone()));
        let admission = self.repeats.as_mut().map(|repeats| repeats.judge(&self.store, incident));
        if admission == Some(Admission::Closed) {
            return (incident.stage == Stage::Settled).then_some(Outcome::Repeat);
        }
        if incident.stage == Stage::Known || admission == Some(Admission::OpenedLate) {
            self.print(|out| {
                writeln!(out)?;
                text::write_origin(report, &text::Options::default(), out)
            });
        }
        if incident.stage == Stage::Known {
            return None;
        }
        self.stored_any = true;
        let saved = self.save(report);
        self.print(|out| text::write_news(report, &told.unwrap_or_default(), out));
        let is_new = report.revision == 1 || admission == Some(Admission::OpenedLate);
        if is_new {
            self.print(|out| text::write_aftermath(report, &text::Options::default(), out));
        }
        match &saved {
            Ok(folder) if is_new => self.print(|out| text::write_location(folder, out)),
            Ok(_) => say(format_args!("amended {} (revision {})", report.id, report.revision)),
            Err(error) => say(format_args!("the report is not stored: {error:#}")),
        }
        Some(
            saved.map_or(Outcome::Error, |folder| Outcome::Stored(folder.join(store::REPORT_FILE))),
        )
    }

    fn print(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if self.print_reports {
            log::print_report(write);
        }
    }

    pub fn keep_profile(&self, report: &Report) {
        let mut pprof = Vec::new();
        let written = views::pprof::write(report, &mut pprof).map_err(Into::into);
        if let Err(error) = written.and_then(|()| self.store.save_profile(report, &pprof)) {
            say(format_args!("a profile is not stored: {error:#}"));
        }
    }

    fn complete(&mut self, incident: &mut Incident, probes: &Probes) {
        let report = &mut incident.report;
        describe_recording(report, probes);
        if self.known.get(&incident.id).is_none_or(|known| known.origin != report.origin.pid) {
            let alive = report.processes().filter(|process| process.exit.is_none());
            let resident = alive.filter_map(|process| {
                Some((process.pid, live::resident_bytes(process.pid)?.into()))
            });
            let id = store::new_id(
                report.time,
                &report.host.name,
                &report.origin.name,
                report.origin.pid,
            );
            if self.known.len() == REMEMBERED {
                self.known.pop_first();
            }
            self.known.insert(
                incident.id,
                Known {
                    origin: report.origin.pid,
                    id,
                    resident_bytes: resident.collect(),
                    told: Verdict::default(),
                },
            );
        }
        let known = self.known.get(&incident.id);
        report.id = known.map(|known| known.id.clone()).unwrap_or_default();
        for process in
            std::iter::once(&mut report.origin).chain(&mut report.fallout).chain(&mut report.others)
        {
            let measured = known.and_then(|known| known.resident_bytes.get(&process.pid));
            process.resident_bytes = process.resident_bytes.or(measured.copied());
            if let Some(kill) = &mut process.out_of_memory {
                kill.host_memory_bytes = host::memory_bytes().into();
            }
        }
        let gpus = report.gpus.insert(probes.gpus(&incident.code_files));
        report.notes.extend(catalogue::conflicts(&gpus.libraries));
    }

    fn save(&mut self, report: &Report) -> Result<PathBuf> {
        let saved = self.store.save(&report.id, report.owner(), views::incident_files(report)?);
        if let Some(repeats) = &mut self.repeats {
            repeats.settle(&self.store, report);
        }
        saved
    }
}

pub fn complete_snapshot(report: &mut Report, probes: &Probes) {
    describe_recording(report, probes);
    report.id =
        store::new_id(report.time, &report.host.name, &report.origin.name, report.origin.pid);
    for process in std::iter::once(&mut report.origin)
        .chain(&mut report.others)
        .filter(|process| process.exit.is_none())
    {
        process.resident_bytes = live::resident_bytes(process.pid).map(Count::from);
    }
}

fn describe_recording(report: &mut Report, probes: &Probes) {
    report.host = host::describe();
    report.notes.extend_from_slice(probes.warnings());
    let lost = probes.losses().into_iter().filter(|&(_, count)| count != 0);
    report.lost.extend(lost.map(|(what, count)| (what.into(), count.into())));
    report.recorder_version = env!("CARGO_PKG_VERSION").into();
}
