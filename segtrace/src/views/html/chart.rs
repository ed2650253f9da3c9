//! What timeline.js draws. Its typedefs mirror these types. Times are nanoseconds from the failure.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::GpuMemory;

#[derive(Default, Serialize)]
pub(crate) struct Chart {
    pub start: i64,
    pub end: i64,
    /// What happened at time 0, unless this is a live job's profile.
    pub failure: Option<String>,
    /// In the tree's order.
    pub lanes: Vec<Lane>,
    /// The top of each memory's scale, which all lanes share.
    pub peaks: BTreeMap<Memory, u64>,
    /// Each occurs once.
    pub texts: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Lane {
    pub title: String,
    pub start: i64,
    pub end: i64,
    pub marks: Vec<Mark>,
    pub curves: BTreeMap<Memory, Vec<Point>>,
}

#[derive(Serialize)]
pub(crate) struct Mark {
    pub time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<i64>,
    pub kind: Kind,
    /// An index into [`Chart::texts`].
    pub text: usize,
    /// The lane of a fork's child, a signal's sender or a socket's owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<usize>,
}

/// A time, the bytes from then on, and their words in [`Chart::texts`].
pub(crate) type Point = (i64, u64, usize);

/// Later ones are drawn over earlier ones. Each is a class in charts.css.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Sample,
    Mapping,
    Connect,
    Call,
    Start,
    Signal,
    Trouble,
    End,
    Death,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Memory {
    Resident,
    Shared,
    Device,
    Managed,
    Pinned,
}

impl Memory {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Resident => "resident memory",
            Self::Shared => "shared memory",
            Self::Device => GpuMemory::Device.title(),
            Self::Managed => GpuMemory::Managed.title(),
            Self::Pinned => GpuMemory::PinnedHost.title(),
        }
    }
}

impl From<GpuMemory> for Memory {
    fn from(memory: GpuMemory) -> Self {
        match memory {
            GpuMemory::Device => Self::Device,
            GpuMemory::Managed => Self::Managed,
            GpuMemory::PinnedHost => Self::Pinned,
        }
    }
}
