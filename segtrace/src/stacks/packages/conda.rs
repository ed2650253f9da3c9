//! Packages that conda installed.

use std::path::Path;

use memchr::memmem;
use serde::Deserialize;

use super::folders::Folders;
use crate::report::{Package, names};

#[derive(Deserialize)]
struct Record {
    name: String,
    version: String,
    #[serde(default)]
    depends: Vec<String>,
}

pub(super) fn installed(file: &Path, folders: &mut Folders) -> Option<Package> {
    let prefix = file.ancestors().skip(1).find(|it| folders.exists(&it.join("conda-meta")))?;
    let relative = file.strip_prefix(prefix).ok()?.to_str()?;
    let entry = format!("\"{relative}\"");
    let list = folders.find(&prefix.join("conda-meta"), ".json", relative, |folders, list| {
        memmem::find(&folders.read(list), entry.as_bytes()).is_some()
    })?;
    let Record { name, version, depends } = serde_json::from_slice(&folders.read(&list)).ok()?;
    let requires = depends.iter().filter_map(|dependency| {
        let mut words = dependency.split_whitespace();
        let (name, versions) = (words.next()?, words.next().unwrap_or_default());
        // Only plain ranges mean the same as pip's.
        let is_range = versions.starts_with(['<', '>']) && !versions.contains(['|', '*']);
        Some((names::of_package(name), if is_range { versions.into() } else { String::new() }))
    });
    Some(Package { name, version, requires: requires.collect() })
}
