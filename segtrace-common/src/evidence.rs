//! The records of what went wrong before a death: stderr, failed calls and limits.

use crate::{FileInfo, Header, PageUsage, PathInfo, plain};

plain! {
    /// The end of a process's stderr. It is kept in a map as it is sent.
    pub struct StderrRecord {
        pub header: Header,
        /// Of the process when it wrote this.
        pub uid: u32,
        pub not_dumpable: u32,
        pub written_at: u64,
        /// When the rings' later marks were set.
        pub marked_at: u64,
        /// Non-zero while the line that is being written is indented.
        pub is_indented: u64,
        /// All lines, then only those that are not indented: a fatal message is often followed by
        /// pages of frames.
        pub rings: [LineRing; 2],
        /// The bytes of both rings, and room for the verifier's worst case.
        pub bytes: [u8; StderrRecord::RING_BYTES + StderrRecord::PIECE],
    }

    /// Positions count every byte that was ever kept.
    pub struct LineRing {
        pub end: u64,
        /// The most that `end` has been. A progress bar takes it back.
        pub furthest: u64,
        pub line_start: u64,
        /// How much of the line is not a progress bar.
        pub line_length: u64,
        /// `end` and `line_start` before the empty lines that lead to a nested bar, if `may_go_up`.
        pub above: [u64; 2],
        /// Where the last write that redrew several lines began and ended.
        pub redrawn: [u64; 2],
        /// Two starts of lines. What follows the first was written within seconds of the last write.
        pub marks: [u64; 2],
        pub may_go_up: u32,
        /// Non-zero if the last write ended with a carriage return.
        pub has_returned: u32,
        /// Non-zero if the last write drew a progress bar, and left its line open.
        pub is_after_bar: u64,
    }

    /// The path follows.
    pub struct FailedCallRecord {
        pub header: Header,
        pub call: FailedCall,
        pub not_dumpable: u64,
        /// How much memory it asked for, or 0.
        pub bytes: u64,
        /// Zeros unless the call was given a descriptor.
        pub file: FileInfo,
        /// For a call that was given a path: the length of that, which follows as it was written.
        pub literal_length: u64,
        pub path: PathInfo,
    }

    pub struct FailedCall {
        pub number: u32,
        pub errno: u32,
        /// Of the descriptor's file, or 0.
        pub inode: u64,
        /// How many failures have not been sent before, and when the last was.
        pub count: u64,
        pub time: u64,
    }

    /// A file among the descriptors of the next [`ResourcesRecord`]. Its path follows.
    pub struct OpenFileRecord {
        pub header: Header,
        /// Bits of the constants below.
        pub flags: u64,
        pub file: FileInfo,
        pub path: PathInfo,
    }

    pub struct ResourcesRecord {
        pub header: Header,
        /// Non-zero if it goes with the [`FailedCallRecord`] before it, and not with a capture.
        pub at_failed_call: u64,
        pub resources: Resources,
    }

    /// What a process uses, each with its soft limit. `u64::MAX` is no limit.
    #[derive(Default)]
    pub struct Resources {
        pub address_bytes: [u64; 2],
        pub data_bytes: [u64; 2],
        /// The threads of all processes of its user.
        pub user_tasks: [u64; 2],
        /// Its use is counted only under a limit.
        pub cpu_seconds: [u64; 2],
        pub descriptor_limit: u64,
        pub file_size_limit: u64,
        pub mappings: u64,
        pub threads: u64,
        /// In tasks, of the cgroup with the least room.
        pub cgroup_tasks: PageUsage,
        /// By [`DescriptorKind`].
        pub descriptors: [u32; DescriptorKind::ALL.len()],
    }
}

impl StderrRecord {
    pub const RING_BYTES: usize = 6 << 10;
    /// Of a write that is more than twice as long, this much is kept at each end.
    pub const PIECE: usize = 1 << 10;
    /// Stands where text was left out.
    pub const CUT: u8 = 0;
    /// Stands between a progress bar and a message on the same line.
    pub const BREAK: u8 = 0x1e;
    /// The marks move on this often, so the first is up to three times as old as this.
    pub const MARK_NS: u64 = 2_000_000_000;

    /// Where in `bytes` a ring starts, and its size.
    #[inline(always)]
    pub const fn place_of(ring: usize) -> (u64, u64) {
        if ring == 0 { (0, 4 << 10) } else { (4 << 10, 2 << 10) }
    }
}

impl OpenFileRecord {
    pub const WRITING: u64 = 1;
    pub const APPENDING: u64 = 2;
    /// The last of its files, which stands for a leak of them.
    pub const EXAMPLE: u64 = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorKind {
    File,
    /// A file in memory that has no name.
    SharedMemory,
    Socket,
    Pipe,
    Device,
    Other,
}

impl DescriptorKind {
    pub const ALL: [Self; 6] =
        [Self::File, Self::SharedMemory, Self::Socket, Self::Pipe, Self::Device, Self::Other];
}
