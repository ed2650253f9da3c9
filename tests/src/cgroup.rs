//! A limit for a job, on cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Program, wait_until};

/// A cgroup with one limit. Dropping it waits until it is empty, and removes it.
pub struct Cgroup {
    folder: PathBuf,
}

impl Cgroup {
    /// It has no swap.
    pub fn with_memory(bytes: u64) -> Self {
        let (limit, swap) = match own_v1_folder("memory") {
            Some(_) => ("memory.limit_in_bytes", "memory.swappiness"),
            None => ("memory.max", "memory.swap.max"),
        };
        let cgroup = Self::new("memory", limit, bytes);
        if cgroup.folder.join(swap).exists() {
            fs::write(cgroup.folder.join(swap), "0").unwrap();
        }
        cgroup
    }

    pub fn with_pids(most: u64) -> Self {
        Self::new("pids", "pids.max", most)
    }

    fn new(controller: &str, limit: &str, value: u64) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let parent = own_v1_folder(controller).unwrap_or("/sys/fs/cgroup".into());
        let folder = parent.join(format!("segtrace-test-{}-{number}", std::process::id()));
        fs::create_dir(&folder).expect("cannot create a cgroup");
        let cgroup = Self { folder };
        fs::write(cgroup.folder.join(limit), value.to_string()).expect("cannot set a limit");
        cgroup
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn name(&self) -> &str {
        self.folder.file_name().and_then(|name| name.to_str()).unwrap()
    }

    /// `program`, run in this cgroup.
    pub fn confine(&self, program: Program) -> Program {
        program.after(&format!("echo $$ > '{}/cgroup.procs'", self.folder.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || fs::remove_dir(&self.folder).is_ok());
    }
}

fn own_v1_folder(controller: &str) -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let (_, path) = groups.lines().find_map(|line| line.split_once(&format!(":{controller}:/")))?;
    let mount = Path::new("/sys/fs/cgroup").join(controller);
    // In a container the mount may start at the container's own group.
    [mount.join(path), mount].into_iter().find(|folder| folder.exists())
}
