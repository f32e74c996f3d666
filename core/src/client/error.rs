//! Why a client cannot go on.

use crate::wire::{DecodeError, FrameError};

/// A close is no error here: it arrives as an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the broker sent bytes that are not AMQP 0-9-1")]
    Frame(#[from] FrameError),
    #[error("the broker sent bytes that are not AMQP 0-9-1")]
    Decode(#[from] DecodeError),
    #[error("the broker used channel {0}, which is above the agreed limit")]
    UnknownChannel(u16),
    #[error("the broker sent content that no method announced")]
    UnexpectedContent,
    #[error("the broker sent a method in the middle of a message")]
    InterruptedContent,
    #[error("the broker sent a body that is longer than its header said")]
    BodyTooLong,
    #[error("a message has {body_bytes} bytes, and the limit is {limit_bytes}")]
    MessageTooLarge { body_bytes: u64, limit_bytes: u64 },
    #[error("the broker has sent nothing for two heartbeat timeouts")]
    MissedHeartbeats,
    #[error("every channel is in use")]
    NoFreeChannel,
}
