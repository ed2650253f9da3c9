//! Writes down what the recorder knows of an incident, in the report's terms.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use segtrace_common::FileKey;

use super::activity::{self, usage};
use super::address_space::Unmapped;
use super::cuts;
use super::failure::{Failure, Kind};
use super::history::{Entry, History};
use super::incident::{IncidentId, OpenIncident, Stage};
use super::process::{Process, ProcessId};
use super::tracker::Tracker;
use crate::model::capture::Capture;
use crate::model::{BootTime, names};
use crate::report::{self, Exit, FailedReservation, OutOfMemory, Report, Sender};

/// For each of `fallout` and `others`.
const MOST_PROCESSES: usize = 4096;
const MOST_LIBRARY_USERS: usize = 256;
/// What launchers, schedulers and people ask a process to end with.
pub const REQUESTS_TO_END: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

const STACKS_PENDING: &str = "The stacks are still being read; a later revision will have them.";
const NOT_FOLLOWED: &str = "This job was not followed, so it has no history of shared memory, \
    connections or samples. `segtrace watch --all` follows every job.";

/// A report that lacks its id, host and verdict, with the evidence that is not stored.
#[derive(Clone, Default)]
pub struct Incident {
    pub id: IncidentId,
    pub stage: Stage,
    pub report: Report,
    /// When the origin failed.
    pub time: BootTime,
    /// The processes that the report tells of.
    pub members: Vec<ProcessId>,
    /// Whether the origin had a history and samples.
    pub followed: bool,
    /// The origin's, unless it was lost.
    pub capture: Option<Arc<Capture>>,
    /// What the origin unmapped lately, oldest first.
    pub unmapped: Vec<Unmapped>,
    /// The origin's stacks are still being read; an amendment will bring them.
    pub awaits_stacks: bool,
    /// The origin's stacks are pending, lost or without names, so it is not known which crash it is.
    pub lacks_stacks: bool,
    /// By pid, for the processes that may have GPU libraries.
    pub code_files: Vec<(u32, Vec<FileKey>)>,
}

/// A report on a job in which nothing has failed.
pub struct Snapshot {
    pub report: Report,
    pub members: Vec<ProcessId>,
}

/// What a report is written about.
struct Subject<'a> {
    tracker: &'a Tracker,
    root: ProcessId,
    /// The process that the report leads with.
    first: &'a Process,
    /// The history that it holds. The end is its time zero.
    span: Range<BootTime>,
    /// The origin first; none in a snapshot.
    failures: &'a [Failure],
    fallout: &'a BTreeSet<ProcessId>,
    history: &'a History,
    booted: Timestamp,
}

pub fn compose(
    tracker: &Tracker,
    root: ProcessId,
    incident: &OpenIncident,
    stage: Stage,
) -> Option<Incident> {
    let (origin, time) = (tracker.processes.get(incident.origin().process)?, incident.time());
    let OpenIncident { failures, fallout, history, booted, .. } = incident;
    let span = time.back(tracker.window)..time;
    let subject =
        Subject { tracker, root, first: origin, span, failures, fallout, history, booted: *booted };
    let mut report = Report { revision: incident.revision.max(1), ..report(&subject) };
    report.notes.extend(incident.origin().awaits_stacks.then(|| STACKS_PENDING.into()));
    incident.call_stacks.add_to(&mut report.timeline, time);
    let files = |process: &Process| process.address_space.code_files().map(|it| it.key).collect();
    let with_runtimes = [origin].into_iter().chain(subject.members().filter(|it| it.has_runtime));
    let code_files = with_runtimes.take(MOST_LIBRARY_USERS).map(|it| (it.pid, files(it))).collect();
    let unmapped = origin.address_space.unmapped.iter().filter(|unmapped| unmapped.time <= time);
    let members = subject.members().map(|process| process.id).collect();
    let (capture, unmapped) = (incident.origin().capture.clone(), unmapped.cloned().collect());
    let awaits_stacks = incident.origin().awaits_stacks;
    Some(Incident {
        id: incident.id,
        stage,
        report,
        time,
        members,
        followed: tracker.is_followed(origin),
        capture,
        unmapped,
        code_files,
        awaits_stacks,
        lacks_stacks: incident.origin().lacks_stacks(),
    })
}

pub fn snapshot(
    tracker: &Tracker,
    root: ProcessId,
    span: Range<BootTime>,
    booted: Timestamp,
) -> Option<Snapshot> {
    let (first, fallout, history) =
        (tracker.processes.get(root)?, &BTreeSet::new(), &tracker.history_of(root));
    let subject = Subject { tracker, root, first, span, failures: &[], fallout, history, booted };
    Some(Snapshot {
        report: report(&subject),
        members: subject.members().map(|process| process.id).collect(),
    })
}

impl Subject<'_> {
    fn members(&self) -> impl Iterator<Item = &Process> {
        self.tracker.processes.all().filter(|process| {
            self.fallout.contains(&process.id)
                || process.id == self.root
                || process.belongs_to(self.root) && process.was_alive_since(self.span.start)
        })
    }

    fn offset(&self, time: BootTime) -> i64 {
        time.offset_from(self.span.end)
    }
}

