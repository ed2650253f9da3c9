//! Whose code failed, who called it, and who else was in it.

use super::verdict::{capitalised, listed};
use super::{Case, aborts, frames, generated, pointers};
use crate::arch::instructions::Access;
use crate::report::{Cause, Frame, Thread, Verdict, names, units};

/// Parts of the names of containers' inner functions.
const CONTAINERS: [&str; 14] = [
    "_Hashtable",
    "_Hash_node",
    "_Rb_tree",
    "_List_",
    "__hash_table",
    "__tree",
    "unordered_",
    "std::map<",
    "std::vector<",
    "std::deque<",
    "sherwood_v3",
    "raw_hash_set",
    "DenseMap",
    "hashbrown",
];
/// CPython's own containers, allocator and collector.
const PYTHON_HEAP: [&str; 9] = [
    "lookdict",
    "dict_lookup",
    "unicodekeys_lookup",
    "pymalloc_",
    "_PyObject_Malloc",
    "_PyObject_Free",
    "visit_decref",
    "visit_reachable",
    "gc_collect",
];
/// How far from the top of a stack a thread still counts as inside some code.
const INNERMOST: usize = 8;

fn is_bad_pointer(cause: Cause) -> bool {
    matches!(cause, Cause::NullDereference | Cause::InvalidAddress | Cause::BadJump)
}

fn is_stray(case: &Case, access: &Access) -> bool {
    pointers::is_wild(case, access) && pointers::index(case, access).is_none()
}

pub(crate) fn whose_code(case: &Case, verdict: &mut Verdict) {
    let is_of_the_code = !matches!(
        verdict.cause,
        Cause::ShmExhausted
            | Cause::MappedFileTruncated
            | Cause::LibraryReplaced
            | Cause::StackOverflow
    );
    if !is_of_the_code || !case.has_failed_in_place() || aborts::was_rethrown(case) {
        return;
    }
    let Some(culprit) = frames::culprit(case.frames).filter(|it| !generated::is_generated(it))
    else {
        return;
    };
    let package = |frame: &Frame| case.module_of(frame)?.package.as_ref();
    let module = names::short_module(culprit.module.as_deref().unwrap_or_default());
    let owner = match package(culprit) {
        Some(package) => format!("{module} belongs to {package}"),
        None if frames::is_own_code(culprit)
            && case.origin.python.is_some()
            && is_bad_pointer(verdict.cause)
            && damaged_structure(case).is_some() =>
        {
            format!("{module} is not from a known Python package")
        }
        None => return,
    };
    let mut below = case.frames.iter().skip_while(|frame| !std::ptr::eq(*frame, culprit));
    let native = below.find(|frame| {
        let is_same = frame.module == culprit.module
            || package(frame).is_some() && package(frame) == package(culprit);
        frames::is_python(frame) || frames::is_own_code(frame) && !is_same
    });
    let native = native.filter(|frame| !frames::is_python(frame)).map(|frame| {
        let of = package(frame).map(|package| format!(" of {package}"));
        format!("by {}{}", frames::describe(frame), of.unwrap_or_default())
    });
    let python =
        frames::python_line(case.frames).map(|it| format!("from {}", frames::with_source(it)));
    let callers = native.into_iter().chain(python).collect::<Vec<_>>().join(", ");
    let thread = case.failing_thread_name();
    verdict.evidence.push(match line_behind_openmp(case) {
        Some(line) => {
            format!(
                "{owner}, and ran in {thread}, an OpenMP worker for {}.",
                frames::describe(line)
            )
        }
        None if callers.is_empty() => format!("{owner}, and ran in {thread}."),
        None => format!("{owner}, and was called {callers}."),
    });
}

/// The Python line whose parallel loop the failing thread had a part of, if only one had such a loop.
fn line_behind_openmp<'a>(case: &Case<'a>) -> Option<&'a Frame> {
    let is_in_loop = |stack: &[Frame]| frames::above_python(stack).iter().any(frames::is_openmp);
    let stacks = case.origin.threads.iter().map(|thread| thread.frames.as_slice());
    let mut lines = stacks.filter(|stack| is_in_loop(stack)).filter_map(frames::python_line);
    let is_worker = is_in_loop(case.frames) && frames::python_line(case.frames).is_none();
    lines.next().filter(|_| is_worker && lines.next().is_none())
}

/// The same for a worker of any pool, if only one thread was in the user's code.
pub(crate) fn line_behind_pool<'a>(case: &Case<'a>) -> Option<&'a Frame> {
    line_behind_openmp(case).or_else(|| {
        let stacks = case.origin.threads.iter().map(|thread| &thread.frames);
        let mut lines = stacks.filter_map(|stack| stack.iter().find(|it| names::is_users(it)));
        lines.next().filter(|_| lines.next().is_none())
    })
}

