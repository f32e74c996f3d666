//! What the core reports for the log.

use alloc::string::String;
use core::fmt;
use core::net::SocketAddr;

use super::ConnectionId;

/// Something that an operator may want to know. `Display` gives one line, with the peer's text
/// escaped.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A client logged in and opened a vhost.
    #[non_exhaustive]
    ConnectionOpened { connection: ConnectionId, peer: SocketAddr, user: String, vhost: String },
    /// A connection ended. Each connection gets exactly one of these.
    #[non_exhaustive]
    ConnectionClosed { connection: ConnectionId, peer: SocketAddr, reason: CloseReason },
    /// The broker closed a channel for an error.
    #[non_exhaustive]
    ChannelClosed { connection: ConnectionId, peer: SocketAddr, channel: u16, text: String },
}

/// Why a connection ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseReason {
    /// The client sent `connection.close`.
    Requested,
    /// The socket closed without a `connection.close`.
    Lost,
    /// The first bytes were not an AMQP 0-9-1 protocol header.
    WrongProtocol,
    /// The client did not open a vhost in time.
    HandshakeTimeout,
    /// Nothing arrived for two heartbeat intervals.
    MissedHeartbeats,
    /// The login was refused, for this cause. The client is told less.
    LoginRefused(String),
    /// The broker raised a connection exception with this reply text.
    Exception(String),
}

impl Event {
    /// Whether something went wrong, as opposed to normal coming and going.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::ConnectionOpened { .. }
                | Self::ConnectionClosed { reason: CloseReason::Requested, .. }
        )
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConnectionOpened { peer, user, vhost, .. } => {
                write!(f, "connection {peer} opened: user {user:?}, vhost {vhost:?}")
            }
            Self::ConnectionClosed { peer, reason, .. } => {
                write!(f, "connection {peer} closed: {reason}")
            }
            Self::ChannelClosed { peer, channel, text, .. } => {
                write!(f, "channel {channel} of connection {peer} closed: {text:?}")
            }
        }
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("the client asked to close"),
            Self::Lost => f.write_str("the socket closed without connection.close"),
            Self::WrongProtocol => f.write_str("the client does not speak AMQP 0-9-1"),
            Self::HandshakeTimeout => f.write_str("the handshake timed out"),
            Self::MissedHeartbeats => f.write_str("missed heartbeats from the client"),
            Self::LoginRefused(cause) => write!(f, "login refused: {cause:?}"),
            Self::Exception(text) => write!(f, "{text:?}"),
        }
    }
}
