//! Decodes the records of stderr, failed calls and limits.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use segtrace_common::{FailedCallRecord, OpenFileRecord, ResourcesRecord, limits};

use super::record::{self, Record};
use crate::arch::system_calls;
use crate::model::BootTime;
use crate::model::evidence::{FailedCall, OpenFile, Resources};

/// By process, the files that have come before their [`ResourcesRecord`].
#[derive(Default)]
pub(crate) struct OpenFiles(HashMap<u32, Resources>);

impl OpenFiles {
    pub(crate) fn add(&mut self, record: &Record) -> Option<()> {
        let (OpenFileRecord { flags, file, path, .. }, names) = record.with_tail()?;
        let path = record::path(path, names).to_string_lossy().into_owned();
        let Resources { writing, last_file, .. } = self.0.entry(record.header.pid).or_default();
        if flags & OpenFileRecord::EXAMPLE != 0 {
            *last_file = Some(path);
        } else if writing.len() < limits::WRITTEN_FILES as usize
            && writing.iter().all(|known| known.info.key != file.key)
        {
            let appending = flags & OpenFileRecord::APPENDING != 0;
            writing.push(OpenFile { path, info: file, appending });
        }
        Some(())
    }

    pub(crate) fn resources(&mut self, record: &Record) -> Option<Resources> {
        let files = self.0.remove(&record.header.pid).unwrap_or_default();
        let ResourcesRecord { resources, at_failed_call, .. } = record.read()?;
        Some(Resources { counts: resources, at_failed_call: at_failed_call != 0, ..files })
    }

    pub(crate) fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }
}

pub(crate) fn failed_call(record: &Record) -> Option<FailedCall> {
    let (FailedCallRecord { call, bytes, file, literal_length, path, not_dumpable, .. }, tail) =
        record.with_tail()?;
    let has_file = path.length != 0;
    // The length counts the zero at its end.
    let literal = || tail.get(..usize::try_from(literal_length).ok()?.checked_sub(1)?);
    Some(FailedCall {
        name: system_calls::name(call.number),
        errno: call.errno.cast_signed(),
        inode: call.inode,
        count: call.count,
        time: BootTime(call.time),
        bytes: (bytes != 0).then_some(bytes),
        path: match has_file {
            true => Some(record::path(path, tail)),
            false => literal().map(|bytes| OsStr::from_bytes(bytes).to_owned()),
        },
        file: has_file.then_some(file),
        not_dumpable: not_dumpable != 0,
    })
}
