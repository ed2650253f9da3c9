//! Folds thousands of events into a few rows: bursts are summed, rare and failing events stand out.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::events::{self, Depth};
use super::who::{Group, Names};
use super::{Row, Tone};
use crate::report::{Detail, Event, Report, ShmAction, SignalAction, SignalEvent};
use crate::views::{group_by, units};

/// A process group's GPU calls or programs are told one by one up to this many.
const RARE: usize = 3;

/// From most to least worth a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Weight {
    TheFailure,
    /// The origin's last event before it failed.
    LastAct,
    Failure,
    Burst,
    Rare,
}

/// Ways to fold, from the finest to the coarsest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Grain {
    RareEventsApart,
    ByGroup,
    OriginAndRest,
}

/// At most `limit` rows in order of time, and how many events found no room in them.
pub(crate) fn fold(report: &Report, names: &Names, limit: usize) -> (Vec<Row>, usize) {
    let events = worth_telling(report);
    let mut groups = Vec::new();
    for grain in [Grain::RareEventsApart, Grain::ByGroup, Grain::OriginAndRest] {
        groups = partition(report, &events, names, grain);
        if groups.len() <= limit {
            break;
        }
    }
    let mut hidden = 0;
    if groups.len() > limit {
        groups.sort_by_cached_key(|(weight, events)| {
            // What failed afterwards explains less than what went on before.
            let after = events.iter().all(|event| event.time_ns > 0);
            (
                after && *weight != Weight::TheFailure,
                *weight,
                events.iter().map(|event| event.time_ns.unsigned_abs()).min(),
            )
        });
        hidden = groups.drain(limit - 1..).map(|(_, events)| events.len()).sum();
    }
    let mut rows: Vec<_> = groups.iter().map(|(weight, all)| row(*weight, all, names)).collect();
    rows.sort_by_key(|row| row.times);
    (rows, hidden)
}

/// Leaves out what another line says already.
fn worth_telling(report: &Report) -> Vec<&Event> {
    let fallout: HashSet<_> = report.fallout.iter().map(|process| process.pid).collect();
    let fatal: HashSet<_> = report
        .fallout
        .iter()
        .filter_map(|process| Some((process.pid, process.exit.as_ref()?.signal.as_ref()?)))
        .collect();
    let mut sent_by_process = HashSet::new();
    let mut delivered = HashSet::new();
    for event in &report.timeline {
        match &event.detail {
            Detail::Signal(signal) if signal.action == SignalAction::Delivered => {
                delivered.insert((event.pid, &signal.signal))
            }
            Detail::Signal(signal) if is_from_another(signal, event.pid) => {
                sent_by_process.insert((event.pid, &signal.signal))
            }
            _ => false,
        };
    }
    let origin = &report.origin;
    let is_news = |event: &&Event| match &event.detail {
        Detail::Exit { .. } if fallout.contains(&event.pid) => false,
        Detail::Exit { signal: Some(signal), .. } if event.pid == origin.pid => {
            Some(signal) != origin.signal.as_ref() || !delivered.contains(&(event.pid, signal))
        }
        Detail::Signal(signal) => {
            let key = (event.pid, &signal.signal);
            match signal.action {
                _ if signal.signal == "SIGCHLD" => false,
                _ if event.time_ns > 0 && fatal.contains(&key) => false,
                SignalAction::Sent => {
                    is_from_another(signal, event.pid) || !delivered.contains(&key)
                }
                SignalAction::Delivered => {
                    signal.address.is_some() || !sent_by_process.contains(&key)
                }
            }
        }
        _ => true,
    };
    report.timeline.iter().filter(is_news).collect()
}

fn is_from_another(signal: &SignalEvent, target: u32) -> bool {
    signal
        .sender
        .as_ref()
        .is_some_and(|sender| sender.pid.map_or(sender.name != "kernel", |pid| pid != target))
}

