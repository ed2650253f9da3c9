//! Finds the packages of a failing stack, from the lists that installers leave.

mod conda;
mod folders;
mod numpy_abi;
mod pip;
#[cfg(test)]
mod tests;

use std::path::Path;

pub(crate) use numpy_abi::mark_old_builds;

use self::folders::Folders;
use crate::job_files::JobFiles;
use crate::report::{FrameKind, Module, Package, Thread, names};

/// Extensions are built against these without saying so.
const FOUNDATIONS: [&str; 2] = ["numpy", "torch"];
const MOST_PYTHON_PACKAGES: usize = 6;

/// Gives a package to each module that `thread` has a frame in. Returns those, the packages of its
/// Python frames, and the ones with native code loaded that they depend on.
pub(crate) fn identify(modules: &mut [Module], thread: &Thread, files: &JobFiles) -> Vec<Package> {
    let python = thread.frames.iter().filter(|frame| frame.kind == FrameKind::Python);
    let mut sources: Vec<&str> = python.filter_map(|frame| frame.file.as_deref()).collect();
    sources.retain(|source| source.contains("-packages/"));
    let paths = modules.iter().map(|module| module.path.as_str()).chain(sources.iter().copied());
    let mut folders = Folders::new(files, paths);

    let mut found = Vec::new();
    let mut on_stack: Vec<_> = (modules.iter_mut())
        .filter_map(|module| {
            let depth =
                thread.frames.iter().position(|it| it.module.as_ref() == Some(&module.path));
            // What is installed now says nothing about a file that has been replaced.
            Some((depth.filter(|_| !module.deleted)?, module))
        })
        .collect();
    on_stack.sort_by_key(|(depth, _)| *depth);
    for (_, module) in on_stack {
        let package = owner_of(Path::new(&module.path), &mut folders);
        module.package = package.clone().map(|it| Package { requires: Default::default(), ..it });
        add(&mut found, package);
    }
    let mut tops = Vec::new();
    for source in sources {
        let top = names::short_source(source).split('/').next();
        if !tops.contains(&top) && tops.len() < MOST_PYTHON_PACKAGES && folders.has_time() {
            tops.push(top);
            add(&mut found, owner_of(Path::new(source), &mut folders));
        }
    }
    let wanted = found.iter().flat_map(|package| package.requires.keys().cloned());
    for name in Vec::from_iter(FOUNDATIONS.map(String::from).into_iter().chain(wanted)) {
        let folder = format!("-packages/{}/", name.replace('-', "_"));
        let loaded =
            modules.iter().find(|it| !it.deleted && it.path.to_lowercase().contains(&folder));
        let is_new = found.iter().all(|known| names::of_package(&known.name) != name);
        if let Some(module) = loaded.filter(|_| is_new && folders.has_time()) {
            add(&mut found, owner_of(Path::new(&module.path), &mut folders));
        }
    }
    let listed: Vec<_> = found.iter().map(|package| names::of_package(&package.name)).collect();
    for package in &mut found {
        package.requires.retain(|name, specifier| listed.contains(name) && !specifier.is_empty());
    }
    found
}

fn add(found: &mut Vec<Package>, package: Option<Package>) {
    let package = package.filter(|new| found.iter().all(|known| known.name != new.name));
    found.extend(package);
}

fn owner_of(file: &Path, folders: &mut Folders) -> Option<Package> {
    pip::installed(file, folders)
        .or_else(|| conda::installed(file, folders))
        .or_else(|| pip::editable(file, folders))
}
