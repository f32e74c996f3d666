//! A client's bytes, in the clear or through TLS.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use mio::net::TcpStream;

#[cfg(feature = "tls")]
use crate::tls::Session;

pub(super) struct Stream {
    pub tcp: TcpStream,
    #[cfg(feature = "tls")]
    pub tls: Option<Box<Session>>,
}

impl Stream {
    pub fn is_plain(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_none();
        #[cfg(not(feature = "tls"))]
        true
    }

    pub fn plain(tcp: TcpStream) -> Self {
        Self {
            tcp,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.read(&mut self.tcp, buffer);
        }
        self.tcp.read(buffer)
    }

    /// What this takes may wait here for a [`flush`](Self::flush).
    pub fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.write(&mut self.tcp, slices);
        }
        self.tcp.write_vectored(slices)
    }

    pub fn needs_flush(&self) -> bool {
        #[cfg(feature = "tls")]
        if let Some(session) = &self.tls {
            return session.has_output();
        }
        false
    }

    pub fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            return session.flush(&mut self.tcp);
        }
        Ok(())
    }

    /// Ends the output. While that says `WouldBlock`, it must be called again.
    pub fn finish(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(session) = &mut self.tls {
            session.close();
        }
        self.flush()?;
        self.tcp.shutdown(Shutdown::Write)
    }
}
