//! The core's AMQP client on a socket, which may block or not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use leveret_core::client::{Client, Event, Options};

use super::stream::Stream;

const LOST: &str = "lost the connection to the broker";

/// Moves bytes and time between a [`Client`] and its socket. It sends only when told to.
#[doc(hidden)]
pub struct SocketClient {
    pub client: Client,
    stream: Stream,
    started: Instant,
    /// Whether the socket may have bytes. Only `WouldBlock` clears this, or a socket's timeout.
    pub readable: bool,
    /// Likewise, whether it may have room.
    pub writable: bool,
}

#[doc(hidden)]
impl SocketClient {
    pub fn new(socket: TcpStream, options: Options) -> Self {
        Self::over(Stream::plain(socket), options)
    }

    pub(super) fn over(stream: Stream, options: Options) -> Self {
        let client = Client::new(options, 0);
        Self { client, stream, started: Instant::now(), readable: true, writable: true }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.stream.socket
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.client.poll_transmit().is_empty() && self.stream.is_flushed()
    }

    /// Writes as much as the socket takes, with a heartbeat if one is due.
    pub fn flush(&mut self) -> Result<()> {
        if self.client.poll_timeout().is_some() {
            self.client.handle_timeout(self.started.elapsed().as_millis() as u64)?;
        }
        while self.writable && !self.is_flushed() {
            let outcome = match self.client.poll_transmit() {
                [] => self.stream.flush(),
                bytes => self.stream.write(bytes).map(|count| self.client.handle_written(count)),
            };
            self.writable = is_still_ready(outcome).context(LOST)?;
        }
        Ok(())
    }

    /// Reads once, unless the client has an event already.
    pub fn read(&mut self) -> Result<()> {
        if self.readable && !self.client.has_event()? {
            let outcome = match self.stream.read(self.client.read_buffer()) {
                Ok(0) => bail!("the broker closed the connection without a reason"),
                outcome => outcome.map(|count| self.client.handle_read(count)),
            };
            self.readable = is_still_ready(outcome).context(LOST)?;
        }
        Ok(())
    }

    /// Reads from a blocking socket until there is an event, and sends what is due meanwhile.
    pub fn wait_for_event(&mut self) -> Result<Event<'_>> {
        while !self.client.has_event()? {
            ensure!(self.readable, "the broker did not answer within --timeout");
            self.flush()?;
            self.read()?;
        }
        Ok(self.client.poll_event()?.expect("the client has an event"))
    }
}

fn is_still_ready(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
        outcome => outcome.map(|()| true),
    }
}
