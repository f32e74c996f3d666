//! What the core holds at one moment.

/// The sizes of the core's tables. Once every connection is closed and all that clients declared
/// is deleted, they equal those of a new broker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Connections in any state.
    pub connections: usize,
    /// Exchanges in all vhosts, the built-in ones included.
    pub exchanges: usize,
    /// Queues in all vhosts.
    pub queues: usize,
    /// Bindings in all vhosts, those of the default exchange aside.
    pub bindings: usize,
    /// Consumers of all queues.
    pub consumers: usize,
    /// Messages waiting for a consumer.
    pub ready_messages: u64,
    /// Messages delivered and not yet acknowledged, in back-off, or about to be dead-lettered.
    pub unacked_messages: u64,
    /// Messages that wait in delayed exchanges.
    pub delayed_messages: u64,
    /// Events that wait to be published to the event exchange.
    pub pending_events: usize,
    /// Copies that wait to be published to trace exchanges.
    pub pending_copies: usize,
    /// Memory that message tracing takes, on top of `memory_bytes`.
    pub trace_bytes: usize,
    /// Shovels and federation links, in any state.
    pub links: usize,
    /// Memory that they take for messages, on top of `memory_bytes`.
    pub link_bytes: usize,
    /// Timers that are set.
    pub timers: usize,
    /// Memory held by messages, whole or half received, and by connections' buffers.
    pub memory_bytes: usize,
}
