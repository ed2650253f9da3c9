//! The state of a process at its death, as the kernel copied it.

use std::ffi::OsString;
use std::ops::Range;

use segtrace_common::{
    FileInfo, FileKey, PageUsage, PythonFrame, PythonRuntime, PythonThread, Stop, Trigger, vm,
};
use serde::{Deserialize, Serialize};

use super::memory::Memory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Capture {
    pub pid: u32,
    /// Whose process it was: its files are read with this user's access.
    pub user: crate::model::User,
    /// The kernel keeps its memory from its own user.
    pub not_dumpable: bool,
    pub trigger: Trigger,
    /// How many threads were alive.
    pub expected_threads: u32,
    /// The one that triggered the capture comes first.
    pub threads: Vec<ThreadCapture>,
    /// Only the collector needs them.
    #[serde(skip)]
    pub stuck_threads: Vec<crate::report::StuckThread>,
    /// Every mapping, in order of address.
    pub regions: Vec<Region>,
    /// Stacks, and the bytes around instruction pointers. Return addresses that a return probe had
    /// replaced are put back.
    pub memory: Memory,
    /// The soft `RLIMIT_STACK`; `u64::MAX` if there is none.
    pub stack_limit: u64,
    /// An address in the main thread's stack, above its first frame.
    pub stack_start: u64,
    /// Where the vDSO starts.
    pub vdso: u64,
    pub resident_pages: u64,
    pub anonymous_pages: u64,
    pub dev_shm: PageUsage,
    /// The text of glibc's abort message in `memory`, ended by a zero.
    pub abort_message: Option<u64>,
    /// A C++ `_Unwind_Exception` that the aborting thread's registers or stack pointed at. `memory`
    /// has the 96 bytes before it and the 64 from it, its `type_info` and that one's name, and the
    /// string that the thrown object's second word points at.
    pub exception: Option<u64>,
    /// `memory` has the code object of each Python frame, with its name, path and line table.
    pub python: Option<PythonRuntime>,
    /// Only for a process with an interpreter, whose paths may start from there.
    pub working_folder: Option<OsString>,
    /// A source file that has changed since then is not quoted.
    pub job_started: Option<jiff::Timestamp>,
    /// Files that found no room lately, the latest first.
    pub refused_files: Vec<OsString>,
    /// The database in which IPython keeps the cells that it has run.
    pub notebook_history: Option<String>,
    /// Those of its variables, which no value or message may repeat.
    pub secrets: super::secrets::KnownSecrets,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadCapture {
    pub tid: u32,
    pub name: String,
    pub thread_pointer: u64,
    /// Where it was at the capture. A bystander's signal is SIGKILL.
    pub stop: Stop,
    /// Faults that went to a handler, outermost first. The thread may still be in such a handler,
    /// may have returned from it (`returned`), or may have jumped out of it, which leaves no mark.
    pub handled: Vec<Stop>,
    pub python: Option<PythonThread>,
    /// Innermost first.
    pub python_frames: Vec<PythonFrame>,
    /// The address of the one that it was handling, or that ended its program.
    pub python_exception: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub range: Range<u64>,
    /// Bits of [`vm`].
    pub flags: u64,
    /// Where in its file the region starts.
    pub offset: u64,
    /// None for anonymous memory.
    pub key: Option<FileKey>,
    /// Only for a file of code, and for the file at a fault's address.
    pub file: Option<RegionFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegionFile {
    /// From the process's root folder.
    pub path: OsString,
    pub info: FileInfo,
    /// Written to in place since the process mapped it.
    pub changed: bool,
}

impl Region {
    pub fn is_executable(&self) -> bool {
        self.flags & vm::EXEC != 0
    }
}

impl Capture {
    /// The file and offset of the instruction at which its first thread first failed.
    pub fn instruction(&self) -> Option<(FileKey, u64)> {
        let thread = self.threads.first()?;
        let address = thread.handled.first().unwrap_or(&thread.stop).registers.rip;
        let region = self.region_at(address)?;
        Some((region.key?, region.offset.wrapping_add(address - region.range.start)))
    }

    pub fn region_at(&self, address: u64) -> Option<&Region> {
        self.region_from(address).filter(|region| region.range.start <= address)
    }

    /// The region that holds `address`, or else the next one above it.
    pub fn region_from(&self, address: u64) -> Option<&Region> {
        self.regions.get(self.regions.partition_point(|region| region.range.end <= address))
    }
}
