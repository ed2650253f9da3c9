//! Signals that the job's code did not earn, and those that no rule explains.

use super::Case;
use crate::report::{Cause, Confidence, PointsTo, Process, Sender, Verdict, units};

/// A fault's signal, or SIGABRT, that another process sent with `kill`.
pub(crate) fn sent_from_outside(case: &Case) -> Option<Verdict> {
    let (signal, who) = (case.signal, sender_name(case, case.outside_sender()?));
    let cause = if signal == "SIGABRT" { Cause::Abort } else { Cause::Unknown };
    Some(
        Verdict::new(cause, Confidence::Certain, format!("Not a crash: {who} sent it {signal}."))
            .pointing_to(PointsTo::Outside)
            .because("The stack shows only where it happened to be at that moment.")
            .because_of(asked_to_end(case))
            .advise(
                "find out why that process did: watchdogs do this to a job that seems to hang.",
            ),
    )
}

pub(crate) fn memory_error(case: &Case) -> Option<Verdict> {
    case.code().starts_with("BUS_MCEERR").then(|| {
        let summary = "Hardware error: the machine's memory lost data that this process used.";
        Verdict::new(Cause::Unknown, Confidence::Certain, summary)
            .pointing_to(PointsTo::Host)
            .because(format!("The kernel reported an uncorrectable error ({}).", case.code()))
            .advise("run the job on another host, and show `dmesg` to whoever keeps this one.")
    })
}

pub(crate) fn unexplained(case: &Case) -> Verdict {
    let signal = if case.signal.is_empty() { "the failure" } else { case.signal };
    let summary = format!("Cause unknown: the evidence does not say what led to {signal}.");
    let culprit = case.culprit();
    let evidence = match (signal, case.code(), &case.instruction) {
        (_, "", _) => "The state of the process at its death was not recorded.".to_owned(),
        (_, "SI_USER" | "SI_TKILL" | "SI_QUEUE", _) => {
            format!("No instruction faulted: the signal was sent while it was in {culprit}.")
        }
        ("SIGTRAP", ..) => format!("It met a breakpoint in {culprit}, as a failed check may set."),
        ("SIGSYS", ..) => format!("A sandbox (seccomp) forbade a system call of {culprit}."),
        (_, _, Some(instruction)) if instruction.is_privileged() => {
            format!("{culprit} ran `{}`, which only the kernel may.", instruction.mnemonic())
        }
        (_, code, _) => format!("The kernel's code for it is {code}, in {culprit}."),
    };
    Verdict::new(Cause::Unknown, Confidence::Possible, summary)
        .because(evidence)
        .advise("look through `segtrace show --full --all-threads`.")
}

/// `kill (pid 77, user 1000, outside the job)`
pub(crate) fn sender_name(case: &Case, sender: &Sender) -> String {
    let user = sender.uid.map(|uid| format!(", user {uid}")).unwrap_or_default();
    match sender.pid {
        Some(pid) if case.report.process(pid).is_some() => case.who(pid),
        Some(pid) => format!("{} (pid {pid}{user}, outside the job)", sender.name),
        None if sender.name == "kernel" => "the kernel".into(),
        None => format!("{} (outside this PID namespace{user})", sender.name),
    }
}

/// Schedulers ask first, and use force when the job does not end in time.
pub(crate) fn asked_to_end(case: &Case) -> Option<String> {
    let first = |process: &'_ Process, from_outside: bool| {
        let mut before = process.requests_to_end.iter().filter(|it| it.time_ns < 0);
        let request = before.find(|it| it.from_outside || !from_outside)?;
        let (who, ago) =
            (sender_name(case, &request.sender), units::duration(request.time_ns.unsigned_abs()));
        Some(format!("{} from {who} {ago} earlier", request.sender.signal))
    };
    let own = format!("It had got {}, and had not ended.", first(case.origin, false)?);
    let passed_on =
        case.ancestors().filter(|_| first(case.origin, true).is_none()).find_map(|it| {
            Some(format!(" That began when {} got {}.", case.who(it.pid), first(it, true)?))
        });
    Some(own + &passed_on.unwrap_or_default())
}
