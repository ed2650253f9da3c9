//! Finds debug files for a stored report's modules: in folders, and on debuginfod servers.

mod debuginfod;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::debuginfod::Servers;
use crate::job_files::open_on_host;
use crate::report::{Frame, Module, Process, names};
use crate::service::say;
use crate::stacks::{build_id_of, name_later};

/// Deep enough for a whole installation. Links to folders are not followed.
const MOST_DEPTH: usize = 12;

pub(crate) struct DebugFiles<'a> {
    local: Folders<'a>,
    servers: Servers,
}

impl<'a> DebugFiles<'a> {
    pub(crate) fn new(folders: &'a [PathBuf]) -> Result<Self> {
        Ok(Self { local: Folders::new(folders)?, servers: Servers::from_environment() })
    }

    pub(crate) fn name_frames(&mut self, process: &mut Process) {
        for module in process.modules.clone() {
            let frames = || frames_in(process, &module);
            let lacks_names = frames().any(|frame| frame.function.is_none());
            if !lacks_names && frames().all(|frame| frame.file.is_some()) {
                continue;
            }
            let remote = || self.servers.fetch(&module).filter(|file| matches(file, &module));
            let path = self.local.find(&module).or_else(|| lacks_names.then(remote)?);
            let Some(path) = path else { continue };
            let named = open_on_host(&path)
                .and_then(|file| name_later(&mut process.threads, &module.path, file));
            if let Err(error) = named {
                say(format!("cannot read {}: {error}", path.display()));
            }
        }
    }
}

fn frames_in<'a>(process: &'a Process, module: &'a Module) -> impl Iterator<Item = &'a Frame> {
    let frames = process.threads.iter().flat_map(|thread| &thread.frames);
    frames.filter(|frame| frame.module.as_ref() == Some(&module.path))
}

fn build_id(path: &Path) -> Option<String> {
    open_on_host(path).ok().and_then(|file: File| build_id_of(file))
}

fn matches(path: &Path, module: &Module) -> bool {
    module.build_id.is_some() && build_id(path) == module.build_id
}

struct Folders<'a> {
    folders: &'a [PathBuf],
    /// Every file in them, largest first, with its build id. Made only if a file is not in its usual place.
    index: Option<Vec<(PathBuf, Option<String>)>>,
}

impl<'a> Folders<'a> {
    fn new(folders: &'a [PathBuf]) -> Result<Self> {
        for folder in folders {
            fs::read_dir(folder)
                .with_context(|| format!("cannot read --debug-dir {}", folder.display()))?;
        }
        Ok(Self { folders, index: None })
    }

    fn find(&mut self, module: &Module) -> Option<PathBuf> {
        let by_id = module.build_id.as_ref().and_then(|id| id.split_at_checked(2));
        let usual = by_id.map(|(start, rest)| format!(".build-id/{start}/{rest}.debug"));
        let mut usual = self.folders.iter().filter_map(|folder| Some(folder.join(usual.as_ref()?)));
        if let Some(path) = usual.find(|path| matches(path, module)) {
            return Some(path);
        }
        let name = names::file_name(&module.path);
        let is_namesake =
            |path: &Path| path.ends_with(name) || path.ends_with(format!("{name}.debug"));
        let index = self.index.get_or_insert_with(|| index(self.folders));
        // A stripped copy has the same id, and is smaller.
        let found = index
            .iter()
            .find(|(path, id)| *id == module.build_id && (id.is_some() || is_namesake(path)));
        match (found, index.iter().find(|(path, _)| is_namesake(path))) {
            (Some((path, None)), _) => say(format!(
                "{name} has no build id: trusting that {} is its build",
                path.display()
            )),
            (None, Some((path, _))) => {
                say(format!("{} is of another build, and is not used", path.display()))
            }
            _ => {}
        }
        found.map(|(path, _)| path.clone())
    }
}

fn index(folders: &[PathBuf]) -> Vec<(PathBuf, Option<String>)> {
    let mut sizes = HashMap::new();
    let mut waiting: Vec<_> = folders.iter().map(|folder| (folder.clone(), 0)).collect();
    while let Some((folder, depth)) = waiting.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.path().metadata() {
                Ok(found) if found.is_file() => drop(sizes.insert(entry.path(), found.len())),
                _ if depth < MOST_DEPTH && entry.file_type().is_ok_and(|it| it.is_dir()) => {
                    waiting.push((entry.path(), depth + 1));
                }
                _ => {}
            }
        }
    }
    let mut files: Vec<_> = sizes.into_iter().collect();
    files.sort_by(|one, other| (other.1, &one.0).cmp(&(one.1, &other.0)));
    files.into_iter().map(|(path, _)| (path.clone(), build_id(&path))).collect()
}
