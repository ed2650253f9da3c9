//! Copies the list of a process's mappings, and what user space has marked in its libraries.

use segtrace_common::{FileKey, Header, Kind, RegionRecord};

use super::abort;
use super::mapping::describe_mapping;
use crate::kernel::file::File;
use crate::kernel::iterate;
use crate::kernel::task::Task;
use crate::kernel::vma::{BATCH, Vma};
use crate::landmarks::landmarks_of;
use crate::output::{Priority, emit};
use crate::python;
use crate::watched::with_kind;

#[inline(always)]
pub fn copy_all(header: &Header) {
    iterate::<BATCH>(0, |address| copy_region_batch(header, address));
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_region_batch(header: *const Header, address: u64) -> u64 {
    iterate::<BATCH>(address, |address| copy_next_region(header, address))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_next_region(header: *const Header, address: u64) -> u64 {
    let header = argument!(header);
    let Some(vma) = Vma::from(Task::current().memory(), address) else { return 0 };
    let end = vma.end();
    if vma.is_code_file() {
        describe(header, vma);
        visit_landmarks(header, vma.0);
    } else {
        emit(Priority::Capture, |record: &mut RegionRecord| {
            record.header = with_kind(header, Kind::Region);
            (record.start, record.end, record.flags) = (vma.start(), end, vma.flags());
            record.offset = vma.file_offset();
            record.file = match vma.file() {
                0 => FileKey::default(),
                file => File(file).key(),
            };
        });
    }
    end
}

#[inline(always)]
pub fn describe_file_at(header: &Header, address: u64) {
    if let Some(vma) = Vma::at(Task::current().memory(), address).filter(|vma| vma.file() != 0) {
        describe(header, vma);
    }
}

#[inline(always)]
fn describe(header: &Header, vma: Vma) {
    let header = with_kind(header, Kind::FileRegion);
    describe_mapping(&header, Task::current().0, vma.0, vma.start(), vma.end());
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_landmarks(header: *const Header, vma: u64) -> i32 {
    let (header, vma) = (argument!(header), Vma(vma));
    let file = File(vma.file()).key();
    let Some(landmarks) = landmarks_of(&file) else { return 0 };
    python::capture::note_mapping(vma, &file, &landmarks.python);
    let base = vma.start().wrapping_sub(vma.file_offset());
    if landmarks.abort_message != 0 {
        abort::copy_message(header, base.wrapping_add(landmarks.abort_message));
    }
    0
}
