//! Installs conda-forge's interpreters, and finds pyenv's and the distribution's.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::tools::python::conda_python;
use crate::tools::system;

/// The releases that the layouts are generated from, in order. Each stands for its minor version
/// up to itself, and the last for all later patches too: 3.7.4 moved a member of `_PyRuntime`.
pub const LAYOUT_RELEASES: &[&str] = &[
    "2.7.15", "3.6.15", "3.7.3", "3.7.12", "3.8.20", "3.9.23", "3.10.22", "3.11.17", "3.12.15",
    "3.13.16", "3.14.8", "3.15.1",
];
/// First releases, which show that a layout holds across patches, and free-threaded builds.
const OTHER_RELEASES: &[&str] =
    &["3.8.0", "3.9.0", "3.10.0", "3.11.0", "3.12.0", "3.13.13t", "3.14.0", "3.14.7t"];

/// Every interpreter to test on.
pub fn all(sh: &Shell) -> Result<Vec<PathBuf>> {
    let mut found = pyenv(sh);
    system::install(sh, &["python3", "python3-dev"])?;
    found.push("/usr/bin/python3".into());
    for release in LAYOUT_RELEASES.iter().chain(OTHER_RELEASES) {
        found.push(conda(sh, release)?);
    }
    Ok(found)
}

/// conda-forge's interpreter of a release such as `3.12.0`, or `3.14.7t` for a free-threaded one.
pub fn conda(sh: &Shell, release: &str) -> Result<PathBuf> {
    let version = release.trim_end_matches('t');
    // PyPy and GraalPy are builds of the same package.
    let build = match minor_of(version) {
        _ if release.ends_with('t') => "*_cp3*t".to_owned(),
        minor @ 13.. => format!("*_cp3{minor}"),
        _ if matches!(version, "3.7.3" | "3.8.0") => "h*".to_owned(),
        _ => "*_cpython".to_owned(),
    };
    conda_python(sh, &format!("conda-python-{release}"), &[format!("python={version}={build}")])
}

pub fn minor_of(release: &str) -> u32 {
    release.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default()
}

/// The supported CPythons that pyenv has already. Building more would take minutes each.
fn pyenv(sh: &Shell) -> Vec<PathBuf> {
    let root = env::var_os("PYENV_ROOT").map(PathBuf::from);
    let root = root.or_else(|| Some(env::home_dir()?.join(".pyenv"))).unwrap_or_default();
    let mut versions = sh.read_dir(root.join("versions")).unwrap_or_default();
    versions.retain(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("2.7.") || name.starts_with("3.") && (6..=15).contains(&minor_of(&name))
    });
    versions.iter().map(|folder| folder.join("bin/python")).collect()
}