fn report(subject: &Subject) -> Report {
    let Range { start, end: time } = subject.span;
    let (mut fallout, mut others): (Vec<&Process>, Vec<&Process>) = subject
        .members()
        .filter(|process| process.id != subject.first.id)
        .partition(|process| subject.fallout.contains(&process.id));
    fallout.sort_by_key(|process| process.ended.map_or(BootTime(u64::MAX), |ended| ended.time));
    // Where there are too many, those that lived closest to the failure stay.
    others.sort_by_key(|process| {
        let before = process.ended.map_or_else(Default::default, |ended| time.since(ended.time));
        (process.id != subject.root, before.max(process.identity.started.since(time)))
    });
    let left_out = [&fallout, &others].map(|list| list.len().saturating_sub(MOST_PROCESSES) as u64);
    fallout.truncate(MOST_PROCESSES);
    others.truncate(MOST_PROCESSES);
    others.sort_by_key(|process| process.id);

    let lost = [
        ("events beyond the report's limit", subject.history.pushed_out_since(start)),
        ("processes beyond the report's limit", left_out.iter().sum()),
    ];
    let lost = lost.into_iter().filter(|&(_, count)| count != 0);
    let describe_all =
        |list: &[&Process]| list.iter().map(|process| describe(process, subject)).collect();
    let root = subject.tracker.processes.get(subject.root).unwrap_or(subject.first);
    let watched_since = subject.tracker.watched_since.max(root.identity.started);
    let mut report = Report {
        format: report::FORMAT,
        revision: 1,
        time: time.wall_time(subject.booted),
        origin: describe(subject.first, subject),
        fallout: describe_all(&fallout),
        others: describe_all(&others),
        root_pid: root.pid,
        timeline: timeline(subject),
        window_ns: time.offset_from(start),
        watched_since_ns: (watched_since > start).then(|| subject.offset(watched_since)),
        attached_late: root.adopted,
        lost: lost.map(|(what, count)| (what.into(), count.into())).collect(),
        notes: Vec::from_iter(
            (!subject.tracker.is_followed(subject.first)).then(|| NOT_FOLLOWED.into()),
        ),
        ..Report::default()
    };
    let described = [&subject.first].into_iter().chain(&fallout).chain(&others);
    cuts::count(&mut report, described.map(|process| &*process.program));
    report
}

fn timeline(subject: &Subject) -> Vec<report::Event> {
    let in_flight = subject.members().flat_map(|process| process.gpu.calls.in_flight(process.pid));
    let recorded = subject.history.entries().map(|(_, entry)| entry);
    let mut entries: Vec<Entry> = recorded
        .filter(|entry| entry.time >= subject.span.start)
        .cloned()
        .chain(in_flight)
        .collect();
    entries.sort_by_key(|entry| entry.time);
    let event = |Entry { time, pid, tid, detail }| report::Event {
        time_ns: subject.offset(time),
        pid,
        tid,
        detail,
    };
    entries.into_iter().map(event).collect()
}

fn describe(process: &Process, subject: &Subject) -> report::Process {
    let offset = |time: BootTime| subject.offset(time);
    let own = || subject.failures.iter().filter(|failure| failure.process == process.id);
    let is_origin =
        |failure: &Failure| subject.failures.first().is_some_and(|first| first.id == failure.id);
    // The origin comes first, so a failed reservation that is the origin speaks for its process.
    let main =
        own().find(|failure| !failure.is_reservation() || is_origin(failure)).or(own().next());
    let signal = match main {
        Some(failure) if is_origin(failure) => failure.signal(),
        _ => main.and_then(Failure::signal).or(process.ended.and_then(|ended| ended.signal())),
    };
    let failed_reservation = own().find_map(|failure| {
        let Kind::Reservation(reservation) = &failure.kind else { return None };
        let speaks = main.is_some_and(|main| main.id == failure.id);
        Some(FailedReservation {
            time_ns: offset(failure.time),
            name: reservation.name.clone(),
            bytes: reservation.bytes.into(),
            error: names::errno(reservation.errno),
            file_system: usage(reservation.file_system),
            thread: failure.findings.threads.first().filter(|_| !speaks).cloned(),
        })
    });
    let identity = &process.identity;
    report::Process {
        pid: process.pid,
        ns_pid: identity.ns_pid,
        parent_pid: identity.parent_pid,
        name: identity.name.clone(),
        cmdline: process.program.cmdline.clone(),
        uid: identity.uid,
        gid: identity.gid,
        had_other_rights: process.had_other_rights(),
        environment: process.program.environment.clone(),
        started: Some(identity.started.wall_time(subject.booted)),
        forked: identity.forked,
        in_container: identity.in_container,
        signal: signal.map(names::signal),
        failed_ns: main.map(|failure| offset(failure.time)),
        sender: sender(process, signal, main),
        out_of_memory: process.oom_kill.as_ref().map(|(cgroup, pages)| {
            // A limit with room to spare is not the one that was reached.
            let reached = usage(*pages).filter(|_| pages.used >= pages.limit - pages.limit / 16);
            OutOfMemory {
                cgroup: reached.map(|_| cgroup.clone()),
                usage: reached,
                ..OutOfMemory::default()
            }
        }),
        failed_reservation,
        gpu: process.gpu.describe(subject.span.start, subject.span.end),
        exit: process.ended.map(|ended| Exit {
            time_ns: offset(ended.time),
            status: ended.exit_code(),
            signal: ended.signal().map(names::signal),
        }),
        ..main.map(|failure| failure.findings.clone()).unwrap_or_default()
    }
}

fn sender(process: &Process, signal: Option<i32>, failure: Option<&Failure>) -> Option<Sender> {
    let sent = match signal {
        // What a handler raises after a fault is not what caused it.
        Some(signal) => process
            .signals
            .get(&signal)
            .filter(|(sent_at, _)| failure.is_none_or(|failure| *sent_at <= failure.time)),
        None => REQUESTS_TO_END
            .iter()
            .filter_map(|signal| process.signals.get(signal))
            .max_by_key(|(time, _)| *time),
    };
    sent.map(|(_, sent)| activity::sender(sent))
}
