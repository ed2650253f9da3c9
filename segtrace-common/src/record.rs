//! What every record in a ring buffer starts with.

use crate::plain;

plain! {
    pub struct Header {
        /// A [`Kind`].
        pub kind: u32,
        /// The job that the process belongs to.
        pub job: u32,
        /// Both as seen from segtrace's PID namespace.
        pub pid: u32,
        pub tid: u32,
        /// `CLOCK_BOOTTIME`, in nanoseconds.
        pub time: u64,
    }

    /// Bytes of the job's memory, which follow the record.
    pub struct MemoryRecord {
        pub header: Header,
        pub address: u64,
        pub length: u64,
    }
}

impl Header {
    /// A timer can interrupt a capture, so the records of samples are told apart by this job.
    pub const SAMPLE: u32 = u32::MAX;
}

/// Says which record follows the header.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::CheckedBitPattern)]
pub enum Kind {
    Adopt,
    Fork,
    Exec,
    /// A [`MemoryRecord`] with part of the arguments or environment of the exec that follows.
    ExecMemory,
    Exit,
    Rename,
    /// Only a header: the process has called `setsid`.
    NewSession,
    SignalSent,
    SignalDelivered,
    OomKill,
    /// A [`MappingRecord`](crate::MappingRecord) that the process has just made.
    Map,
    /// One that it had when it was adopted.
    ExistingMap,
    /// The range that it is about to unmap, described by the first mapping in it.
    Unmap,
    Reserve,
    Bind,
    Connect,
    Reset,
    CallEntry,
    CallReturn,
    /// A [`CallRecord`](crate::CallRecord) of no process: its cookie's probe fires too often.
    HotProbe,
    Stderr,
    FailedCall,
    OpenFile,
    Resources,

    // The parts of a capture, in the ring for deaths.
    CaptureBegin,
    Region,
    /// A [`MappingRecord`](crate::MappingRecord) for a region that holds code or the fault address.
    FileRegion,
    Memory,
    HandledFault,
    ProbedReturn,
    AbortMessage,
    Exception,
    PythonRuntime,
    WorkingFolder,
    PythonFrame,
    PythonThread,
    /// A [`PointerRecord`](crate::PointerRecord) for the exception behind the capture.
    PythonException,
    /// A thread's last record.
    Thread,
}
