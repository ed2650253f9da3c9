//! Finds the interpreter of a process that has had no capture yet.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use super::capture::note_mapping;
use crate::kernel::file::File;
use crate::kernel::iterate;
use crate::kernel::task::Task;
use crate::kernel::vma::{BATCH, Vma};
use crate::landmarks::landmarks_of;
use crate::watched::Process;

/// User space raises it with each interpreter that it finds.
#[map]
static INTERPRETERS_FOUND: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn find_interpreter(process: &mut Process) {
    let found = INTERPRETERS_FOUND.get(0).copied().unwrap_or(0);
    if !process.python.is_known() && process.searched_for != found {
        process.searched_for = found;
        iterate::<BATCH>(0, |address| search_mapping_batch(address));
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_mapping_batch(address: u64) -> u64 {
    iterate::<BATCH>(address, |address| search_next_mapping(address))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_next_mapping(address: u64) -> u64 {
    let Some(vma) = Vma::from(Task::current().memory(), address) else { return 0 };
    if vma.is_code_file() {
        let file = File(vma.file()).key();
        if let Some(landmarks) = landmarks_of(&file) {
            note_mapping(vma, &file, &landmarks.python);
        }
    }
    vma.end()
}
