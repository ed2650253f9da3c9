//! Packages that pip, uv or setuptools installed.

use std::path::Path;

use memchr::memmem;
use serde::Deserialize;

use super::folders::{Folders, site_of};
use crate::report::{Package, names};

/// How far above a file its project's folder is looked for.
const MOST_LEVELS: usize = 4;

#[derive(Deserialize)]
struct DirectUrl {
    url: String,
    dir_info: FolderInfo,
}

#[derive(Deserialize)]
struct FolderInfo {
    editable: bool,
}

pub(super) fn installed(file: &Path, folders: &mut Folders) -> Option<Package> {
    let site = site_of(file);
    // `pip install --target` takes any folder.
    let above = file.ancestors().skip(1).take(if site.is_none() { MOST_LEVELS } else { 0 });
    let info = above.chain(site).find_map(|folder| {
        let relative = file.strip_prefix(folder).ok()?.to_str()?;
        let line = format!("\n{relative},");
        folders.find(folder, ".dist-info", relative, |folders, info| {
            let record = folders.read(&info.join("RECORD"));
            record.starts_with(&line.as_bytes()[1..])
                || memmem::find(&record, line.as_bytes()).is_some()
        })
    })?;
    describe(&info, folders)
}

/// Its files stay in its project's folder, and no list has them.
pub(super) fn editable(file: &Path, folders: &mut Folders) -> Option<Package> {
    let name =
        file.to_str().filter(|name| name.contains(".cpython-") || name.contains(".abi3."))?;
    if site_of(file).is_some() || name.contains("/lib-dynload/") {
        return None;
    }
    let holds_it = |folders: &Folders, info: &Path| {
        let origin =
            serde_json::from_slice::<DirectUrl>(&folders.read(&info.join("direct_url.json")));
        origin.is_ok_and(|it| {
            it.dir_info.editable
                && it.url.strip_prefix("file://").is_some_and(|it| file.starts_with(it))
        })
    };
    let mut sites = folders.sites.clone().into_iter();
    let info =
        sites.find_map(|site| folders.find(&site, ".dist-info", name, holds_it)).or_else(|| {
            file.ancestors().skip(1).take(MOST_LEVELS).find_map(|folder| {
                let top = file.strip_prefix(folder).ok()?.to_str()?.split(['/', '.']).next()?;
                folders.find(folder, ".egg-info", name, |folders, info| {
                    let tops = folders.read(&info.join("top_level.txt"));
                    String::from_utf8_lossy(&tops).lines().any(|line| line == top)
                })
            })
        })?;
    describe(&info, folders)
}

fn describe(info: &Path, folders: &Folders) -> Option<Package> {
    let file = if info.extension()? == "egg-info" { "PKG-INFO" } else { "METADATA" };
    let metadata = folders.read(&info.join(file));
    let metadata = String::from_utf8_lossy(&metadata);
    let fields = |key: &'static str| {
        let headers = metadata.lines().take_while(|line| !line.is_empty());
        headers.filter_map(move |line| Some(line.strip_prefix(key)?.trim()))
    };
    let named = fields("Name:").next().zip(fields("Version:").next());
    let (name, version) = named.or_else(|| info.file_stem()?.to_str()?.split_once('-'))?;
    let requires = fields("Requires-Dist:").filter_map(requirement).collect();
    Some(Package { name: name.into(), version: version.into(), requires })
}

/// The specifier is left empty where it holds only for some interpreters.
fn requirement(line: &str) -> Option<(String, String)> {
    let (wanted, condition) = line.split_once(';').unwrap_or((line, ""));
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    let (name, rest) = wanted.split_at(wanted.find(|it| !is_in_name(it)).unwrap_or(wanted.len()));
    let specifier = rest.rsplit(']').next()?.trim_matches([' ', '(', ')']);
    let holds = condition.is_empty() && specifier.starts_with(['<', '>', '=', '!', '~']);
    (!condition.contains("extra")).then(|| {
        (names::of_package(name), if holds { specifier.replace(' ', "") } else { String::new() })
    })
}
