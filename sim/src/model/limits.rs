//! The memory limit. The model does not count bytes as the core does, so it says when the broker
//! must refuse and when it may, and in between follows what the broker's log says it did.

use leveret_core::{Config, Shortage};

use super::code::*;
use super::{ChannelId, Model, Ruling, require};
use crate::recording::Conn;

/// The most that the broker may count for a message beyond twice its size, and for a delivery.
const MESSAGE_OVERHEAD_BYTES: usize = 512;
const DELIVERY_BYTES: usize = 128;
/// A receiver with fewer unacked deliveries than this is never held back.
const FEW_DELIVERIES: usize = 16;

impl Model<'_> {
    /// The most memory that a connection's unfinished messages and transactions may take.
    pub fn reserved_bytes(&self, conn: Conn) -> usize {
        self.unfinished(conn).map(|size_bytes| 2 * size_bytes + MESSAGE_OVERHEAD_BYTES).sum()
    }

    /// The size of each of those messages.
    pub fn unfinished(&self, conn: Conn) -> impl Iterator<Item = usize> {
        let channels = self.connections[conn].channels.values().map(|&id| &self.channels[id]);
        channels.flat_map(|channel| {
            let uncommitted = channel.uncommitted_publishes.iter();
            let draft = channel.draft.as_ref().and_then(|draft| draft.size_bytes());
            uncommitted.map(|&id| self.messages[id].size_bytes()).chain(draft)
        })
    }

    pub(super) fn admit_message(&self, id: ChannelId, body_bytes: usize) -> Ruling<()> {
        let half_bytes = self.recording.config.memory_limit_bytes / 2;
        let is_refused = body_bytes > half_bytes
            || self.cites_memory_limit
                && body_bytes + self.reserved_bytes(self.channels[id].conn) > half_bytes;
        require(!is_refused, PRECONDITION_FAILED, "it needs over half the memory limit")
    }

    /// Whether unacked deliveries may have filled their share, for a receiver that holds `held`.
    pub fn may_hold_back(&self, held: usize) -> bool {
        let all = || self.channels.iter().map(|it| it.unacked.len() + it.uncommitted_acks.len());
        held >= FEW_DELIVERIES
            && all().sum::<usize>() * DELIVERY_BYTES >= self.recording.config.memory_limit_bytes / 4
    }

    pub(super) fn admit_get(&self, id: ChannelId, no_ack: bool) -> Ruling<()> {
        let is_refused = self.cites_memory_limit
            && !no_ack
            && self.may_hold_back(self.channels[id].unacked.len());
        require(!is_refused, PRECONDITION_FAILED, "unacked messages fill their share of memory")
    }

    /// Whether the broker has limits that a scenario can reach, at which publishers wait.
    pub fn may_block(&self) -> bool {
        let config = &self.recording.config;
        config.storage.is_some() || config.memory_limit_bytes < Config::default().memory_limit_bytes
    }

    /// Whether the broker has no disk, and a memory limit at which dead letters wait.
    pub fn may_hold_dead_letters(&self) -> bool {
        self.may_block() && self.recording.config.storage.is_none()
    }

    /// Since when publishers have waited for memory.
    pub fn short_since_ms(&self) -> Option<u64> {
        self.shortage.filter(|it| it.0 == Shortage::Memory).map(|it| it.1)
    }

    /// Whether a connection has sat on unfinished messages for as long as it may.
    pub fn is_hoarding(&self, conn: Conn) -> bool {
        let idle_ms = self.now_ms - self.connections[conn].content_ms;
        self.reserved_bytes(conn) > 0 && idle_ms >= self.recording.config.reservation_timeout_ms
    }
}
