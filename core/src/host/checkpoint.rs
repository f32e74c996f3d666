//! The state at which a flight recording starts, as plain data.
//!
//! It is enough to set up the same topology, backlogs and clients, and is no copy of the core. It
//! has no message, no password's hash and no parameter's value.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::ConnectionId;
use super::config::LiveSettings;
use super::definition::{BindingSpec, Definition, QueueSpec};
use super::input::address;
use crate::time::Now;
use crate::wire::OwnedTable;

/// A broker between two inputs.
///
/// A large one is taken in slices while traffic goes on. It then lists what existed at `now` and
/// was still there at its turn, as it was at its turn. So a name in it may lead nowhere. A
/// connection's turn always comes before its next input.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Part>", into = "Vec<Part>")]
pub struct Checkpoint {
    pub now: Now,
    /// The monotonic time of the last slice. `None` if a panic came before that.
    pub completed_ms: Option<u64>,
    /// They may have changed since the start, whose configuration the recording's header has.
    pub live_settings: Option<LiveSettings>,
    /// Settings, then exchanges other than the built-in ones, and then queues and bindings. A
    /// binding comes after both of its ends. Transient ones are included, exclusive queues are not.
    pub definitions: Vec<Definition>,
    pub exclusive_queues: Vec<ExclusiveQueue>,
    /// Of the queues that have ready messages.
    pub backlogs: Vec<Backlog>,
    /// Of the delayed exchanges in which messages wait. The bytes lack those that are due.
    pub delayed: Vec<Backlog>,
    /// Those that have opened a vhost and are not closing, oldest first.
    pub connections: Vec<ConnectionState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExclusiveQueue {
    pub spec: QueueSpec,
    pub owner: ConnectionId,
    /// Those that lead to it.
    pub bindings: Vec<BindingSpec>,
}

/// The messages that wait in a queue or a delayed exchange. Unacked ones do not count.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    pub vhost: String,
    pub name: String,
    pub messages: u64,
    pub body_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionState {
    pub id: ConnectionId,
    #[serde(with = "address")]
    pub peer: SocketAddr,
    pub user: String,
    pub vhost: String,
    pub mechanism: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<super::token::Token>,
    pub client_properties: OwnedTable,
    pub channel_max: u16,
    pub frame_max_bytes: usize,
    pub heartbeat_s: u16,
    /// What it has received and not acted on, with passwords blanked. This starts at a frame, and
    /// its later `Input::Received` continue it. The frame may be content of an earlier publish.
    #[serde(with = "serde_bytes")]
    pub unhandled: Vec<u8>,
    /// In the order of their numbers.
    pub channels: Vec<ChannelState>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelState {
    pub number: u16,
    /// The broker has sent `channel.close`, and waits for the answer.
    pub is_closing: bool,
    pub confirms: bool,
    /// The publishes and acks of an open transaction are not in the checkpoint.
    pub transactional: bool,
    /// The prefetch that each new consumer gets for itself.
    pub consumer_prefetch: u16,
    pub shared_prefetch: u16,
    /// 0 before the first delivery.
    pub last_delivery_tag: u64,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,
    /// The routing key by which others reach its direct reply-to consumer.
    pub reply_address: Option<String>,
    pub consumers: Vec<ConsumerState>,
    /// In the order of their tags.
    pub unacked: Vec<UnackedRun>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerState {
    pub tag: String,
    /// `amq.rabbitmq.reply-to` for direct reply-to.
    pub queue: String,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: OwnedTable,
}

/// Deliveries from one queue with consecutive tags.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnackedRun {
    pub first_tag: u64,
    pub count: u64,
    /// `None` if the queue has been deleted.
    pub queue: Option<String>,
    /// The consumer's tag. `None` after a `basic.get`, or once the consumer is cancelled.
    pub consumer: Option<String>,
}

/// A file holds a checkpoint as a list of these, which can be written one by one.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Part {
    Begin(Now),
    Definition(Definition),
    ExclusiveQueue(ExclusiveQueue),
    /// Of the latest exclusive queue.
    ExclusiveBinding(BindingSpec),
    Backlog(Backlog),
    Delayed(Backlog),
    Connection(ConnectionState),
    /// Of a channel of an earlier connection.
    Consumer(ConnectionId, u16, ConsumerState),
    Complete(u64),
    LiveSettings(LiveSettings),
}

impl From<Vec<Part>> for Checkpoint {
    fn from(parts: Vec<Part>) -> Self {
        let (mut it, mut connections) = (Self::default(), BTreeMap::new());
        for part in parts {
            match part {
                Part::Begin(now) => it.now = now,
                Part::Definition(definition) => it.definitions.push(definition),
                Part::ExclusiveQueue(queue) => it.exclusive_queues.push(queue),
                Part::ExclusiveBinding(binding) => {
                    if let Some(queue) = it.exclusive_queues.last_mut() {
                        queue.bindings.push(binding);
                    }
                }
                Part::Backlog(backlog) => it.backlogs.push(backlog),
                Part::Delayed(backlog) => it.delayed.push(backlog),
                Part::Connection(connection) => _ = connections.insert(connection.id, connection),
                Part::Consumer(id, number, consumer) => {
                    if let Some(ConnectionState { channels, .. }) = connections.get_mut(&id)
                        && let Ok(index) = channels.binary_search_by_key(&number, |it| it.number)
                    {
                        channels[index].consumers.push(consumer);
                    }
                }
                Part::LiveSettings(settings) => it.live_settings = Some(settings),
                Part::Complete(ms) => it.completed_ms = Some(ms),
            }
        }
        Self { connections: connections.into_values().collect(), ..it }
    }
}

impl From<Checkpoint> for Vec<Part> {
    fn from(it: Checkpoint) -> Self {
        core::iter::once(Part::Begin(it.now))
            .chain(it.live_settings.map(Part::LiveSettings))
            .chain(it.definitions.into_iter().map(Part::Definition))
            .chain(it.exclusive_queues.into_iter().map(Part::ExclusiveQueue))
            .chain(it.backlogs.into_iter().map(Part::Backlog))
            .chain(it.delayed.into_iter().map(Part::Delayed))
            .chain(it.connections.into_iter().map(Part::Connection))
            .chain(it.completed_ms.map(Part::Complete))
            .collect()
    }
}