/// The events of each row.
fn partition<'a>(
    report: &Report,
    events: &[&'a Event],
    names: &Names,
    grain: Grain,
) -> Vec<(Weight, Vec<&'a Event>)> {
    let origin = || events.iter().copied().filter(|event| event.pid == report.origin.pid);
    let is_fatal = |event: &&Event| match &event.detail {
        Detail::Signal(signal) => report.origin.signal.as_ref() == Some(&signal.signal),
        detail => report.origin.signal.is_none() && events::is_failure(detail),
    };
    let failure = origin().filter(is_fatal).min_by_key(|event| event.time_ns.unsigned_abs());
    let last_act = origin().rfind(|e| e.time_ns < failure.map_or(0, |f| f.time_ns.min(0)));
    let is = |event: &Event, other: Option<&Event>| other.is_some_and(|o| std::ptr::eq(event, o));

    let lane = |event: &Event| {
        let group = match names.group(event.pid) {
            group if group == Group::Origin || grain < Grain::OriginAndRest => group,
            _ => Group::Rest,
        };
        (group, event.time_ns >= 0)
    };
    let mut counts = HashMap::new();
    for event in events {
        *counts.entry((lane(event), noun(&event.detail))).or_insert(0) += 1;
    }
    let weigh = |event: &Event| match (&event.detail, noun(&event.detail)) {
        _ if is(event, failure) => Weight::TheFailure,
        (detail, _) if events::is_failure(detail) => Weight::Failure,
        (Detail::Signal(_), _) => Weight::Rare,
        _ if is(event, last_act) => Weight::LastAct,
        (Detail::Cuda(_) | Detail::Cudnn(_) | Detail::Exec { .. }, noun)
            if grain == Grain::RareEventsApart && counts[&(lane(event), noun)] <= RARE =>
        {
            Weight::Rare
        }
        _ => Weight::Burst,
    };
    let groups = group_by(events.iter().copied(), |event| {
        let weight = weigh(event);
        let depth = match &event.detail {
            _ if weight == Weight::Burst => None,
            Detail::Exec { .. } => Some(Depth::Brief),
            Detail::Connect(_) if grain < Grain::OriginAndRest => Some(Depth::Brief),
            Detail::Cuda(_) | Detail::Cudnn(_) if weight == Weight::Rare => Some(Depth::Brief),
            _ => Some(Depth::Gist),
        };
        (weight, lane(event), depth.map(|depth| events::describe(event, names, depth)))
    });
    groups.into_iter().map(|((weight, ..), events)| (weight, events)).collect()
}

fn row(weight: Weight, events: &[&Event], names: &Names) -> Row {
    let pids: BTreeSet<_> = events.iter().map(|event| event.pid).collect();
    let times = events.iter().map(|event| event.time_ns);
    let told = |depth| -> BTreeSet<_> {
        events.iter().map(|event| events::describe(event, names, depth)).collect()
    };
    let what = if weight == Weight::Burst && events.len() > 1 {
        sum(events)
    } else {
        let mut briefs = told(Depth::Brief);
        let text =
            if briefs.len() == 1 { briefs.pop_first() } else { told(Depth::Gist).pop_first() };
        match events.len() {
            1 => text.unwrap_or_default(),
            count => format!("{} ({})", text.unwrap_or_default(), units::counted(count, "time")),
        }
    };
    let tone = match weight {
        Weight::TheFailure => Tone::Failure,
        Weight::Failure => Tone::Trouble,
        _ => Tone::Plain,
    };
    Row { times: times.clone().min().zip(times.max()), who: names.several(&pids), what, tone }
}

/// `1,204 shared-memory mappings (2.3 GiB), 602 connects`
fn sum(events: &[&Event]) -> String {
    let mut kinds = group_by(events, |event| noun(&event.detail));
    // Whatever is mapped is unmapped again, which is not worth the room.
    if kinds.iter().any(|(noun, _)| *noun == MAPPING) {
        kinds.retain(|(noun, _)| *noun != UNMAPPING);
    }
    let parts = kinds.into_iter().map(|(noun, events)| {
        let bytes = events.iter().filter_map(|event| match &event.detail {
            Detail::Shm(shm) => Some(shm.bytes.get()),
            Detail::Cuda(call) => Some(call.bytes?.get()),
            _ => None,
        });
        let size = bytes.reduce(u64::saturating_add).map(|sum| format!(" ({})", units::bytes(sum)));
        units::counted(events.len(), noun) + &size.unwrap_or_default()
    });
    parts.collect::<Vec<_>>().join(", ")
}

const MAPPING: &str = "shared-memory mapping";
const UNMAPPING: &str = "shared-memory unmapping";

/// What a burst of such events is counted in.
fn noun(detail: &Detail) -> &str {
    match detail {
        Detail::Fork { .. } => "fork",
        Detail::Exec { .. } => "program start",
        Detail::Exit { .. } => "clean exit",
        Detail::Signal(_) => "signal",
        Detail::Shm(shm) => match shm.action {
            ShmAction::Map => MAPPING,
            ShmAction::Unmap => UNMAPPING,
            ShmAction::Reserve => "shared-memory reservation",
        },
        Detail::Connect(_) => "connect",
        Detail::Reset { .. } => "lost connection",
        Detail::Cuda(call) => &call.function,
        Detail::Cudnn(_) => "cuDNN search",
        Detail::Xid(_) => "Xid",
        Detail::Unknown => "other event",
    }
}
