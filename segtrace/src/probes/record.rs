//! Reads the bytes of one record.

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStringExt;

use bytemuck::Pod;
use bytes::Bytes;
use segtrace_common::{Header, Kind, MappingRecord, MemoryRecord, PathInfo, SocketRecord};

use crate::model::event::{CUT, Event, JobId, MappedFile, Mapping, What};
use crate::model::{BootTime, names};

/// A record, copied out of its ring.
#[derive(Clone, Debug)]
pub struct Record {
    pub kind: Kind,
    pub header: Header,
    bytes: Bytes,
}

impl Record {
    pub fn new(bytes: Bytes) -> Option<Self> {
        let header: Header =
            bytemuck::try_pod_read_unaligned(bytes.get(..size_of::<Header>())?).ok()?;
        Some(Self { kind: bytemuck::checked::try_cast(header.kind).ok()?, header, bytes })
    }

    pub fn time(&self) -> BootTime {
        BootTime(self.header.time)
    }

    pub fn event(&self, what: What) -> Event {
        let Header { job, pid, tid, .. } = self.header;
        Event { time: self.time(), job: JobId(job), pid, tid, what }
    }

    /// The record as a `T`, and the bytes that follow it.
    pub fn with_tail<T: Pod>(&self) -> Option<(T, &[u8])> {
        let (fixed, tail) = self.bytes.split_at_checked(size_of::<T>())?;
        Some((bytemuck::pod_read_unaligned(fixed), tail))
    }

    pub fn read<T: Pod>(&self) -> Option<T> {
        Some(self.with_tail()?.0)
    }

    pub fn memory(&self) -> Option<(u64, &[u8])> {
        let (record, tail) = self.with_tail::<MemoryRecord>()?;
        Some((record.address, tail.get(..usize::try_from(record.length).ok()?)?))
    }

    pub fn mapping(&self) -> Option<Mapping> {
        let (record, names) = self.with_tail::<MappingRecord>()?;
        let file = (record.path.length != 0)
            .then(|| MappedFile { path: path(record.path, names), info: record.file });
        Some(Mapping {
            range: record.start..record.end,
            flags: record.flags,
            offset: record.offset,
            file,
        })
    }
}

/// A path whose leading names did not fit starts with [`CUT`].
pub(crate) fn path(info: PathInfo, names: &[u8]) -> OsString {
    let names = names.get(..info.length as usize).unwrap_or_default();
    let mut path = if info.whole == 0 { CUT.into() } else { Vec::new() };
    // The kernel calls a file system's root `/`.
    for name in names.rsplit(|&byte| byte == 0).filter(|name| !matches!(name, [] | [b'/'])) {
        path.push(b'/');
        path.extend_from_slice(name);
    }
    OsString::from_vec(path)
}

/// None for the families that no training job talks to its peers with, such as netlink.
pub(crate) fn socket_address(record: &SocketRecord) -> Option<String> {
    let (family, rest) = record.address.get(..record.length as usize)?.split_first_chunk()?;
    let internet = |ip: std::net::IpAddr| {
        Some(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?)).to_string())
    };
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => match rest.split_first()? {
            // As /proc/net/unix spells an abstract name.
            (0, name) => Some(format!("@{}", String::from_utf8_lossy(name).replace('\0', "@"))),
            _ => Some(names::c_text(rest)),
        },
        libc::AF_INET => internet(Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into()),
        libc::AF_INET6 => internet(Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names arrive last first; a cut path says so.
    #[test]
    fn puts_paths_in_order() {
        let names = b"libc.so\0lib\0usr\0stale";
        assert_eq!(path(PathInfo { length: 16, whole: 1 }, names), "/usr/lib/libc.so");
        assert_eq!(path(PathInfo { length: 12, whole: 0 }, names), ".../lib/libc.so");
    }

    /// Each family reads as its own tools print it, and a short address is none.
    #[test]
    fn spells_socket_addresses() {
        let spell = |bytes: &[u8]| {
            let mut record: SocketRecord = bytemuck::Zeroable::zeroed();
            record.address[..bytes.len()].copy_from_slice(bytes);
            record.length = bytes.len() as u64;
            socket_address(&record)
        };
        assert_eq!(spell(b"\x01\0/tmp/s\0junk").unwrap(), "/tmp/s");
        assert_eq!(spell(b"\x01\0\0listener").unwrap(), "@listener");
        assert_eq!(spell(b"\x02\0\x73\x3c\x7f\0\0\x01").unwrap(), "127.0.0.1:29500");
        assert_eq!(spell(&[b"\x0a\0\0\x50", &[0; 19][..], b"\x01"].concat()).unwrap(), "[::1]:80");
        assert_eq!(spell(b"\x02\0\x73"), None);
    }
}
