//! What a host tells the core.

use alloc::boxed::Box;
use core::net::SocketAddr;

use super::manage::{Actor, Request};
use super::{DiskReply, RequestId};

/// Names one connection. The host picks the number and never uses it twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Something that happened outside the core. Inputs about a closed connection are ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input<'a> {
    /// A client connected.
    Opened { connection: ConnectionId, peer: SocketAddr },
    /// Bytes arrived, cut anywhere. The core takes all of them, even while it has reading paused.
    Received { connection: ConnectionId, bytes: &'a [u8] },
    /// The host wrote the first `count` bytes of [`Broker::output`](crate::Broker::output).
    Written { connection: ConnectionId, count: usize },
    /// The peer hung up or the socket failed. No [`Action::Close`](crate::Action::Close) follows.
    Lost { connection: ConnectionId },
    /// The answer to [`Action::CheckPassword`](crate::Action::CheckPassword).
    PasswordChecked { connection: ConnectionId, valid: bool },
    /// The connection has completed a TLS handshake with a verified client certificate that names
    /// this user, who may then log in with `EXTERNAL`. It must come before any bytes.
    Identified { connection: ConnectionId, user: &'a str },
    /// A management request, which gets one [`Action::Answer`](crate::Action::Answer) with this
    /// `id`, unless the broker stops first.
    #[doc(hidden)]
    Manage { id: RequestId, actor: Actor, request: Box<Request> },
    /// The answer to [`Action::Disk`](crate::Action::Disk).
    Disk { id: RequestId, reply: DiskReply },
    /// [`Broker::deadline`](crate::Broker::deadline) has passed. An early or late tick is harmless.
    Tick,
    /// Close every connection, then answer [`Action::Stopped`](crate::Action::Stopped).
    Shutdown,
}
