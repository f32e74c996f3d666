//! Positions in the model's tables. None is ever reused.

pub(crate) type ChannelId = usize;
pub(crate) type ConsumerId = usize;
pub(crate) type MessageId = usize;
pub(crate) type QueueId = usize;
