//! A memory limit for a job, on cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Program, wait_until};

/// A cgroup with a memory limit and no swap. Dropping it waits until it is empty, and removes it.
pub struct MemoryCgroup {
    folder: PathBuf,
}

impl MemoryCgroup {
    pub fn new(limit_bytes: u64) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let (parent, limit, swap) = match own_v1_folder() {
            Some(folder) => (folder, "memory.limit_in_bytes", "memory.swappiness"),
            None => ("/sys/fs/cgroup".into(), "memory.max", "memory.swap.max"),
        };
        let folder = parent.join(format!("segtrace-test-{}-{number}", std::process::id()));
        fs::create_dir(&folder).expect("cannot create a cgroup");
        let cgroup = Self { folder };
        fs::write(cgroup.folder.join(limit), limit_bytes.to_string()).expect("cannot set a limit");
        if cgroup.folder.join(swap).exists() {
            fs::write(cgroup.folder.join(swap), "0").unwrap();
        }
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

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to empty", || fs::remove_dir(&self.folder).is_ok());
    }
}

fn own_v1_folder() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let (_, path) = groups.lines().find_map(|line| line.split_once(":memory:/"))?;
    let mount = Path::new("/sys/fs/cgroup/memory");
    // In a container the mount may start at the container's own group.
    [mount.join(path), mount.to_owned()].into_iter().find(|folder| folder.exists())
}
