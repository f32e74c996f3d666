//! Standard output, for what must not be written to a reader that has gone.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::thread;
use std::time::{Duration, Instant};

/// How long a pipe's reader has to take a message. One that takes longer may be waiting for the end.
const READER_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub(super) struct Output {
    file: File,
    is_pipe: bool,
}

impl Output {
    pub fn new() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { is_pipe: file.metadata()?.file_type().is_fifo(), file })
    }

    /// Fails if the reader has gone.
    pub fn check(&self) -> io::Result<()> {
        let mut request = libc::pollfd { fd: self.file.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: it is given one request, and a pointer to one.
        unsafe { libc::poll(&raw mut request, 1, 0) };
        let has_gone = request.revents & (libc::POLLERR | libc::POLLHUP) != 0;
        if has_gone { Err(ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    /// Writes, and waits until a pipe's reader has taken it. A write alone succeeds even if the
    /// reader, such as `head`, is about to leave.
    pub fn deliver(&mut self, bytes: &[u8]) -> io::Result<()> {
        let is_reader_behind = self.has_unread()?;
        self.file.write_all(bytes)?;
        let start = Instant::now();
        while !is_reader_behind && start.elapsed() < READER_TIMEOUT {
            // In this order, so that a reader that takes all and then leaves is no failure.
            let reader = self.check();
            if !self.has_unread()? {
                break;
            }
            reader?;
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn has_unread(&self) -> io::Result<bool> {
        Ok(self.is_pipe && rustix::io::ioctl_fionread(&self.file)? > 0)
    }
}
