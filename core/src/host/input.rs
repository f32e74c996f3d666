//! What a host tells the core.

use alloc::boxed::Box;
use alloc::string::String;
use core::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::request::{Actor, Request};
use super::token::Token;
use super::{ConnectionId, DiskReply, RequestId};

/// Something that happened outside the core. Inputs about a closed connection are ignored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Input<'a> {
    /// A client connected.
    Opened {
        connection: ConnectionId,
        #[serde(with = "address")]
        peer: SocketAddr,
    },
    /// A client connected that is to speak MQTT.
    MqttOpened {
        connection: ConnectionId,
        #[serde(with = "address")]
        peer: SocketAddr,
    },
    /// Bytes arrived, cut anywhere. The core takes all of them, even while it has reading paused.
    Received {
        connection: ConnectionId,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// The host wrote the first `count` bytes of [`Broker::output`](crate::Broker::output).
    Written { connection: ConnectionId, count: usize },
    /// The peer hung up or the socket failed. No [`Action::Close`](crate::Action::Close) follows.
    Lost { connection: ConnectionId },
    /// The answer to [`Action::CheckPassword`](crate::Action::CheckPassword).
    PasswordChecked { connection: ConnectionId, valid: bool },
    /// The answer instead if the password is an OAuth 2 token: what it says, or why it is refused.
    #[doc(hidden)]
    TokenChecked { connection: ConnectionId, outcome: Box<Result<Token, String>> },
    /// The connection has completed a TLS handshake with a verified client certificate that names
    /// this user, who may then log in with `EXTERNAL`. It must come before any bytes.
    Identified { connection: ConnectionId, user: &'a str },
    /// The client is not on this machine, whatever its address: a proxy or a page of another site
    /// stands in between. It must come before any bytes.
    Forwarded { connection: ConnectionId },
    /// The answer to [`Action::Connect`](crate::Action::Connect). It must come before any bytes.
    #[doc(hidden)]
    Connected { id: RequestId, connection: ConnectionId },
    /// The other answer. It is shown to operators, so it must not hold a password.
    #[doc(hidden)]
    ConnectFailed { id: RequestId, cause: &'a str },
    /// The answer to [`Action::CheckLinkPassword`](crate::Action::CheckLinkPassword).
    #[doc(hidden)]
    LinkPasswordChecked { id: RequestId, valid: bool },
    /// A management request, which gets one [`Action::Answer`](crate::Action::Answer) with this
    /// `id`, unless the broker stops first.
    #[doc(hidden)]
    Manage {
        id: RequestId,
        actor: Actor,
        /// The actor's address, for the audit log.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<IpAddr>,
        request: Box<Request>,
    },
    /// The answer to [`Action::Disk`](crate::Action::Disk).
    Disk { id: RequestId, reply: DiskReply },
    /// [`Broker::deadline`](crate::Broker::deadline) has passed. An early or late tick is harmless.
    Tick,
    /// Close every connection, then answer [`Action::Stopped`](crate::Action::Stopped).
    Shutdown,
}

/// An address as text, since serde's own form leaves out the zone of an IPv6 address.
pub(super) mod address {
    use core::net::SocketAddr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(address: &SocketAddr, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(address)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
        <&str>::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
