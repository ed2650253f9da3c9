//! Reads, writes and jumps that went to the wrong address.

use segtrace_common::PAGE_SIZE;

use super::aborts::find_heap_damage;
use super::{Case, frames, pointers};
use crate::arch::instructions::{Access, Action};
use crate::report::{Cause, Confidence, FoundBy, Verdict, names};

/// No program is linked or mapped below this.
const LOWEST_MAPPING: u64 = 0x40_0000;
/// No array that starts at a null pointer is taken to be longer.
const LARGEST_OFFSET: u64 = 1 << 32;
pub(crate) const MAP_FAILED: u64 = u64::MAX;

pub(crate) fn bad_jump(case: &Case) -> Option<Verdict> {
    let access = case.access.filter(Access::is_jump)?;
    // A call leaves the address to return to on the stack. A return leaves nothing.
    let caller = case.frames.get(1).filter(|it| it.found_by == Some(FoundBy::ReturnAddress));
    let is_at_jump = case.frames.first().is_some_and(|frame| frame.module.is_some());
    let who = if caller.is_some() || is_at_jump { case.culprit() } else { "the thread".into() };
    let verdict =
        |what| Verdict::new(Cause::BadJump, Confidence::Certain, format!("Bad jump: {what}."));
    let overrun = "look for a local array that is overrun; -fstack-protector-all or \
                   -fsanitize=address finds it.";
    let stale = "look for an object that was used after it was freed, or a callback that was not kept alive.";
    let Some(address) = access.address else {
        return Some(match access.action {
            Action::Return => verdict(format!("the return address of {who} was overwritten"))
                .because("It faulted on `ret`, so its callers in the stack cannot be trusted.")
                .advise(overrun),
            _ => verdict(format!("{who} called through a damaged function pointer"))
                .because("The pointer's value cannot be an address at all.")
                .advise(stale),
        });
    };
    let gone = case.space.unmapped_at(address).filter(|_| case.space.at(address).is_none());
    Some(match gone.and_then(|gone| gone.path.as_deref()) {
        Some(path) => verdict(format!(
            "{who} ran code of {}, which had been unloaded",
            names::short_module(path)
        ))
        .because_of(pointers::whereabouts(case, &access))
        .advise("keep the library loaded (no dlclose) while its functions or threads are in use."),
        None if address == 0 && caller.is_some() => {
            verdict(format!("{who} called a null function pointer"))
                .advise("look for a callback or a table entry that was never set.")
        }
        None => verdict(format!("{who} went to {address:#x}, where there is no code"))
            .because_of(pointers::whereabouts(case, &access))
            .because_of((caller.is_none() && !is_at_jump).then(|| {
                "No call led there, so a return address may have been overwritten.".to_owned()
            }))
            .advise(if caller.is_some() || is_at_jump { stale } else { overrun }),
    })
}

/// `free` can be given a bad pointer, but `malloc` follows only the allocator's own.
pub(crate) fn inside_allocator(case: &Case) -> Option<Verdict> {
    let access = case.access.filter(|access| !access.is_jump())?;
    let call = frames::allocator_call(case.frames)?;
    let in_lists = (case.frames.iter().take(3))
        .any(|frame| frames::is_named(frame, &["unlink_chunk", "malloc_consolidate"]));
    (in_lists || matches!(call.as_str(), "malloc" | "calloc")).then(|| {
        let summary = format!("Heap corruption: {call} followed a bad pointer in its own records.");
        Verdict::new(Cause::HeapCorruption, Confidence::Likely, summary)
            .because(format!(
                "A fault in the allocator usually means earlier damage, by a write past the end of \
                 a buffer or a use after free. {} may only have been the next to allocate.",
                case.culprit()
            ))
            .because_of(pointers::whereabouts(case, &access))
            .advise(find_heap_damage(case))
    })
}

pub(crate) fn write_to_read_only(case: &Case) -> Option<Verdict> {
    let access =
        case.access.filter(|it| it.action == Action::Write && case.code() == "SEGV_ACCERR")?;
    let (address, mapping) = (access.address?, case.fault?.mapping.as_ref()?);
    if !mapping.permissions.starts_with("r-") {
        return None;
    }
    let module = case.space.at(address).and_then(|span| span.module.as_deref());
    let (target, advice) = match (module, &mapping.file) {
        (Some(module), _) => (
            format!("the constants or code of {}", names::short_module(module)),
            "copy a string literal or a const table before changing it.",
        ),
        (None, Some(file)) => (
            format!("a read-only mapping of {}", file.path),
            case.if_python(
                "copy the data before changing it in place (.copy(), .clone()), or map the file \
                 copy-on-write (numpy's mmap_mode=\"c\").",
                "copy the data before changing it in place, or map the file with PROT_WRITE.",
            ),
        ),
        (None, None) => {
            ("memory that was made read-only".into(), "copy the data before changing it.")
        }
    };
    let overran = address == mapping.start.0
        && case.space.below(address).is_some_and(|it| it.range.end == address && it.is_writable());
    let summary = format!("Write to read-only memory: {} wrote to {target}.", case.culprit());
    Some(
        Verdict::new(Cause::WriteToReadOnly, Confidence::Certain, summary)
            .because(format!(
                "The address {address:#x} lies in a mapping with the permissions {}.",
                mapping.permissions
            ))
            .because_of(overran.then(|| {
                "Writable memory ends just there, so it may instead have overrun a buffer."
                    .to_owned()
            }))
            .advise(advice),
    )
}

