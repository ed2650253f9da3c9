//! Sorts a report's events, samples and sizes into the lanes of a [`Chart`].

use std::collections::{BTreeMap, HashMap};

use super::chart::{Chart, Kind, Lane, Mark, Memory};
use super::processes::fate;
use super::tree::{Node, Part, Tree};
use crate::report::{Count, Detail, Event, FrameKind, Profile, Report};
use crate::views::wording::events::{self, Depth};
use crate::views::wording::fit::keep_start;
use crate::views::wording::who::{self, Names};
use crate::views::wording::{fallout, verdict};
use crate::views::{inert, sampled, units};

/// Of a mark's text. Arguments alone can take 16 KiB.
const TEXT_WIDTH: usize = 400;

pub(crate) fn chart(report: &Report, tree: &Tree, names: &Names) -> Chart {
    let (start, end) = span(report);
    let failure = report.origin.signal.as_deref().unwrap_or("failure");
    let failure = report.is_failure().then(|| inert(failure).into_owned());
    let chart = Chart { start, end, failure, ..Chart::default() };
    let mut builder = Builder { chart, names, lanes: HashMap::new(), texts: HashMap::new() };
    tree.nodes.iter().for_each(|node| builder.add_lane(report, node));
    report.timeline.iter().for_each(|event| builder.add_event(event));
    report.profile.iter().for_each(|profile| builder.add_profile(profile));
    for (lane, node) in tree.nodes.iter().enumerate() {
        builder.close_lane(lane, node, report.profile.is_some());
    }
    builder.chart
}

/// From the start of the history to the last thing that happened.
fn span(report: &Report) -> (i64, i64) {
    let history = report.watched_since_ns.unwrap_or(report.window_ns.saturating_neg());
    let events = report.timeline.iter().map(|event| event.time_ns);
    let samples = report.profile.iter().flat_map(|it| &it.samples).map(|sample| sample.time_ns);
    let times = events.chain(samples).chain(report.processes().filter_map(fallout::end_time));
    times.fold((history.min(0), 0), |(start, end), time| (start.min(time), end.max(time)))
}

struct Builder<'a> {
    chart: Chart,
    names: &'a Names<'a>,
    /// By pid.
    lanes: HashMap<u32, usize>,
    texts: HashMap<String, usize>,
}

