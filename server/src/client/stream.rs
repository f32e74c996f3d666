//! A TCP connection, with or without TLS, that reads and writes alike whether it blocks or not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;
use socket2::{SockRef, TcpKeepalive};

use super::tls::Tls;

/// TCP keep-alive replaces heartbeats: it finds a dead peer, and keeps a firewall from dropping an
/// idle connection.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

pub(super) struct Stream {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Stream {
    pub fn connect(
        address: &str,
        tls: Option<&Tls>,
        connect_timeout: Duration,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, connect_timeout));
        }
        let mut socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        let mut tls = tls.map(Tls::session).transpose().map_err(io::Error::other)?.map(Box::new);
        while let Some(session) = tls.as_mut().filter(|session| session.is_handshaking()) {
            session.complete_io(&mut socket).map_err(|error| {
                io::Error::new(error.kind(), format!("the TLS handshake failed: {error}"))
            })?;
        }
        Ok(Self { socket, tls })
    }

    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    /// Whether all that was written has reached the socket.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| !tls.wants_write())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            tls.read_tls(&mut self.socket)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