pub(crate) fn is_null(access: &Access) -> bool {
    let Some(address) = access.address.filter(|_| access.base != Some(MAP_FAILED)) else {
        return false;
    };
    // A header, or an object's start, can lie just before the pointer.
    let is_just_below = address.wrapping_neg() <= PAGE_SIZE && address != MAP_FAILED;
    address < LOWEST_MAPPING || is_just_below || access.base == Some(0) && address < LARGEST_OFFSET
}

pub(crate) fn null(case: &Case) -> Option<Verdict> {
    let access = case.access.filter(is_null)?;
    let address = access.address?;
    if case.space.at(address).is_some() || case.space.unmapped_at(address).is_some() {
        return None;
    }
    let is_sure = address < PAGE_SIZE || access.base == Some(0) && address < LOWEST_MAPPING;
    let confidence = if is_sure { Confidence::Certain } else { Confidence::Likely };
    let summary =
        format!("Null dereference: {} {} through a null pointer.", case.culprit(), verb(&access));
    let evidence = match address as i64 {
        0 => "The address was 0".to_owned(),
        offset => {
            format!("The address was {address:#x}: null with an offset of {offset}")
        }
    };
    Some(
        Verdict::new(Cause::NullDereference, confidence, summary)
            .because(format!("{evidence}{}.", inside_runtime(case)))
            .advise(
                "check what that code was given: something that it relies on (a file, a sample, an \
                 allocation) failed or was missing, and it did not notice.",
            ),
    )
}

pub(crate) fn invalid(case: &Case) -> Option<Verdict> {
    let access = case
        .access
        .filter(|_| matches!(case.code(), "SEGV_MAPERR" | "SEGV_ACCERR" | "SI_KERNEL"))?;
    let (culprit, verb) = (case.culprit(), verb(&access));
    let verdict = |what: String| {
        let summary = format!("Invalid address: {culprit} {verb} {what}{}.", inside_runtime(case));
        Verdict::new(Cause::InvalidAddress, Confidence::Certain, summary)
    };
    if let Some(alignment) = access.needed_alignment {
        return Some(
            verdict(format!("memory that is not aligned to {alignment} bytes"))
                .because_of(access.address.map(|at| format!("The address was {at:#x}.")))
                .advise(case.if_python(
                    "pass it a fresh copy (.clone(), .copy()) instead of a slice or a raw buffer.",
                    "pass it memory from aligned_alloc, or use instructions that need no alignment.",
                )),
        );
    }
    let was_unmapped = access.address.is_some_and(|address| {
        case.space.unmapped_at(address).is_some() && case.space.at(address).is_none()
    });
    let verdict = match access.address {
        _ if was_unmapped => verdict("memory that had been unmapped".into()),
        Some(address) => verdict(format!("at {address:#x}")),
        None => verdict("through a damaged pointer".into()),
    };
    let advice = match was_unmapped {
        true => case.if_python(
            "keep the owner of that memory (the array, tensor or mmap) alive and open while it is used.",
            "keep that memory mapped while it is used.",
        ),
        false => pointers::advice(case, &access),
    };
    Some(verdict.because_of(pointers::whereabouts(case, &access)).advise(advice))
}

fn verb(access: &Access) -> &'static str {
    if access.action == Action::Write { "wrote" } else { "read" }
}

/// `, inside memcpy`, where the culprit handed the pointer on.
fn inside_runtime(case: &Case) -> String {
    let depth = case.frames.iter().take_while(|frame| frames::is_runtime(frame)).count();
    let entry = depth.checked_sub(1).and_then(|last| case.frames.get(last));
    let entry =
        entry.filter(|_| frames::culprit(case.frames).is_some_and(|it| !frames::is_runtime(it)));
    let called = case.frames.get(depth).and_then(|caller| caller.called.clone());
    let name = entry.map(|entry| called.unwrap_or_else(|| names::short_function(entry)));
    name.map(|name| format!(", inside {name}")).unwrap_or_default()
}
