//! One link to another node, once its handshake is done.
//!
//! mio reports a change once, so a socket counts as readable or writable until it says otherwise. Each
//! call does a bounded amount, so that a large message holds up no other link.

use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::Connection;

/// The most that a link reads in a turn, and the most that it encrypts.
pub(super) const TURN_BYTES: usize = 256 * 1024;
const WRITE_SLICES: usize = 256;

/// A socket whose peer has proved that it has the secret.
pub(super) struct Secured {
    tcp: TcpStream,
    tls: Box<Connection>,
}

impl Secured {
    pub fn new(tcp: tokio::net::TcpStream, tls: Connection) -> io::Result<Self> {
        Ok(Self { tcp: TcpStream::from_std(tcp.into_std()?), tls: tls.into() })
    }
}

/// The bytes that a link has not yet encrypted.
#[derive(Default)]
pub(super) struct Output(VecDeque<Bytes>);

impl Output {
    pub fn extend(&mut self, parts: Vec<Bytes>) {
        self.0.extend(parts.into_iter().filter(|it| !it.is_empty()));
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(first) = self.0.pop_front_if(|it| it.len() <= count) {
            count -= first.len();
        }
        if let Some(first) = self.0.front_mut() {
            first.advance(count);
        }
    }
}

pub(super) struct Link {
    tcp: TcpStream,
    tls: Box<Connection>,
    pub output: Output,
    readable: bool,
    writable: bool,
    /// The socket's end waits behind its bytes, and no further event will say so.
    hung_up: bool,
}

impl Link {
    pub fn new(
        Secured { mut tcp, mut tls }: Secured,
        output: Output,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        registry.register(&mut tcp, token, Interest::READABLE | Interest::WRITABLE)?;
        tls.set_buffer_limit(Some(TURN_BYTES));
        // The handshake may have read beyond its end.
        Ok(Self { tcp, tls, output, readable: true, writable: true, hung_up: false })
    }

    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    pub fn should_write(&self) -> bool {
        self.writable && (!self.output.0.is_empty() || self.tls.wants_write())
    }

    /// Reads the socket once, into `scratch`, and appends what that decrypts to. Even with an error,
    /// which ends the link, there may be some.
    pub fn read(&mut self, scratch: &mut [u8], plain: &mut Vec<u8>) -> io::Result<()> {
        self.take_plaintext(plain)?;
        let count = match self.tcp.read(scratch) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            Err(error) => return Err(error),
        };
        self.readable = count == scratch.len() || self.hung_up;
        // By itself, rustls would make a system call for every 4 KiB.
        let mut rest = &scratch[..count];
        while !rest.is_empty() {
            self.tls.read_tls(&mut rest)?;
            self.tls.process_new_packets().map_err(io::Error::other)?;
            self.take_plaintext(plain)?;
        }
        Ok(())
    }

    fn take_plaintext(&mut self, plain: &mut Vec<u8>) -> io::Result<()> {
        let mut reader = self.tls.reader();
        loop {
            let count = match reader.fill_buf() {
                Ok([]) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(bytes) => {
                    plain.extend_from_slice(bytes);
                    bytes.len()
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            };
            reader.consume(count);
        }
    }

    /// Encrypts as much as rustls has room for, and writes that. An error ends the link.
    pub fn write(&mut self) -> io::Result<()> {
        let slices =
            Vec::from_iter(self.output.0.iter().take(WRITE_SLICES).map(|it| IoSlice::new(it)));
        let count = self.tls.writer().write_vectored(&slices)?;
        self.output.advance(count);
        while self.writable && self.tls.wants_write() {
            match self.tls.write_tls(&mut self.tcp) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
