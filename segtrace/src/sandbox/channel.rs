//! Messages with file descriptors, over a unix stream socket.
//!
//! A message is its two lengths, then one byte for each batch of descriptors, then its body.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};

/// The kernel passes at most 253 descriptors at a time.
const BATCH: usize = 250;
const SENDING: MsgFlags = MsgFlags::MSG_DONTWAIT.union(MsgFlags::MSG_NOSIGNAL);

pub(super) struct Channel {
    socket: UnixStream,
    /// A socket's own timeout would begin anew with each byte that the other side lets through.
    pub(super) deadline: Option<Instant>,
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket, deadline: None }
    }

    pub(super) fn close(&self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn send(&mut self, body: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let batches = files.chunks(BATCH);
        self.write_all(bytemuck::bytes_of(&[body.len() as u64, batches.len() as u64]))?;
        for batch in batches {
            let raw: Vec<RawFd> = batch.iter().map(AsRawFd::as_raw_fd).collect();
            let (byte, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&raw)]);
            self.when_ready(PollFlags::POLLOUT, |socket| {
                socket::sendmsg::<()>(socket, &byte, &rights, SENDING, None)
            })?;
        }
        self.write_all(body)
    }

    pub(super) fn receive(
        &mut self,
        most_bytes: u64,
        most_batches: u64,
    ) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut lengths = [0_u64; 2];
        self.read_exact(bytemuck::bytes_of_mut(&mut lengths))?;
        let [length, batches] = lengths;
        if length > most_bytes {
            return Err(io::Error::other(format!("a message of {length} bytes is too long")));
        }
        if batches > most_batches {
            return Err(io::Error::other("a message has too many descriptors"));
        }
        let mut files = Vec::new();
        for _ in 0..batches {
            self.receive_batch(&mut files)?;
        }
        // Its pages are taken only as the bytes arrive.
        let mut body = vec![0; length as usize];
        self.read_exact(&mut body)?;
        Ok((body, files))
    }

    fn receive_batch(&self, files: &mut Vec<OwnedFd>) -> io::Result<()> {
        let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; BATCH]));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let bytes = self.when_ready(PollFlags::POLLIN, |socket| {
            let mut buffers = [IoSliceMut::new(&mut byte)];
            let message = socket::recvmsg::<()>(socket, &mut buffers, Some(&mut space), flags)?;
            for control in message.cmsgs()? {
                if let ControlMessageOwned::ScmRights(raw) = control {
                    // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
                    files.extend(raw.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
                }
            }
            Ok(message.bytes)
        })?;
        if bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    fn when_ready<T>(
        &self,
        event: PollFlags,
        mut attempt: impl FnMut(RawFd) -> nix::Result<T>,
    ) -> io::Result<T> {
        loop {
            match attempt(self.socket.as_raw_fd()) {
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                outcome => return Ok(outcome?),
            }
            let timeout = match self.deadline.map(|it| it.checked_duration_since(Instant::now())) {
                None => PollTimeout::NONE,
                Some(None) => return Err(io::ErrorKind::TimedOut.into()),
                Some(Some(left)) => (left.as_millis() + 1).try_into().unwrap_or(PollTimeout::MAX),
            };
            match poll(&mut [PollFd::new(self.socket.as_fd(), event)], timeout) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLIN, |it| socket::recv(it, buffer, MsgFlags::MSG_DONTWAIT))
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLOUT, |it| socket::send(it, bytes, SENDING))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    fn pair() -> (Channel, Channel) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (Channel::new(ours), Channel::new(theirs))
    }

    /// A PyTorch process has more libraries than the kernel passes in one message.
    #[test]
    fn carries_more_descriptors_than_one_batch() {
        let (mut ours, mut theirs) = pair();
        let file = tempfile::tempfile().unwrap();
        ours.send(b"body", &[file.as_fd(); BATCH + 7]).unwrap();
        let (body, files) = theirs.receive(4, 2).unwrap();
        assert_eq!((body.as_slice(), files.len()), (&b"body"[..], BATCH + 7));
    }

    /// A message that is too long, or that brings descriptors unasked, is refused unread.
    #[test]
    fn refuses_more_than_was_expected() {
        let file = tempfile::tempfile().unwrap();
        for (most_bytes, most_batches, why) in [(3, 1, "too long"), (4, 0, "descriptors")] {
            let (mut ours, mut theirs) = pair();
            theirs.send(b"body", &[file.as_fd()]).unwrap();
            assert!(ours.receive(most_bytes, most_batches).unwrap_err().to_string().contains(why));
        }
    }

    /// The other side cannot stretch the deadline by writing or reading a little at a time.
    #[test]
    fn the_deadline_holds_for_a_whole_message() {
        const LENGTH: usize = 16 << 20;
        let (mut ours, mut theirs) = pair();
        theirs.write_all(bytemuck::bytes_of(&[LENGTH as u64, 0])).unwrap();
        thread::spawn(move || {
            while theirs.write(&[0]).is_ok() {
                _ = socket::recv(theirs.socket.as_raw_fd(), &mut [0; 4096], MsgFlags::MSG_DONTWAIT);
                thread::sleep(Duration::from_millis(5));
            }
        });
        ours.deadline = Some(Instant::now() + Duration::from_millis(100));
        assert_eq!(ours.receive(u64::MAX, 0).unwrap_err().kind(), io::ErrorKind::TimedOut);
        ours.deadline = Some(Instant::now() + Duration::from_millis(100));
        assert_eq!(ours.send(&vec![0; LENGTH], &[]).unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
