//! TLS on one non-blocking socket.
//!
//! rustls buffers in both directions, which a poll cannot see. So a read says `WouldBlock` only when
//! both it and the socket are empty, and its unsent records count as output.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use mio::net::TcpStream;
use rustls::{
    CertificateError, CommonState, Connection, ProtocolVersion, ServerConfig, ServerConnection,
};
use tracing::warn;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{NameField, subject};
use crate::host_stats::TlsDetails;

/// What a completed handshake established.
pub(crate) struct Handshake {
    pub details: TlsDetails,
    /// The spellings of the name in a verified certificate, best first.
    pub users: Vec<String>,
}

/// How far a handshake has come.
pub(crate) enum Progress {
    /// It cannot go on until the socket is ready again.
    Blocked,
    /// It may be able to go on at once.
    Advanced,
    /// The session may have input to read and output to flush already.
    Complete(Handshake),
    Failed,
}

pub(crate) struct Session {
    connection: Connection,
    user_from: NameField,
    has_failed: bool,
}

impl Session {
    pub(super) fn new(
        config: Arc<ServerConfig>,
        user_from: NameField,
    ) -> Result<Self, rustls::Error> {
        let connection = ServerConnection::new(config)?.into();
        Ok(Self { connection, user_from, has_failed: false })
    }

    /// Goes on with a connection whose handshake is complete.
    pub fn established(connection: impl Into<Connection>) -> Self {
        Self { connection: connection.into(), user_from: NameField::None, has_failed: false }
    }

    /// `source` reads from `stream`.
    pub fn read(
        &mut self,
        stream: &TcpStream,
        source: &mut dyn Read,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        loop {
            match self.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.has_failed => {}
                Err(_) => return Ok(0),
                result => return result,
            }
            self.receive(stream, source)?;
        }
    }

    /// Whether a read would bring bytes or their end, with no more from the socket.
    pub fn has_input(&self) -> bool {
        !self.connection.wants_read() || self.has_failed
    }

    /// Reads from the socket once, and answers.
    pub fn advance_handshake(&mut self, stream: &TcpStream) -> Progress {
        match self.flush(stream).and_then(|()| self.receive(stream, &mut &*stream)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Progress::Blocked,
            Err(error) if error.kind() == ErrorKind::Interrupted => Progress::Advanced,
            Ok(0) | Err(_) => Progress::Failed,
            Ok(_) if self.has_failed => Progress::Failed,
            Ok(_) if self.connection.is_handshaking() => {
                // The answer must not wait for the next turn, which also finds any error again.
                _ = self.flush(stream);
                Progress::Advanced
            }
            Ok(_) => Handshake::of(&self.connection, self.user_from)
                .map_or(Progress::Failed, Progress::Complete),
        }
    }

    /// Reads from the socket once, and returns how many bytes came.
    fn receive(&mut self, stream: &TcpStream, source: &mut dyn Read) -> io::Result<usize> {
        let count = self.connection.read_tls(source)?;
        if let Err(error) = self.connection.process_new_packets() {
            self.has_failed = true;
            let peer = stream.peer_addr().map_or("?".into(), |peer| peer.to_string());
            match error {
                rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => {
                    warn!("connection {peer} failed in TLS: invalid peer certificate: {cause}");
                }
                error => warn!("connection {peer} failed in TLS: {error}"),
            }
            // The connection ends either way, so the TLS alert gets one try.
            _ = self.flush(stream);
        }
        Ok(count)
    }

    /// Takes plaintext only once all that it took before has gone, so it holds 64 KiB at most.
    pub fn write(&mut self, stream: &TcpStream, slices: &[IoSlice]) -> io::Result<usize> {
        self.flush(stream)?;
        self.connection.writer().write_vectored(slices)
    }

    pub fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut &*stream)?;
        }
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        self.connection.wants_write()
    }

    pub fn close(&mut self) {
        self.connection.send_close_notify();
    }
}

impl Handshake {
    pub fn of(connection: &CommonState, user_from: NameField) -> Option<Self> {
        let first = connection.peer_certificates().and_then(<[_]>::first);
        let certificate = first.and_then(|der| Certificate::from_der(der).ok());
        let signed = certificate.as_ref().map(Certificate::tbs_certificate);
        let details = TlsDetails {
            protocol: match connection.protocol_version()? {
                ProtocolVersion::TLSv1_2 => "tlsv1.2".into(),
                _ => "tlsv1.3".into(),
            },
            cipher: connection.negotiated_cipher_suite()?.suite().as_str()?.into(),
            peer_subject: signed.map(|it| subject::as_in_rabbitmq(it.subject())),
            peer_issuer: signed.map(|it| subject::as_in_rabbitmq(it.issuer())),
        };
        let users = certificate.map(|it| user_from.of(&it)).unwrap_or_default();
        Some(Self { details, users })
    }
}
