//! Packages and runtimes that cannot work together.

use std::collections::BTreeSet;

use pep440_rs::{Version, VersionSpecifiers};

use super::verdict::listed;
use super::{Case, frames};
use crate::report::{Cause, Confidence, Frame, Package, Verdict, names};

const NUMPY_MARKS: [&str; 5] =
    ["/numpy/", "npy_api", "PyArray", "pybind11::array", "pybind11::dtype"];

/// A mismatch shows as a bad pointer, so it becomes the cause of one in the code that it affects.
pub(crate) fn remark(case: &Case, verdict: &mut Verdict) {
    let is_bad_pointer = matches!(
        verdict.cause,
        Cause::BadJump | Cause::NullDereference | Cause::InvalidAddress | Cause::HeapCorruption
    );
    if !case.has_failed_in_place() || !is_bad_pointer && !case.has_given_up() {
        return;
    }
    let Some((mut own, is_at_fault)) =
        old_numpy(case, verdict.cause).or_else(|| unmet_requirement(case))
    else {
        return verdict.evidence.extend(two_openmp_runtimes(case));
    };
    if is_bad_pointer && is_at_fault {
        own.evidence.push(std::mem::take(&mut verdict.summary));
        *verdict = own;
    } else {
        let (_, what) = own.summary.split_once(": ").unwrap_or_default();
        verdict.evidence.push(format!("This may matter: {what}"));
    }
}

fn mismatch(what: String, advice: String) -> Verdict {
    Verdict::new(Cause::VersionMismatch, Confidence::Likely, format!("Version mismatch: {what}."))
        .advise(advice)
}

fn old_numpy(case: &Case, cause: Cause) -> Option<(Verdict, bool)> {
    let numpy = case.origin.packages.iter().find(|package| package.name == "numpy")?;
    let module = case.origin.modules.iter().find(|module| module.built_for_numpy_1)?;
    let who = module
        .package
        .as_ref()
        .map_or_else(|| names::short_module(&module.path), Package::to_string);
    let what = format!("{who} was built for NumPy 1, and {numpy} is loaded");
    let advice = format!("`pip install \"numpy<2\"`, or replace {who} with a build for NumPy 2.");
    // Such a build calls empty slots of NumPy's table, and misreads its descriptions of types.
    let is_of_numpy = |frame: &Frame| {
        let names = [frame.function.as_deref(), frame.module.as_deref()];
        names.into_iter().flatten().any(|name| NUMPY_MARKS.iter().any(|it| name.contains(it)))
    };
    let is_at_fault =
        cause == Cause::BadJump || frames::above_python(case.frames).iter().any(is_of_numpy);
    Some((mismatch(what, advice), is_at_fault))
}

/// Also says whether it explains the fault: most packages work beyond the range that they ask for.
fn unmet_requirement(case: &Case) -> Option<(Verdict, bool)> {
    let packages = &case.origin.packages;
    packages.iter().find_map(|package| {
        let (other, wanted) = package.requires.iter().find_map(|(name, wanted)| {
            let other = packages.iter().find(|it| names::of_package(&it.name) == *name)?;
            let version: Version = other.version.parse().ok()?;
            // A vendor's own build, such as 2.1.0a0+32f93b1, stands for that release.
            let versions = [version.only_release(), version];
            let specifiers: VersionSpecifiers = wanted.parse().ok()?;
            (!versions.iter().any(|it| specifiers.contains(it))).then_some((other, wanted))
        })?;
        let native = frames::above_python(case.frames)
            .iter()
            .filter_map(|it| case.module_of(it)?.package.as_ref());
        let has = |package: &Package| native.clone().any(|it| it.name == package.name);
        let is_at_fault = has(package) && (has(other) || wanted.starts_with("=="));
        let what = format!("{package} needs {}{wanted}, and {other} is loaded", other.name);
        let advice =
            format!("install \"{}{wanted}\", or a {} that fits {other}.", other.name, package.name);
        Some((mismatch(what, advice), is_at_fault))
    })
}

fn two_openmp_runtimes(case: &Case) -> Option<String> {
    frames::culprit(case.frames).filter(|frame| frames::is_openmp(frame))?;
    let paths = case.origin.modules.iter().map(|module| module.path.as_str());
    let runtimes: BTreeSet<_> =
        paths.filter(|it| frames::is_openmp_runtime(names::file_name(it))).collect();
    let runtimes: Vec<_> =
        runtimes.into_iter().map(|it| names::short_source(it).to_owned()).collect();
    (runtimes.len() > 1).then(|| {
        format!(
            "Several OpenMP runtimes are loaded, which can mix up their state: {}.",
            listed(runtimes, 3)
        )
    })
}
