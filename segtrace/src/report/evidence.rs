//! What went wrong in a process before its death, and what it had to hand.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Sender, Usage, units};

/// A system call that failed for want of something.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedCall {
    /// Such as `writev`.
    pub call: String,
    /// Such as `ENOSPC`.
    pub errno: String,
    /// Of the last such call that was recorded with one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub count: Count,
    /// Of the last.
    pub time_ns: i64,
    /// The memory that it asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Count>,
    /// Such as `ext4`, for a call that was given a descriptor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_system_type: Option<String>,
}

/// How full the file system was that refused a write, just after the failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileSystem {
    /// The file that could not be written.
    pub path: String,
    /// The limit leaves out what is reserved for root.
    pub usage: Usage,
    /// It could hold no more files, however small.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub out_of_inodes: bool,
}

/// A limit that a process was near.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limit {
    pub resource: Resource,
    /// In the resource's unit: bytes, seconds or a number.
    pub used: Count,
    pub limit: Count,
    /// For descriptors: how many were a `file`, `shared memory`, `socket`, `pipe`, `device` or `other`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kinds: BTreeMap<String, Count>,
    /// For descriptors: the file with the highest one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_file: Option<String>,
    /// For processes and a cgroup's pids: how many of them were this process's threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_threads: Option<Count>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    AddressSpace,
    Data,
    Processes,
    CgroupPids,
    Descriptors,
    Mappings,
    CpuTime,
    FileSize,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Resource {
    pub fn is_of_memory(self) -> bool {
        matches!(self, Self::AddressSpace | Self::Data | Self::Mappings)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::AddressSpace => "address space (`ulimit -v`)",
            Self::Data => "data (`ulimit -d`)",
            Self::Processes => "its user's processes and threads (`ulimit -u`)",
            Self::CgroupPids => "its cgroup's processes and threads (pids.max)",
            Self::Descriptors => "open files (`ulimit -n`)",
            Self::Mappings => "memory mappings (vm.max_map_count)",
            Self::CpuTime => "CPU time (`ulimit -t`)",
            Self::FileSize => "the size of a file (`ulimit -f`)",
            Self::Unknown => "a resource",
        }
    }
}

impl Limit {
    /// `1,021 of 1,024`
    pub fn share(&self) -> String {
        let [used, limit] = [self.used, self.limit].map(|amount| match self.resource {
            Resource::AddressSpace | Resource::Data | Resource::FileSize => {
                units::bytes(amount.get())
            }
            Resource::CpuTime => units::duration(amount.get().saturating_mul(1_000_000_000)),
            _ => units::count(amount.get()),
        });
        format!("{used} of {limit}")
    }
}

impl FailedCall {
    /// `writev of /data/a.pt failed with ENOSPC (3 times)`
    pub fn told(&self) -> String {
        let size = self.bytes.map(|bytes| units::bytes(bytes.get()));
        let of = self.path.as_ref().or(size.as_ref()).map(|it| format!(" of {it}"));
        let times = (self.count.get() > 1)
            .then(|| format!(" ({})", units::counted(self.count.get(), "time")));
        let (of, times) = (of.unwrap_or_default(), times.unwrap_or_default());
        format!("{}{of} failed with {}{times}", self.call, self.errno)
    }
}

/// A file that a process had open for writing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WrittenFile {
    pub path: String,
    pub size_bytes: Count,
    /// When it was last written to, by its own time stamp.
    pub modified_ns: i64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub appending: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrivateMemory {
    pub time_ns: i64,
    /// In RAM, without files, shared memory and the pages that it still shares with its parent.
    pub private_bytes: Count,
}

/// SIGTERM, SIGINT, SIGHUP or SIGQUIT from another process or a terminal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RequestToEnd {
    pub time_ns: i64,
    pub sender: Sender,
    /// The sender was no part of the job.
    pub from_outside: bool,
}
