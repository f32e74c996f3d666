//! One client's socket, and what is known of its readiness.
//!
//! mio reports a change once, so a socket counts as readable or writable until it says
//! `WouldBlock` or a read comes up short. It owns no buffer: input goes straight to the caller, and
//! output stays there.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::time::Duration;

use mio::event::Event;
use socket2::SockRef;

use super::liveness;
use super::stream::Stream;

/// The most that one socket may hand the core at a time.
pub(super) const READ_BYTES: usize = 128 * 1024;
/// The most that one socket is offered in a turn. It is more than a turn reads, because a message
/// is larger going out than coming in, and a consumer should keep up with a publisher.
pub(super) const WRITE_BYTES: usize = 512 * 1024;
const WRITE_SLICES: usize = 128;

pub(super) enum Received<'a> {
    Nothing,
    Bytes(&'a [u8]),
    /// The peer has gone, and all that it sent has been read.
    End,
}

pub(super) struct Socket {
    pub stream: Stream,
    readable: bool,
    writable: bool,
    /// The peer will send no more. What it did send is bounded by the kernel's buffer, so it is
    /// read even while paused: that loses no message and still frees the connection.
    hung_up: bool,
    /// [`Received::End`] has been reported.
    has_ended: bool,
    /// The core has closed the connection.
    lingering: bool,
    /// The core wants no input for now.
    pub paused: bool,
    /// The core has bytes for the peer.
    pub has_output: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> io::Result<Self> {
        // Writes are batched by the turn already.
        stream.tcp.set_nodelay(true)?;
        liveness::configure(&stream.tcp)?;
        Ok(Self {
            stream,
            readable: false,
            writable: false,
            hung_up: false,
            has_ended: false,
            lingering: false,
            paused: false,
            has_output: false,
        })
    }

    pub fn note(&mut self, event: &Event) {
        self.readable |= event.is_readable();
        self.writable |= event.is_writable();
        self.hung_up |= event.is_read_closed() || event.is_error();
    }

    pub fn has_work(&self) -> bool {
        self.should_read() || self.should_write()
    }

    fn should_read(&self) -> bool {
        let has_input = self.readable || self.stream.has_input();
        !self.has_ended && (self.hung_up || has_input && (self.lingering || !self.paused))
    }

    fn should_write(&self) -> bool {
        self.writable && (self.has_output && !self.lingering || self.stream.needs_flush())
    }

    /// Reads until `buffer` is full or the socket is empty.
    ///
    /// The end comes in a call of its own, so the answers to the last bytes are written first.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Received<'a> {
        let mut filled = 0;
        while self.should_read() && filled < buffer.len() {
            self.readable |= self.hung_up;
            match self.stream.read(&mut buffer[filled..], &mut self.readable) {
                Ok(count @ 1..) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.hung_up => break,
                Ok(0) | Err(_) if filled == 0 => {
                    self.has_ended = true;
                    if self.stream.has_last_frame() {
                        // The socket is dropped next, so the close frame gets one try.
                        self.attempt(Stream::finish);
                    }
                    return Received::End;
                }
                Ok(0) | Err(_) => {
                    self.hung_up = true;
                    break;
                }
            }
        }
        if self.lingering {
            return Received::Nothing;
        }
        match self.stream.decode(&mut buffer[..filled]) {
            0 => Received::Nothing,
            count => Received::Bytes(&buffer[..count]),
        }
    }

    /// Writes from the start of `output`, and returns how many bytes it took.
    pub fn write<'a>(&mut self, output: impl Iterator<Item = &'a [u8]>) -> usize {
        if !self.should_write() {
            return 0;
        } else if self.lingering {
            self.attempt(Stream::finish);
            return 0;
        }
        let mut slices = [IoSlice::new(&[]); WRITE_SLICES];
        let used = gather(output, &mut slices);
        self.has_output = used > 0;
        let count = if used > 0 { self.attempt(|it| it.write(&slices[..used])) } else { 0 };
        if self.writable {
            self.attempt(Stream::flush);
        }
        count
    }

    /// Writes until the socket is full, and returns how many bytes it took.
    pub fn write_all(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            self.has_output = true;
            match self.write([rest].into_iter()) {
                0 => break,
                count => rest = &rest[count..],
            }
        }
        self.has_output = !rest.is_empty();
        bytes.len() - rest.len()
    }

    fn attempt<T: Default>(&mut self, write: impl FnOnce(&mut Stream) -> io::Result<T>) -> T {
        write(&mut self.stream).unwrap_or_else(|error| {
            match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::WouldBlock => self.writable = false,
                // Reading reports the loss, after whatever the peer sent before it went.
                _ => (self.writable, self.hung_up) = (false, true),
            }
            T::default()
        })
    }

    /// Ends the output, and from now on discards the input.
    ///
    /// Closing a socket with unread input makes the kernel send a reset and drop what it has not
    /// yet sent, which is often the very frame that says why the connection is closing.
    pub fn linger(&mut self) {
        self.lingering = true;
        self.attempt(Stream::finish);
    }

    /// Treats the peer as gone. What it sent before is still read, and the unsent is dropped.
    pub fn abandon(&mut self) {
        (self.writable, self.hung_up) = (false, true);
        _ = SockRef::from(&self.stream.tcp).set_linger(Some(Duration::ZERO));
        _ = self.stream.tcp.shutdown(Shutdown::Both);
    }

    pub fn is_lingering(&self) -> bool {
        self.lingering
    }
}

/// Fills `slices` with up to [`WRITE_BYTES`] of `output`, and returns how many it used.
fn gather<'a>(output: impl Iterator<Item = &'a [u8]>, slices: &mut [IoSlice<'a>]) -> usize {
    let mut room_bytes = WRITE_BYTES;
    let mut used = 0;
    for (slot, bytes) in slices.iter_mut().zip(output) {
        *slot = IoSlice::new(&bytes[..bytes.len().min(room_bytes)]);
        room_bytes -= slot.len();
        used += 1;
        if room_bytes == 0 {
            break;
        }
    }
    used
}
