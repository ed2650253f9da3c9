//! Instructions that the processor would not run: SIGILL and SIGFPE.

use super::Case;
use super::verdict::listed;
use crate::report::{Cause, Confidence, Verdict};

pub(crate) fn illegal(case: &Case) -> Option<Verdict> {
    if case.signal != "SIGILL" {
        return None;
    }
    let culprit = case.culprit();
    let verdict = |confidence, what| {
        Verdict::new(Cause::IllegalInstruction, confidence, format!("Illegal instruction: {what}."))
    };
    let Some(instruction) = &case.instruction else {
        return Some(match case.fault.filter(|_| case.is_trap()) {
            Some(fault) => {
                verdict(Confidence::Certain, format!("{culprit} ran bytes that are no known code"))
                    .because(format!("They are {}.", fault.instruction_bytes))
                    .advise(
                        "reinstall the library in case it is damaged, and suspect a stray jump.",
                    )
            }
            None => verdict(
                Confidence::Possible,
                "no instruction is known to have caused SIGILL".into(),
            ),
        });
    };
    let name = instruction.mnemonic();
    if instruction.is_deliberate_trap() {
        return Some(
            verdict(Confidence::Certain, format!("{culprit} reached a deliberate trap"))
                .because(format!(
                    "Compilers put `{name}` at a failed check, or where only undefined behaviour \
                     leads, such as a missing `return`. The processor is not too old."
                ))
                .advise("report it as a bug in that code, with the input that it was given."),
        );
    }
    let has = |flag: &String| case.cpu_flags.split_whitespace().any(|known| known == flag);
    let (present, missing): (Vec<_>, Vec<_>) =
        instruction.needed_flags().into_iter().partition(has);
    let sets = |flags: Vec<String>| listed(flags.into_iter().map(|flag| flag.to_uppercase()), 3);
    let rebuild = "install a build for this processor (not one made with -march=native elsewhere), \
                   or run on a host that has the instruction.";
    Some(if !missing.is_empty() && !case.cpu_flags.is_empty() {
        let (missing, model) = (sets(missing), &case.report.host.cpu_model);
        verdict(Confidence::Certain, format!("{culprit} needs {missing}, which this CPU lacks"))
            .because(format!("The instruction is `{name}`, and the CPU is {model}."))
            .advise(rebuild)
    } else if !present.is_empty() {
        verdict(Confidence::Certain, format!("the CPU refused `{name}` in {culprit}"))
            .because(format!("It needs {}, which this CPU has.", sets(present)))
            .advise(
                "check that the feature was enabled (AMX must be), and whether the VM has moved.",
            )
    } else {
        verdict(Confidence::Certain, format!("the CPU refused `{name}` in {culprit}"))
            .advise(rebuild)
    })
}

pub(crate) fn arithmetic(case: &Case) -> Option<Verdict> {
    if case.signal != "SIGFPE" {
        return None;
    }
    let culprit = case.culprit();
    let divisor =
        case.instruction.as_ref().zip(case.thread).and_then(|(it, thread)| it.divisor(thread));
    let zero = "look for an empty batch, or a size or a stride of 0, in what it was given.";
    let (what, advice) = match (case.code(), divisor) {
        ("FPE_INTDIV", Some(0)) => ("divided an integer by zero", zero),
        ("FPE_INTDIV", Some(_)) => (
            "made an integer division whose result does not fit",
            "look for the most negative integer divided by -1. A NaN or an infinity that is cast to an \
             integer becomes that number.",
        ),
        ("FPE_INTDIV", None) => {
            ("divided an integer by zero, or the most negative one by -1", zero)
        }
        (code, _) if code.starts_with("FPE_FLT") => (
            "met a floating-point exception that was set to trap",
            "find the infinity or NaN, or the library that calls feenableexcept.",
        ),
        _ => ("raised SIGFPE, as some libraries do for a division by zero", zero),
    };
    let confidence = if case.is_trap() { Confidence::Certain } else { Confidence::Possible };
    let summary = format!("Arithmetic error: {culprit} {what}.");
    Some(Verdict::new(Cause::Arithmetic, confidence, summary).advise(advice))
}
