//! A client's bytes, in the clear or through TLS, and perhaps in WebSocket's frames.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use mio::net::TcpStream;

#[cfg(feature = "cluster")]
use super::lease::Lease;
#[cfg(feature = "tls")]
use crate::tls::Session;
#[cfg(feature = "http")]
use crate::websocket::WebSocket;

/// Counts the streams that exist, on whatever thread.
#[derive(Default)]
pub(super) struct StreamCount(Arc<()>);

impl StreamCount {
    pub fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn take_place(&self) -> Place {
        Place { _counted: self.0.clone() }
    }
}

/// Counts as one stream until it is dropped.
pub(super) struct Place {
    _counted: Arc<()>,
}

pub(super) struct Stream {
    /// Dropped before the socket, so that a peer which has seen that close finds its place free.
    _place: Place,
    pub tcp: TcpStream,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<Session>>,
    #[cfg(feature = "http")]
    pub websocket: Option<Box<WebSocket>>,
    /// In a cluster, every write waits for this, on whatever thread.
    #[cfg(feature = "cluster")]
    pub lease: Option<Lease>,
}

impl Stream {
    pub fn is_plain(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_none();
        #[cfg(not(feature = "tls"))]
        true
    }

    pub fn plain(tcp: TcpStream, place: Place) -> Self {
        Self {
            _place: place,
            tcp,
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "http")]
            websocket: None,
            #[cfg(feature = "cluster")]
            lease: None,
        }
    }

    #[cfg(feature = "cluster")]
    pub fn with_lease(self, lease: Option<Lease>) -> Self {
        Self { lease, ..self }
    }

    /// Clears `readable` when it finds the socket empty, and reads from that only while it is set.
    /// What it reads must then pass [`decode`](Self::decode).
    pub fn read(&mut self, buffer: &mut [u8], readable: &mut bool) -> io::Result<usize> {
        if self.has_last_frame() {
            return Ok(0);
        }
        let mut source = Source { tcp: &self.tcp, readable };
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.read(&self.tcp, &mut source, buffer);
        }
        source.read(buffer)
    }

    /// Moves what is for the core to the front of `bytes`, and returns its length.
    pub fn decode(&mut self, bytes: &mut [u8]) -> usize {
        #[cfg(feature = "http")]
        if let Some(websocket) = &mut self.websocket {
            return websocket.decode(bytes);
        }
        bytes.len()
    }

    /// Whether a WebSocket's input has ended, though its socket may be open.
    pub fn has_last_frame(&self) -> bool {
        #[cfg(feature = "http")]
        if let Some(websocket) = &self.websocket {
            return websocket.has_ended();
        }
        false
    }

    /// Whether a read would bring something that a poll cannot see.
    pub fn has_input(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(session) = &self.tls {
            return session.has_input() || self.has_last_frame();
        }
        self.has_last_frame()
    }

    /// What this takes may wait here for a [`flush`](Self::flush).
    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        #[cfg(feature = "http")]
        if let Some(outcome) = self.split(|frames, rest| frames.write(slices, |it| rest.write(it)))
        {
            return outcome;
        }
        self.await_lease()?;
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.write(&self.tcp, slices);
        }
        match slices {
            // The kernel takes a shorter way for `send` than for `writev`.
            [only] => self.tcp.write(only),
            _ => self.tcp.write_vectored(slices),
        }
    }

    pub fn needs_flush(&self) -> bool {
        #[cfg(feature = "http")]
        if self.websocket.as_ref().is_some_and(|it| it.needs_flush()) {
            return true;
        }
        #[cfg(feature = "tls")]
        if let Some(session) = &self.tls {
            return session.has_output();
        }
        false
    }

    pub fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "http")]
        self.split(|frames, rest| frames.flush(|it| rest.write(it))).transpose()?;
        if self.needs_flush() {
            self.await_lease()?;
        }
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.flush(&self.tcp);
        }
        Ok(())
    }

    /// Ends the output. While that says `WouldBlock`, it must be called again.
    pub fn finish(&mut self) -> io::Result<()> {
        #[cfg(feature = "http")]
        if let Some(websocket) = &mut self.websocket {
            websocket.close();
            self.flush()?;
        }
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            session.close();
        }
        self.flush()?;
        self.tcp.shutdown(Shutdown::Write)
    }

    /// Gives `act` the WebSocket, if there is one, and the stream that carries its frames.
    #[cfg(feature = "http")]
    fn split<T>(&mut self, act: impl FnOnce(&mut WebSocket, &mut Self) -> T) -> Option<T> {
        let mut websocket = self.websocket.take()?;
        let outcome = act(&mut websocket, self);
        self.websocket = Some(websocket);
        Some(outcome)
    }

    fn await_lease(&self) -> io::Result<()> {
        #[cfg(feature = "cluster")]
        if self.lease.as_ref().is_some_and(|it| !it.wait()) {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }
}

/// A short read has emptied the socket, so no call need confirm that.
struct Source<'a> {
    tcp: &'a TcpStream,
    readable: &'a mut bool,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !*self.readable {
            return Err(ErrorKind::WouldBlock.into());
        }
        let outcome = self.tcp.read(buffer);
        *self.readable = match &outcome {
            Ok(count) => *count == buffer.len(),
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        outcome
    }
}
