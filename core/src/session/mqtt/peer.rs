//! What every part of a connection needs of it: who the client is, and the way to it.

use alloc::vec::Vec;

use super::outbox::Outbox;
use crate::context::Context;
use crate::engine::Sender;
use crate::host::ConnectionId;
use crate::ids::SessionId;
use crate::memory::Meter;
use crate::mqtt::{Fault, Property, PropertyValue, Version, as_text};
use crate::session::gate::{Allowance, Gate};
use crate::session::login::Login;

/// The one channel that a connection is shown with.
pub(super) const CHANNEL: u16 = 1;
/// What a length of four bytes can say, with the header.
pub(super) const MAX_PACKET_BYTES: usize = (1 << 28) + 4;
/// A CONNACK or a DISCONNECT has at most so much besides its reason string.
const REFUSAL_BYTES: usize = 12;

#[derive(Debug)]
pub(super) struct Peer {
    pub session: SessionId,
    pub id: ConnectionId,
    pub login: Login,
    pub version: Version,
    pub outbox: Outbox,
    /// The largest that the client takes.
    pub max_packet_bytes: usize,
    /// The memory of a half-received message.
    pub reserved: Meter,
    /// The client has gone, so its last packets cannot wait.
    pub has_hung_up: bool,
    /// Its last message has had to wait for memory or disk.
    pub is_waiting: bool,
    allowance: Allowance,
}

impl Peer {
    pub fn new(session: SessionId, id: ConnectionId, login: Login, reserved: Meter) -> Self {
        Self {
            session,
            id,
            login,
            version: Version::V3_1_1,
            outbox: Outbox::default(),
            max_packet_bytes: MAX_PACKET_BYTES,
            reserved,
            has_hung_up: false,
            is_waiting: false,
            allowance: Allowance::default(),
        }
    }

    pub fn sender(&self) -> Sender<'_> {
        self.login.sender(CHANNEL)
    }

    /// Whether a message must wait for memory or disk. If so, the connection is put at the gate.
    #[inline]
    pub fn must_wait(&mut self, size_bytes: usize, gate: &mut Gate, cx: &Context) -> bool {
        let block = cx.engine.publish_block(size_bytes, self.is_waiting);
        self.is_waiting =
            !self.allowance.admits(block, size_bytes, gate, &cx.config) && !self.has_hung_up;
        if self.is_waiting {
            gate.enter(self.session, size_bytes, cx.now.monotonic_ms);
        }
        self.is_waiting
    }

    /// The properties that tell the client of a cause, if it takes so much.
    pub fn explanation(&self, fault: &Fault) -> Vec<u8> {
        let (mut properties, cause) = (Vec::new(), fault.cause.as_bytes());
        if as_text(cause).is_some() && cause.len() + REFUSAL_BYTES <= self.max_packet_bytes {
            Property::ReasonString.write(PropertyValue::Bytes(cause), &mut properties);
        }
        properties
    }
}
