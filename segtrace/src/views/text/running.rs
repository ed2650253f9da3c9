//! What each thread was running in the seconds before the failure.

use super::Options;
use super::page::{FAINT, Line, PLAIN, PYTHON, Page, STRONG, WIDTH, keep_end, keep_start, widest};
use crate::report::{Profile, Report, Sample};
use crate::views::sampled::{self, ThreadNames};
use crate::views::units;
use crate::views::wording::running::{self, Place, label, threads_of};
use crate::views::wording::who::Names;

const ROWS: usize = 3;

pub(crate) fn write(page: &mut Page, report: &Report, names: &Names, options: &Options) {
    let Some(profile) = &report.profile else { return };
    let thread_names = ThreadNames::new(report);
    let everyone = options.full || options.all_threads;
    let groups = running::groups(report, profile, names, &thread_names, everyone);
    if groups.is_empty() {
        return;
    }
    let shown = if everyone || groups.len() == ROWS + 1 { groups.len() } else { ROWS };
    let (groups, hidden) = groups.split_at(shown.min(groups.len()));

    let labels: Vec<_> = groups.iter().map(|it| label(it, names, &thread_names)).collect();
    let time = |samples: &[_]| units::duration(profile.cpu_ns(samples.len()));
    let times: Vec<_> = groups.iter().map(|samples| time(samples)).collect();
    let (label_width, time_width) = (widest(&labels), widest(&times));
    let room = WIDTH.saturating_sub(label_width + time_width + 6);
    page.blank();
    let span = units::duration(profile.start_ns.min(0).unsigned_abs());
    page.push(Line::of(STRONG, format!("On a CPU in the last {span}, and where most")));
    for ((samples, label), time) in groups.iter().zip(&labels).zip(&times) {
        let line = Line::indented(2).cell(PLAIN, label, label_width).cell(PLAIN, time, time_width);
        page.push(add_place(line, profile, samples, room));
    }
    if !hidden.is_empty() {
        let samples: Vec<_> = hidden.iter().flatten().copied().collect();
        let threads = units::counted(threads_of(&samples).len(), "more thread");
        let rest = format!("… {threads}, {} (--all-threads)", time(&samples));
        page.push(Line::indented(2).add(FAINT, rest));
    }
}

fn add_place(line: Line, profile: &Profile, samples: &[&Sample], room: usize) -> Line {
    let Place { percent, python, function } = running::place(profile, samples);
    let line = line.cell(FAINT, format!("{percent:>3}%"), 4);
    let room = room.saturating_sub("100%  ".len());
    let Some(frame) = python else {
        return line.add(PLAIN, keep_end(&function.unwrap_or_default(), room));
    };
    let name = keep_start(&sampled::function(frame), room / 2);
    let place = keep_end(&sampled::source_line(frame), room / 2 - room.min(8) / 2);
    let caller = format!("▸ {name} {place}");
    let room = room.saturating_sub(super::page::width(&caller) + " → ".chars().count());
    let callee = function.filter(|_| room >= 12).map(|it| format!(" → {}", keep_end(&it, room)));
    line.add(PYTHON, caller).add(PLAIN, callee.unwrap_or_default())
}