impl Builder<'_> {
    fn add_lane(&mut self, report: &Report, node: &Node) {
        let (process, chart) = (node.process, &mut self.chart);
        let born = process.started.map(|started| started.duration_since(report.time).as_nanos());
        let born = born.and_then(|born| i64::try_from(born).ok()).unwrap_or(chart.start);
        self.lanes.entry(process.pid).or_insert(chart.lanes.len());
        chart.lanes.push(Lane {
            title: inert(&who::introduce(process)).into_owned(),
            start: born.clamp(chart.start, chart.end),
            end: process.exit.as_ref().map_or(chart.end, |exit| exit.time_ns),
            marks: Vec::new(),
            curves: BTreeMap::new(),
        });
    }

    fn add_event(&mut self, event: &Event) {
        let Some(&lane) = self.lanes.get(&event.pid) else { return };
        let time = event.time_ns;
        let (kind, duration, peer) = match &event.detail {
            // Its lane's end says more.
            Detail::Exit { .. } => return,
            Detail::Fork { child_pid } => (Kind::Start, None, Some(*child_pid)),
            Detail::Exec { .. } | Detail::Unknown => (Kind::Start, None, None),
            Detail::Signal(it) => (Kind::Signal, None, it.sender.as_ref().and_then(|it| it.pid)),
            Detail::Shm(shm) => {
                self.add_point(lane, Memory::Shared, time, shm.mapped_bytes, "");
                (Kind::Mapping, None, None)
            }
            Detail::Connect(it) => (Kind::Connect, Some(it.duration_ns), it.owner_pid),
            Detail::Reset { .. } | Detail::Xid(_) => (Kind::Trouble, None, None),
            Detail::Cuda(call) | Detail::Cudnn(call) => {
                if let (Some(memory), Some(bytes)) = (call.memory, call.outstanding_bytes) {
                    self.add_point(lane, memory.into(), time, bytes, since(call.since_attach));
                }
                let unending = self.chart.lanes[lane].end.saturating_sub(time);
                (Kind::Call, call.duration_ns.or(call.in_flight.then_some(unending)), None)
            }
        };
        let kind = if events::is_failure(&event.detail) { Kind::Trouble } else { kind };
        let peer = peer.and_then(|pid| self.lanes.get(&pid).copied()).filter(|it| *it != lane);
        let text = self.text(&events::describe(event, self.names, Depth::Whole));
        self.chart.lanes[lane].marks.push(Mark { time, duration, kind, text, peer });
    }

    fn add_profile(&mut self, profile: &Profile) {
        let mut texts = HashMap::new();
        for sample in &profile.samples {
            let Some(&lane) = self.lanes.get(&sample.pid) else { continue };
            let text = *(texts.entry(sample.stack))
                .or_insert_with(|| self.text(&running(profile, sample.stack)));
            self.add_instant(lane, Kind::Sample, sample.time_ns, text);
        }
        for point in &profile.memory {
            let Some(&lane) = self.lanes.get(&point.pid) else { continue };
            self.add_point(lane, Memory::Resident, point.time_ns, point.resident_bytes, "");
        }
    }

    /// Adds how its process ended, and what it had then.
    fn close_lane(&mut self, lane: usize, node: &Node, is_sampled: bool) {
        let process = node.process;
        let last = process.failed_ns.or(fallout::end_time(process)).unwrap_or(0);
        let failure = (node.part == Part::Origin).then(|| verdict::fate(process));
        if let Some(failure) = &failure {
            let text = self.text(failure);
            self.add_instant(lane, Kind::Death, last, text);
        }
        if let Some(exit) = &process.exit {
            let news = Some(fate(process, self.names)).filter(|it| Some(it) != failure.as_ref());
            let text = self.text(news.as_deref().unwrap_or("ended"));
            self.add_instant(lane, Kind::End, exit.time_ns, text);
        }
        if let Some(bytes) = process.resident_bytes {
            // With no sample it hardly ran, and had about as much all along.
            let Lane { start, curves, .. } = &self.chart.lanes[lane];
            let is_level = is_sampled && !curves.contains_key(&Memory::Resident);
            self.add_point(lane, Memory::Resident, if is_level { *start } else { last }, bytes, "");
        }
        // With no call in the window, it had as much all along.
        if let Some(gpu) = &process.gpu {
            for (&memory, &bytes) in &gpu.outstanding_bytes {
                let Lane { start, curves, .. } = &self.chart.lanes[lane];
                if !curves.contains_key(&memory.into()) {
                    self.add_point(lane, memory.into(), *start, bytes, since(gpu.since_attach));
                }
            }
        }
        let curves = self.chart.lanes[lane].curves.values_mut();
        curves.for_each(|points| points.sort_by_key(|(time, ..)| *time));
    }

    fn add_instant(&mut self, lane: usize, kind: Kind, time: i64, text: usize) {
        self.chart.lanes[lane].marks.push(Mark { time, duration: None, kind, text, peer: None });
    }

    fn add_point(&mut self, lane: usize, memory: Memory, time: i64, bytes: Count, remark: &str) {
        let bytes = bytes.get();
        let text = self.text(&format!("{} of {}{remark}", units::bytes(bytes), memory.title()));
        self.chart.lanes[lane].curves.entry(memory).or_default().push((time, bytes, text));
        let peak = self.chart.peaks.entry(memory).or_default();
        *peak = bytes.max(*peak);
    }

    fn text(&mut self, text: &str) -> usize {
        *self.texts.entry(keep_start(text, TEXT_WIDTH)).or_insert_with_key(|text| {
            self.chart.texts.push(text.clone());
            self.chart.texts.len() - 1
        })
    }
}

fn since(since_attach: bool) -> &'static str {
    if since_attach { " (since attach)" } else { "" }
}

/// `on a CPU in train (job.py:37) → conv`
fn running(profile: &Profile, stack: u32) -> String {
    let mut frames = profile.frames_of(stack);
    let native = frames.clone().next().filter(|frame| frame.kind == FrameKind::Native);
    let python = frames.find(|frame| frame.kind == FrameKind::Python);
    let places = python.into_iter().chain(native).map(sampled::describe);
    let place = places.reduce(|caller, callee| format!("{caller} → {callee}"));
    format!("on a CPU in {}", place.as_deref().unwrap_or(sampled::NO_STACK))
}
