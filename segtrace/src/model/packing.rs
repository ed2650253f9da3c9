//! Makes bytes that have to wait take little memory.

use std::io;

/// The fastest that still searches for repeats.
const LEVEL: i32 = 1;

pub(crate) fn pack(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = zstd::bulk::compress(bytes, LEVEL)?;
    packed.shrink_to_fit();
    Ok(packed)
}

pub(crate) fn unpack(packed: &[u8]) -> io::Result<Vec<u8>> {
    zstd::decode_all(packed)
}
