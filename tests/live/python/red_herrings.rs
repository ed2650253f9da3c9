//! An exception that is near a failure is not always its reason.

use segtrace_tests::report::{Cause, Confidence, PythonException};
use segtrace_tests::{Frames, Incident, Lab, Program, tools};

use super::exceptions::as_rank;
use super::script;
use super::values::local;
use super::versions::record_each_with;

fn job(words: &str) -> Program {
    script(&tools::python(), "red_herrings.py").args(words.split(' '))
}

fn record(job: Program) -> (Lab, Incident) {
    let lab = Lab::new();
    let mut incidents =
        record_each_with(&lab, [job].into_iter(), &["-v", "--exceptions=all"], |it| {
            it.wait_for_stderr("probing an interpreter's sys.exit");
            lab.resume("probed");
        });
    (lab, incidents.remove(0))
}

#[track_caller]
fn exception(incident: &Incident) -> &PythonException {
    incident.origin.exception.as_ref().unwrap_or_else(|| panic!("{}", incident.text()))
}

#[track_caller]
fn assert_is_of_sample_41(incident: &Incident) {
    assert_eq!(exception(incident).told(), "KeyError: 'label'", "{}", incident.text());
    assert_eq!(local(incident.failing_thread().frame("load"), "index"), "41");
}

#[test]
fn a_traceback_long_before_an_exit() {
    let (_lab, incident) = record(as_rank(job("prints_and_exits_later")));
    assert_eq!((incident.verdict.cause, &incident.origin.exception), (Cause::AbruptExit, &None));
}

#[test]
fn a_shortage_whose_handler_has_a_mistake() {
    let (_lab, incident) = record(as_rank(job("mistake_in_handler")));
    assert_eq!(incident.verdict.cause, Cause::PythonException);
    assert_eq!(exception(&incident).type_name, "TypeError");
}

#[test]
fn a_group_leads_to_its_first_member() {
    let (_lab, incident) = record(as_rank(job("task_group")));
    let member = exception(&incident).cause.as_ref().unwrap();
    assert_eq!(member.told(), "KeyError: 'label'");
    assert_eq!(member.frames[0].function.as_deref(), Some("load"));
}

#[test]
fn a_like_error_that_was_skipped() {
    assert_is_of_sample_41(&record(job("skips_a_like_task")).1);
}

/// The parent has the text of it, and nothing that says that it is secret.
#[test]
fn a_workers_secret_is_masked_in_its_parent() {
    let (_lab, incident) = record(job("worker_tells_its_secret"));
    assert_eq!(exception(&incident).message, "refused ***");
    assert!(!incident.json.to_string().contains("hunter2-of-worker"), "{}", incident.json);
}

#[test]
fn a_peer_that_fails_while_the_rank_cleans_up() {
    for (words, interrupted) in [
        ("launch rank_cleans_up:2 raises 4", false),
        ("launch rank_cleans_up:2 exits 4", false),
        ("launch rank_cleans_up:60 raises 0", true),
        ("launch rank_ignores_sigterm raises 0", true),
    ] {
        let (_lab, incident) = record(job(words));
        assert_eq!(incident.origin.rank, Some(1), "{words}: {}", incident.text());
        assert_is_of_sample_41(&incident);
        let is_certain = incident.verdict.confidence == Confidence::Certain;
        assert_eq!((exception(&incident).interrupted, is_certain), (interrupted, !interrupted));
    }
}

#[test]
fn the_end_of_an_iteration_at_a_sigterm() {
    let (_lab, incident) = record(job("launch rank_ends_an_epoch raises 0"));
    assert_eq!(incident.origin.rank, Some(0), "{}", incident.text());
    assert!(exception(&incident).is_of_lost_peer());
}
