//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb shares.
//!
//! curl does the transfer: it knows the site's proxies and certificates.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use super::matches;
use crate::report::{Module, names};
use crate::service::say;

/// curl's statuses for a server that answered, and a folder, without the file.
const NOT_THERE: [i32; 2] = [22, 37];

pub(crate) struct Servers {
    /// Those that have not failed yet.
    urls: Vec<String>,
    /// Build ids that no server had.
    missing: Vec<String>,
}

impl Servers {
    pub(crate) fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // The list may also hold directives, such as `ima:enforcing`.
        let urls = urls.split_whitespace().filter(|url| url.contains("://"));
        Self {
            urls: urls.map(|url| url.trim_end_matches('/').into()).collect(),
            missing: Vec::new(),
        }
    }

    pub(crate) fn fetch(&mut self, module: &Module) -> Option<PathBuf> {
        // A report can come from anywhere, and its id becomes part of a path.
        let is_id = |id: &&String| !id.is_empty() && id.bytes().all(|it| it.is_ascii_hexdigit());
        let id = module.build_id.as_ref().filter(is_id)?;
        if self.urls.is_empty() || self.missing.contains(id) {
            return None;
        }
        let path = cache().join(id).join("debuginfo");
        let mut is_found = matches(&path, module);
        self.urls.retain(|url| {
            if is_found {
                return true;
            }
            say(format!("asking {url} for the symbols of {}", names::file_name(&module.path)));
            let fetched = download(&format!("{url}/buildid/{id}/debuginfo"), &path, module);
            is_found = *fetched.as_ref().unwrap_or(&false);
            fetched.inspect_err(|error| say(format!("giving up on {url}: {error:#}"))).is_ok()
        });
        if !is_found {
            self.missing.push(id.clone());
        }
        is_found.then_some(path)
    }
}

fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("DEBUGINFOD_CACHE_PATH").unwrap_or_else(|| {
        let home = || env::home_dir().unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("debuginfod_client")
    })
}

/// False if the server does not have the file.
fn download(url: &str, path: &Path, module: &Module) -> Result<bool> {
    let (folder, cache) = (path.parent().unwrap_or(path), cache());
    let partial = fs::create_dir_all(&cache)
        .and_then(|()| tempfile::NamedTempFile::new_in(&cache))
        .with_context(|| format!("cannot write to {}", cache.display()))?;
    let patience = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|it| it.parse::<u32>().ok());
    let patience = patience.unwrap_or(30).to_string();
    let output = Command::new("curl")
        .args(["--silent", "--show-error", "--fail", "--location", "--globoff"])
        .args(["--proto", "=http,https,file", "--proto-redir", "=http,https"])
        .args(["--connect-timeout", &patience, "--speed-time", &patience, "--speed-limit", "1000"])
        .args(["--url", url, "--output"])
        .arg(partial.path())
        .stdin(Stdio::null())
        .output()
        .context("cannot run curl")?;
    match output.status.code() {
        Some(0) if matches(partial.path(), module) => {}
        Some(0) => bail!("it sent a file that is not of that build"),
        Some(status) if NOT_THERE.contains(&status) => return Ok(false),
        _ => bail!("{}", String::from_utf8_lossy(&output.stderr).trim()),
    }
    fs::create_dir_all(folder)?;
    partial.persist(path)?;
    Ok(true)
}