/// What the innermost frames were walking through.
fn damaged_structure(case: &Case) -> Option<&'static str> {
    if frames::allocator_call(case.frames).is_some() {
        return Some("the allocator");
    }
    // The frame that faulted, with the calls that were inlined in it and the runtime's helpers.
    let native = frames::above_python(case.frames);
    let helpers = native
        .iter()
        .take_while(|it| it.inlined || frames::is_runtime(it) || frames::is_template(it));
    native.iter().take(helpers.count() + 1).find_map(|frame| {
        let name = names::short_function(frame);
        if frame.interpreter {
            PYTHON_HEAP.iter().any(|it| name.contains(it)).then_some("Python's own bookkeeping")
        } else {
            let is_table = name.to_lowercase().contains("hash") || name.contains("unordered_");
            let is_container = CONTAINERS.iter().any(|it| name.contains(it));
            is_container.then_some(if is_table { "a hash table" } else { "a container" })
        }
    })
}

pub(crate) fn earlier_damage(case: &Case, verdict: &mut Verdict) {
    let Some(structure) = damaged_structure(case).filter(|_| is_bad_pointer(verdict.cause)) else {
        // A container's code is often inlined, and then has no name.
        let is_wild = case.access.is_some_and(|it| is_stray(case, &it));
        return verdict.evidence.extend((is_wild && verdict.cause == Cause::InvalidAddress).then(
            || {
                "A pointer that is so far off means a wild index or stride, or earlier damage."
                    .into()
            },
        ));
    };
    let meaning = match structure {
        "the allocator" => "a bad pointer from its caller, or earlier damage to the heap",
        _ if verdict.cause == Cause::NullDereference => "a null object, or earlier damage",
        _ => "earlier damage",
    };
    verdict.evidence.push(format!(
        "The fault is inside {structure}, which usually means {meaning}: another thread changed it \
         without a lock, it had been freed, or something wrote over it."
    ));
    if verdict.cause == Cause::InvalidAddress {
        verdict.advice = vec![
            "upgrade that library, and keep its objects to one thread at a time.".into(),
            aborts::find_heap_damage(case).into(),
        ];
    }
}

/// Two threads in the same function may have raced.
pub(crate) fn other_threads(case: &Case, verdict: &mut Verdict) {
    if !is_bad_pointer(verdict.cause) && verdict.cause != Cause::HeapCorruption {
        return;
    }
    let is_known = |frame: &&Frame| frames::is_own_code(frame) && !generated::is_generated(frame);
    let Some(culprit) = frames::culprit(case.frames).filter(is_known) else {
        return;
    };
    let class =
        names::short_function(culprit).rsplit_once("::").map(|(scope, _)| format!("{scope}::"));
    let container = |frame: &Frame| {
        let name = frame.function.as_deref()?;
        let is_container =
            frames::is_template(frame) && CONTAINERS.iter().any(|it| name.contains(it));
        Some(name.get(..name.rfind(">::")?)?.to_owned()).filter(|_| is_container)
    };
    let own_containers: Vec<_> = innermost(case.frames).filter_map(container).collect();
    let is_alike = |frame: &Frame| {
        // A class starts with a capital; sharing a namespace says little.
        let in_class = class.as_ref().is_some_and(|class| {
            class.rsplit("::").nth(1).is_some_and(|name| name.starts_with(char::is_uppercase))
                && names::short_function(frame).starts_with(class)
        });
        frame.module == culprit.module
            && (frame.function == culprit.function
                || in_class
                || container(frame).is_some_and(|it| own_containers.contains(&it)))
    };
    // A damaged pointer can also come from a thread that runs the same Python code in the same package.
    let is_damaged =
        verdict.cause == Cause::HeapCorruption || case.access.is_some_and(|it| is_stray(case, &it));
    let caller = |stack: &[Frame]| {
        frames::python_line(stack).map(|it| (it.file.clone(), it.function.clone()))
    };
    let is_sibling = |stack: &[Frame]| {
        let mut packages = frames::above_python(stack)
            .iter()
            .filter_map(|it| case.module_of(it)?.package.as_ref());
        is_damaged
            && caller(stack).is_some_and(|it| Some(it) == caller(case.frames))
            && packages.any(|it| Some(it) == case.culprits_package())
    };
    let place = |thread: &'_ Thread| {
        (innermost(&thread.frames).any(is_alike) || is_sibling(&thread.frames))
            .then(|| frames::culprit(&thread.frames).map(names::short_function))?
    };
    let callers =
        Vec::from_iter(case.origin.threads.iter().skip(1).filter(|it| place(it).is_some()));
    let alike: Vec<_> = (callers.iter())
        .filter_map(|thread| {
            Some(format!("{} in {}", case.thread_name(thread.tid), place(thread)?))
        })
        .collect();
    if !alike.is_empty() {
        verdict.evidence.push(format!(
            "{} inside the same code at that moment, so a race is possible: {}.",
            capitalised(&match alike.len() {
                1 => "another thread was".to_owned(),
                count => format!("{} other threads were", units::count(count)),
            }),
            listed(alike, 2)
        ));
        // The workers of a parallel loop are meant to be in the same code.
        if case.frames.iter().any(frames::is_python)
            && callers.iter().any(|it| it.frames.iter().any(frames::is_python))
        {
            verdict.advice.insert(0, "put one lock around all calls of that library, or use processes: it may not be thread-safe.".into());
        }
    }
}

fn innermost(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    let native = frames::above_python(stack).iter();
    let own = native.filter(|it| frames::is_own_code(it) && it.function.is_some());
    own.take(INNERMOST)
}
