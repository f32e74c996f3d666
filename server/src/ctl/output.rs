//! Standard output, for what must not be written to a reader that has gone.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::thread;
use std::time::{Duration, Instant};

/// The pause between two looks at a pipe grows from the first to the second.
const MIN_PAUSE: Duration = Duration::from_micros(200);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// What an empty pipe takes at once.
pub(super) const PIPE_BYTES: usize = 64 * 1024;

pub(super) struct Output {
    file: File,
    pub is_pipe: bool,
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
    /// reader, such as `head`, is about to leave. It calls `before_long_wait` whenever the reader is slow,
    /// or the write itself may wait for it.
    pub fn deliver(&mut self, bytes: &[u8], mut before_long_wait: impl FnMut()) -> io::Result<()> {
        if self.is_pipe && bytes.len() > PIPE_BYTES {
            before_long_wait();
        }
        self.file.write_all(bytes)?;
        let (written_at, mut pause) = (Instant::now(), MIN_PAUSE);
        loop {
            // In this order, so that a reader that takes all and then leaves is no failure.
            let reader = self.check();
            if !self.has_unread()? {
                return Ok(());
            }
            reader?;
            if written_at.elapsed() > MAX_PAUSE {
                before_long_wait();
            }
            thread::sleep(pause);
            pause = MAX_PAUSE.min(pause + pause / 4);
        }
    }

    fn has_unread(&self) -> io::Result<bool> {
        Ok(self.is_pipe && rustix::io::ioctl_fionread(&self.file)? > 0)
    }
}
