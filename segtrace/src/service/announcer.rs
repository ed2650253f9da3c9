//! Tells of each incident once: to the counters, the log and the `--on-incident` command. One that is
//! stored only by a later revision is told of again, but not counted again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::metrics::Counters;
use super::notice::{Notice, Outcome, name_in_json};
use super::on_incident::Hook;
use super::say;
use crate::model::BootTime;
use crate::recorder::IncidentId;
use crate::report::Cause;

/// The cause may change with the stacks, so they are waited for. They may also never come.
const STACKS_WITHIN: Duration = Duration::from_secs(30);
/// Incidents that may be told of again.
const REMEMBERED: usize = 8192;
/// A crash loop must not fill the log.
const REPEAT_LINES_A_MINUTE: u32 = 60;

pub(crate) struct Announcer {
    counters: Counters,
    hook: Option<Hook>,
    /// Those that lack their stacks, each with its deadline.
    waiting: BTreeMap<IncidentId, (BootTime, Notice)>,
    /// Each with whether it was stored by then.
    announced: BTreeMap<IncidentId, bool>,
    repeat_lines: Allowance,
}

impl Announcer {
    pub(crate) fn new(counters: Counters, hook: Option<Hook>) -> Self {
        Self {
            counters,
            hook,
            waiting: BTreeMap::new(),
            announced: BTreeMap::new(),
            repeat_lines: Allowance::default(),
        }
    }

    /// Takes each revision of an incident.
    pub(crate) fn take(
        &mut self,
        id: IncidentId,
        notice: Notice,
        awaits_stacks: bool,
        now: BootTime,
    ) {
        if let Some(&was_stored) = self.announced.get(&id) {
            if !was_stored && notice.is_stored() {
                self.announce(id, &notice, now);
            }
            return;
        }
        let earlier = self.waiting.remove(&id);
        if awaits_stacks {
            if let Some(hook) = &self.hook
                && notice.is_stored()
                && !hook.has_caused(&notice)
            {
                hook.remember(&notice.id);
            }
            let deadline = earlier.map_or(now + STACKS_WITHIN, |(deadline, _)| deadline);
            self.waiting.insert(id, (deadline, notice));
        } else {
            self.announce(id, &notice, now);
        }
    }

    pub(crate) fn count_repeats(&self, cause: Cause, repeats: u64) {
        self.counters.count_incidents(&name_in_json(cause), &Outcome::Repeat, repeats);
    }

    pub(crate) fn next_deadline(&self) -> Option<BootTime> {
        self.waiting.values().map(|(deadline, _)| *deadline).min()
    }

    /// Announces those that have waited long enough; with `all`, every one.
    pub(crate) fn release(&mut self, now: BootTime, all: bool) {
        let due = self.waiting.extract_if(.., |_, (deadline, _)| all || *deadline <= now);
        for (id, (_, notice)) in due.collect::<Vec<_>>() {
            self.announce(id, &notice, now);
        }
    }

    fn announce(&mut self, id: IncidentId, notice: &Notice, now: BootTime) {
        if self.announced.insert(id, notice.is_stored()).is_none() {
            self.counters.count_incidents(&notice.cause, &notice.outcome, 1);
        }
        if self.announced.len() > REMEMBERED {
            self.announced.pop_first();
        }
        if notice.outcome != Outcome::Repeat || self.repeat_lines.spend(now) {
            say(format_args!("incident {}", notice.fields));
        }
        match (&self.hook, &notice.outcome) {
            (Some(hook), Outcome::Stored(_)) if hook.has_caused(notice) => say(format_args!(
                "--on-incident is not run for {}, which such a command caused",
                notice.id
            )),
            (Some(hook), Outcome::Stored(_)) => hook.run(&notice.id, notice.uid),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Allowance {
    renewed_at: BootTime,
    left: u32,
}

impl Allowance {
    fn spend(&mut self, now: BootTime) -> bool {
        if now >= self.renewed_at {
            *self = Self { renewed_at: now + Duration::from_secs(60), left: REPEAT_LINES_A_MINUTE };
        }
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::recorder::Incident;
    use crate::report::Report;
    use crate::service::on_incident::HookCommand;

    fn at(seconds: u64) -> BootTime {
        BootTime::default() + Duration::from_secs(seconds)
    }

    fn take(announcer: &mut Announcer, cause: Cause, awaits_stacks: bool, outcome: Outcome) {
        let mut report = Report { id: "id".into(), ..Report::default() };
        report.verdict.cause = cause;
        let notice = Notice::new(&Incident::default(), &report, outcome);
        announcer.take(IncidentId::default(), notice, awaits_stacks, at(1));
    }

    fn counted(announcer: &Announcer) -> [u64; 2] {
        ["abort", "assertion"].map(|cause| announcer.counters.incidents_of(cause))
    }

    /// An incident counts once, under the cause that its stacks show.
    #[test]
    fn waits_for_the_stacks_and_ignores_amendments() {
        let mut announcer = Announcer::new(Counters::new(), None);
        take(&mut announcer, Cause::Abort, true, Outcome::Error);
        announcer.release(at(2), false);
        for _ in 0..2 {
            take(&mut announcer, Cause::Assertion, false, Outcome::Error);
        }
        announcer.release(at(4), true);
        assert_eq!(counted(&announcer), [0, 1]);
    }

    /// One whose stacks never come is announced at its deadline, or when segtrace ends.
    #[test]
    fn does_not_wait_for_ever() {
        for (now, all) in [(at(31), false), (at(2), true)] {
            let mut announcer = Announcer::new(Counters::new(), None);
            take(&mut announcer, Cause::Abort, true, Outcome::Error);
            assert_eq!(announcer.next_deadline(), Some(at(31)));
            announcer.release(now, all);
            assert_eq!((counted(&announcer), announcer.next_deadline()), ([1, 0], None));
        }
    }

    /// One that is stored only by a later revision gets its command then, once, and counts once.
    #[test]
    fn announces_what_is_stored_late() {
        for first in [Outcome::Error, Outcome::Repeat] {
            let folder = tempfile::tempdir().unwrap();
            let [report, seen] = ["id/report.json", "seen"].map(|name| folder.path().join(name));
            fs::create_dir(folder.path().join("id")).unwrap();
            fs::write(&report, "the report").unwrap();
            let arguments = ["-c", "cat >>$0", seen.to_str().unwrap()].map(Into::into).into();
            let command = HookCommand { program: "sh".into(), arguments };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            let announcer = runtime.unwrap().block_on(async {
                let hook =
                    Hook::start(command, STACKS_WITHIN, folder.path(), Counters::new()).unwrap();
                let mut announcer = Announcer::new(Counters::new(), Some(hook.clone()));
                for outcome in [first, Outcome::Stored(report.clone()), Outcome::Stored(report)] {
                    take(&mut announcer, Cause::Abort, false, outcome);
                }
                hook.finish().await;
                announcer
            });
            assert_eq!(fs::read_to_string(seen).unwrap(), "the report");
            assert_eq!(counted(&announcer), [1, 0]);
        }
    }

    /// Ten repeats a second for two minutes get sixty lines in each.
    #[test]
    fn repeats_cannot_fill_the_log() {
        let mut allowance = Allowance::default();
        assert_eq!((0..1200).filter(|tenth| allowance.spend(at(tenth / 10))).count(), 120);
    }
}
