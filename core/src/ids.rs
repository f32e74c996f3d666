//! The ids by which the parts of the broker refer to each other's objects.
//!
//! They are generational, so a late ack or disk reply never finds another object under its id.

slotmap::new_key_type! {
    pub(crate) struct VhostId;
    pub(crate) struct ExchangeId;
    pub(crate) struct QueueId;
    pub(crate) struct ConsumerId;
    pub(crate) struct SessionId;
    pub(crate) struct LinkId;
}

/// Where a binding leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

impl ConsumerId {
    /// No id sorts before it, so it can start a range.
    pub fn lowest() -> Self {
        slotmap::KeyData::from_ffi(0).into()
    }
}
