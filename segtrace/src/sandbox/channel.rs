//! Messages with file descriptors, over a unix stream socket.
//!
//! A message is its two lengths, then one byte for each batch of descriptors, then its body.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The kernel passes at most 253 descriptors at a time.
const BATCH: usize = 250;
const LONGEST_BODY: u64 = 1 << 30;

pub fn send(mut socket: &UnixStream, body: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let batches = files.chunks(BATCH);
    socket.write_all(bytemuck::bytes_of(&[body.len() as u64, batches.len() as u64]))?;
    for batch in batches {
        let raw: Vec<RawFd> = batch.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        sendmsg::<()>(
            socket.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
    }
    socket.write_all(body)
}

pub fn receive(mut socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut lengths = [0_u64; 2];
    socket.read_exact(bytemuck::bytes_of_mut(&mut lengths))?;
    let [length, batches] = lengths;
    if length > LONGEST_BODY {
        return Err(io::Error::other(format!("a message of {length} bytes is too long")));
    }
    let mut files = Vec::new();
    for _ in 0..batches {
        receive_batch(socket, &mut files)?;
    }
    let mut body = vec![0; length as usize];
    socket.read_exact(&mut body)?;
    Ok((body, files))
}

fn receive_batch(socket: &UnixStream, files: &mut Vec<OwnedFd>) -> io::Result<()> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; BATCH]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    if message.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
            files.extend(raw.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    /// A PyTorch process has more libraries than the kernel passes in one message.
    #[test]
    fn carries_more_descriptors_than_one_batch() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let file = tempfile::tempfile().unwrap();
        send(&ours, b"body", &[file.as_fd(); BATCH + 7]).unwrap();
        let (body, files) = receive(&theirs).unwrap();
        assert_eq!((body.as_slice(), files.len()), (&b"body"[..], BATCH + 7));
    }
}
