//! Describes one mapping, with its file and path.

use bytemuck::Zeroable;
use segtrace_common::{Header, Kind, MappingRecord, PathInfo};

use crate::kernel::file::File;
use crate::kernel::path::{self, Place};
use crate::kernel::task::Task;
use crate::kernel::vma::Vma;
use crate::output::{Priority, WithTail, try_emit};

/// Sends a [`MappingRecord`] of the header's kind for the range, with the details of `vma`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn describe_mapping(
    header: *const Header,
    task: u64,
    vma: u64,
    start: u64,
    end: u64,
) -> i32 {
    let header = argument!(header);
    let (task, vma) = (Task(task), Vma(vma));
    let priority = if header.kind == Kind::FileRegion as u32 {
        Priority::Capture
    } else if header.kind == Kind::ExistingMap as u32 {
        Priority::Lifecycle
    } else if header.kind == Kind::Map as u32 && vma.is_code_file() {
        Priority::Urgent
    } else {
        Priority::Routine
    };
    if !send::<{ path::SHORT }>(priority, header, task, vma, [start, end]) {
        send::<{ path::LONG }>(priority, header, task, vma, [start, end]);
    }
    0
}

/// False if the path needs a longer record.
#[inline(always)]
fn send<const N: usize>(
    priority: Priority,
    header: &Header,
    task: Task,
    vma: Vma,
    [start, end]: [u64; 2],
) -> bool {
    try_emit(priority, |WithTail { record, tail }: &mut WithTail<MappingRecord, N>| {
        record.header = *header;
        (record.start, record.end) = (start, end);
        record.flags = vma.flags();
        record.offset = vma.file_offset();
        let file = File(vma.file());
        if file.0 == 0 {
            record.file = Zeroable::zeroed();
            record.path = PathInfo { length: 0, whole: 1 };
        } else {
            file.describe(task, &mut record.file);
            file.place().write(Place::root_of(task), &mut record.path, tail);
        }
        N == path::LONG || record.path.whole != 0
    })
}
