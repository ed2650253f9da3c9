//! Finds a notebook's cells, which are in no file, in IPython's history.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, MAIN_DB};

use crate::job_files::JobFiles;

/// ipykernel names a cell's code by this hash of its text.
const HASH_SEED: u32 = 0xC70F_6907;
const LARGEST_HISTORY: u64 = 64 << 20;
const LATEST_CELLS: &str =
    "SELECT line, source, source_raw FROM history ORDER BY rowid DESC LIMIT 2000";

#[derive(Clone)]
pub(super) struct Cell {
    pub number: u32,
    /// As it was compiled, with its magics turned into Python.
    pub source: String,
}

/// For a name such as `/tmp/ipykernel_4242/3110532761.py`.
pub(super) fn hash_in(path: &str) -> Option<u32> {
    let (folder, name) = path.rsplit_once('/')?;
    let hash = name.strip_suffix(".py")?;
    hash.strip_prefix("ipython-input-")
        .or(folder.contains("/ipykernel_").then_some(hash))?
        .parse()
        .ok()
}

/// For a name such as `<ipython-input-7-5d41402abc4b>`.
pub(super) fn number_in(path: &str) -> Option<u32> {
    path.strip_prefix("<ipython-input-")?.split('-').next()?.parse().ok()
}

/// By hash. Of a cell that has run several times, the latest run.
pub(super) fn read_history(files: &JobFiles, path: &str) -> Option<HashMap<u32, Cell>> {
    let file = files.open(Path::new(path)).ok()?;
    let size = Some(file.metadata().ok()?.size()).filter(|&size| size <= LARGEST_HISTORY)?;
    let mut history = Connection::open_in_memory().ok()?;
    history.deserialize_read_exact(MAIN_DB, file, size as usize, true).ok()?;
    // A view could be a query without end.
    history.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false).ok()?;
    let mut query = history.prepare(LATEST_CELLS).ok()?;
    let rows = query.query_map([], |row| <(u32, String, String)>::try_from(row)).ok()?;
    let mut cells = HashMap::new();
    for (number, source, typed) in rows.flatten() {
        // The history drops the newlines at a cell's end.
        for ending in ["", "\n", "\n\n"] {
            let hash = murmur2::murmur2(format!("{typed}{ending}").as_bytes(), HASH_SEED);
            cells.entry(hash).or_insert_with(|| Cell { number, source: source.clone() });
        }
    }
    Some(cells)
}
