//! Reservations of shared memory: those that fail, and afterwards those that make up for it.

use bytemuck::Zeroable;
use segtrace_common::{Kind, ReserveRecord, Trigger};

use crate::capture;
use crate::kernel::errno::{EDQUOT, ENOMEM, ENOSPC};
use crate::kernel::file::File;
use crate::kernel::now;
use crate::kernel::path::{self, Place};
use crate::kernel::task::Task;
use crate::output::{Priority, WithTail, emit};
use crate::watched::Process;

const FALLOC_FL_PUNCH_HOLE: u64 = 2;
const IPC_CREAT: u64 = 0o1000;
const IPC_PRIVATE: u32 = 0;
/// A job that retries in a loop has its stack taken only this often.
const CAPTURE_INTERVAL_NS: u64 = 250_000_000;

#[inline(always)]
pub fn after_fallocate(process: &mut Process, [fd, mode, _, bytes]: [u64; 4], errno: u32) {
    if is_news(process, errno) && mode & FALLOC_FL_PUNCH_HOLE == 0 {
        let file = File(Task::current().file(fd as u32));
        if file.is_in_memory() {
            record(process, file, 0, bytes, errno);
        }
    }
}

#[inline(always)]
pub fn after_shmget(process: &mut Process, [key, bytes, flags, _]: [u64; 4], errno: u32) {
    if is_news(process, errno) && (flags & IPC_CREAT != 0 || key as u32 == IPC_PRIVATE) {
        record(process, File(0), key as u32, bytes, errno);
    }
}

#[inline(always)]
fn is_news(process: &Process, errno: u32) -> bool {
    matches!(errno.into(), ENOMEM | ENOSPC | EDQUOT)
        || (errno == 0 && process.reservation_failed_at != 0)
}

#[inline(always)]
fn record(process: &mut Process, file: File, segment_key: u32, bytes: u64, errno: u32) {
    // A flood of failures is history like any other; the one with a stack must get through.
    let with_stack = errno != 0 && now() - process.reservation_failed_at > CAPTURE_INTERVAL_NS;
    announce_reservation(file.0, segment_key, bytes, errno, with_stack.into());
    if with_stack {
        process.reservation_failed_at = now();
        capture::living_thread(Trigger::FailedReservation);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce_reservation(
    file: u64,
    segment_key: u32,
    bytes: u64,
    errno: u32,
    urgent: u32,
) -> i32 {
    let Some(process) = Process::current() else { return 0 };
    let (task, file) = (Task::current(), File(file));
    let priority = if urgent != 0 { Priority::Urgent } else { Priority::Routine };
    emit(priority, |WithTail { record, tail }: &mut WithTail<ReserveRecord, { path::SHORT }>| {
        record.header = process.header(Kind::Reserve, task);
        (record.bytes, record.errno, record.segment_key) = (bytes, errno, segment_key);
        if file.0 == 0 {
            record.file = Zeroable::zeroed();
            record.path = Zeroable::zeroed();
        } else {
            file.describe(task, &mut record.file);
            file.place().write(Place::root_of(task), &mut record.path, tail);
        }
    });
    0
}
