//! What every channel of a connection needs of it: who the client is, and the way to it.

use alloc::rc::Rc;

use super::ConnectionKey;
use super::consumer::WaitingRoom;
use super::faults::Strike;
use super::login::Login;
use super::output::Output;
use crate::access::Grant;
use crate::host::ConnectionId;
use crate::memory::Meter;
use crate::message::Message;
use crate::queue::{Delivery, Outcome, Return};
use crate::vhost::VhostId;
use crate::wire::{Method, Properties, Table, Value};

/// The largest frame before tuning, which is all that a stranger can make the broker hold.
const UNTUNED_FRAME_MAX_BYTES: usize = 8192;

pub(super) const SHOVEL_CAPABILITY: &str = "leveret.shovel";

/// The extensions that the client says it understands.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Capabilities {
    pub authentication_failure_close: bool,
    pub consumer_cancel_notify: bool,
    pub connection_blocked: bool,
    /// The client moves messages between brokers. No queue drops a message to take one of its
    /// publishes: it gets a nack instead, and leaves that message at the source.
    pub shovel: bool,
}

impl Capabilities {
    pub fn of(client_properties: Table) -> Self {
        let Some(Value::Table(table)) = client_properties.get("capabilities") else {
            return Self::default();
        };
        let has = |name: &str| table.get(name) == Some(Value::Bool(true));
        Self {
            authentication_failure_close: has("authentication_failure_close"),
            consumer_cancel_notify: has("consumer_cancel_notify"),
            connection_blocked: has("connection.blocked"),
            shovel: has(SHOVEL_CAPABILITY),
        }
    }
}

#[derive(Debug)]
pub(super) struct Link {
    pub key: ConnectionKey,
    pub id: ConnectionId,
    pub login: Rc<Login>,
    /// What the user may do in the vhost. It is replaced when permissions change.
    pub grant: Rc<Grant>,
    pub vhost: VhostId,
    pub capabilities: Capabilities,
    pub frame_max_bytes: usize,
    pub channel_max: u16,
    pub output: Output,
    /// An upper bound on how much of `output` is deliveries.
    pub delivery_bytes: usize,
    /// How many deliveries the connection has had.
    pub deliveries: u64,
    /// Consumers that wait for `output` to drain.
    pub waiting: WaitingRoom,
    /// How many of them it woke when it last did.
    pub woken: usize,
    /// The memory of its half-received messages and open transactions, and when that last grew.
    pub reserved: Meter,
    pub reserved_ms: u64,
    /// No unacked delivery is overdue before this time.
    pub ack_check_ms: Option<u64>,
    pub strike: Option<Strike>,
}

impl Link {
    pub fn new(key: ConnectionKey, id: ConnectionId, login: Login, reserved: Meter) -> Self {
        Self {
            key,
            id,
            login: Rc::new(login),
            grant: Rc::default(),
            vhost: VhostId::default(),
            capabilities: Capabilities::default(),
            frame_max_bytes: UNTUNED_FRAME_MAX_BYTES,
            channel_max: 0,
            output: Output::default(),
            delivery_bytes: 0,
            deliveries: 0,
            waiting: WaitingRoom::default(),
            woken: 0,
            reserved,
            reserved_ms: 0,
            ack_check_ms: None,
            strike: None,
        }
    }

    /// What becomes of the deliveries that the client leaves unsettled.
    pub fn abandonment(&self) -> Outcome {
        if self.capabilities.shovel {
            Outcome::Release
        } else {
            Outcome::Requeue(Return::Abandoned)
        }
    }

    pub fn send<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        method.into().write(self.output.frames(), channel);
    }

    #[inline]
    pub fn send_content(&mut self, channel: u16, message: Message) {
        self.output.content(channel, message, message.raw_properties(), self.frame_max_bytes);
    }

    /// Sends the content of a delivery, with its count if it has one.
    #[inline]
    pub fn send_delivered(&mut self, channel: u16, Delivery { message, count, .. }: Delivery) {
        if count == 0 {
            return self.send_content(channel, message);
        }
        let properties = message.properties();
        let headers = properties
            .headers
            .unwrap_or_default()
            .replacing("x-delivery-count", Some(Value::I64(count.into())));
        let properties = Properties { headers: Some(headers.view()), ..properties }.encode();
        self.output.content(channel, message, &properties, self.frame_max_bytes);
    }

    /// The unwritten output that the client asked for, which only not reading it can limit.
    #[inline]
    pub fn reply_bytes(&self) -> usize {
        self.output.len() - self.delivery_bytes
    }
}
