//! Mappings of code and of shared memory, and every unmapping.

use bytemuck::Zeroable;
use segtrace_common::{Header, Kind, MappingRecord};

use crate::capture::mapping::describe_mapping;
use crate::kernel::iterate;
use crate::kernel::task::Task;
use crate::kernel::vma::{BATCH, Vma};
use crate::output::{Priority, emit};
use crate::watched::Process;

const PROT_EXEC: u64 = 4;
/// Also set in `MAP_SHARED_VALIDATE`.
const MAP_SHARED: u64 = 1;

/// Most calls of `mmap` are an allocator's, and their arguments show it.
#[inline(always)]
pub fn may_be_of_interest([_, _, protection, flags]: [u64; 4]) -> bool {
    protection & PROT_EXEC != 0 || flags & MAP_SHARED != 0
}

#[inline(always)]
pub fn after_mmap(process: &mut Process, [_, _, protection, _]: [u64; 4], address: u64) {
    if protection & PROT_EXEC != 0 {
        process.searched_for = 0;
    }
    if protection & PROT_EXEC != 0 || process.is_followed() {
        after_mapping(process, address);
    }
}

#[inline(always)]
pub fn after_mapping(process: &Process, address: u64) {
    let task = Task::current();
    announce_next_mapping(&process.header(Kind::Map, task), task.0, address);
}

/// With no `length`, the whole mapping at `address` goes, as at `shmdt`.
#[inline(always)]
pub fn before_unmapping(process: &Process, address: u64, length: Option<u64>) {
    let task = Task::current();
    let Some(vma) = Vma::from(task.memory(), address) else { return };
    let end = match length {
        Some(length) => address.wrapping_add(length).wrapping_add(0xfff) & !0xfff,
        None if vma.start() == address => vma.end(),
        None => return,
    };
    if vma.start() >= end || address & 0xfff != 0 {
        return;
    }
    let (header, flags) = (process.header(Kind::Unmap, task), vma.flags());
    if vma.file() != 0 && !vma.is_shared_memory() {
        describe_mapping(&header, task.0, vma.0, address, end);
        return;
    }
    // User space has had the name of shared memory since it was mapped.
    emit(Priority::Routine, |record: &mut MappingRecord| {
        *record = MappingRecord { header, start: address, end, flags, ..Zeroable::zeroed() };
    });
}

#[inline(always)]
pub fn announce_all_mappings(header: &Header, task: u64) {
    iterate::<BATCH>(0, |address| announce_mapping_batch(header, task, address));
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce_mapping_batch(header: *const Header, task: u64, address: u64) -> u64 {
    iterate::<BATCH>(address, |address| announce_next_mapping(header, task, address))
}

/// Announces the first mapping from `address` on if it is of interest, and gives its end.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce_next_mapping(header: *const Header, task: u64, address: u64) -> u64 {
    let Some(vma) = Vma::from(Task(task).memory(), address) else { return 0 };
    let end = vma.end();
    if vma.is_code_file() || vma.is_shared_memory() {
        describe_mapping(header, task, vma.0, vma.start(), end);
    }
    end
}
