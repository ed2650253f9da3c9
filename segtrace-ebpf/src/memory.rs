//! Copies ranges of the current process's memory.

use segtrace_common::{Header, Kind, MemoryRecord, PAGE_SIZE};

use crate::kernel::{iterate, opaque, read_user, read_user_into};
use crate::output::{Priority, WithTail, try_emit};

/// Two nested loops of this many pages copy up to 16 MiB.
const BATCH: u32 = 64;

/// Sends `length` bytes as records of the header's kind, [`Kind::Memory`] or [`Kind::ExecMemory`].
/// Pages that cannot be read are left out.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_memory(header: *const Header, address: u64, length: u64) -> i32 {
    let end = address.saturating_add(length);
    iterate::<BATCH>(address, |address| copy_pages(header, address, end));
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_pages(header: *const Header, address: u64, end: u64) -> u64 {
    iterate::<BATCH>(address, |address| copy_page(header, address, end))
}

/// Copies up to the end of the page, and gives the address to go on from, or 0 at `end`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_page(header: *const Header, address: u64, end: u64) -> u64 {
    let header = argument!(header);
    let next = (address | (PAGE_SIZE - 1)).saturating_add(1).min(end);
    // A record that is taken back still uses room in the ring, so try the page first.
    if next > address && read_user::<u8>(address).is_some() {
        match next - address {
            length @ ..=128 => send::<128>(header, address, length),
            length @ ..=768 => send::<768>(header, address, length),
            length => send::<{ PAGE_SIZE as usize }>(header, address, length),
        }
    }
    if next < end { next } else { 0 }
}

#[inline(always)]
fn send<const N: usize>(header: &Header, address: u64, length: u64) {
    let priority = if header.kind == Kind::ExecMemory as u32 {
        Priority::Lifecycle
    } else {
        Priority::Capture
    };
    try_emit(priority, |WithTail { record, tail }: &mut WithTail<MemoryRecord, N>| {
        *record = MemoryRecord { header: *header, address, length };
        tail.get_mut(..opaque(&record.length) as usize)
            .is_some_and(|bytes| read_user_into(bytes, address))
    });
}
