//! Faults that a broker injects, to test its clients.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

/// Something that happens to clients in production, and that AMQP allows a correct broker to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    /// The connection is cut at a publish, which is lost.
    DropBeforePublish,
    /// The connection is cut after a publish has been queued, before its confirm.
    DropBeforeConfirm,
    /// The connection is cut right after a confirm.
    DropAfterConfirm,
    /// The connection is cut at an ack, which is lost, so the message is delivered again.
    Redeliver,
    /// A publish is refused with `basic.nack`.
    Nack,
    /// A confirm comes late.
    DelayConfirm,
    /// A publisher is blocked for a while.
    Block,
    /// A consumer is cancelled by the broker.
    CancelConsumer,
    /// The broker loses all that it has not synced, and recovers. It needs storage.
    Crash,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::DropBeforePublish,
        Self::DropBeforeConfirm,
        Self::DropAfterConfirm,
        Self::Redeliver,
        Self::Nack,
        Self::DelayConfirm,
        Self::Block,
        Self::CancelConsumer,
        Self::Crash,
    ];

    /// Whether the fault is injected at acks. The others are injected at publishes.
    pub(crate) fn applies_to_acks(self) -> bool {
        matches!(self, Self::Redeliver | Self::CancelConsumer)
    }

    pub(crate) fn needs_confirms(self) -> bool {
        matches!(self, Self::DropAfterConfirm | Self::Nack | Self::DelayConfirm)
    }

    /// As users type it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DropBeforePublish => "drop-before-publish",
            Self::DropBeforeConfirm => "drop-before-confirm",
            Self::DropAfterConfirm => "drop-after-confirm",
            Self::Redeliver => "redeliver",
            Self::Nack => "nack",
            Self::DelayConfirm => "delay-confirm",
            Self::Block => "block",
            Self::CancelConsumer => "cancel-consumer",
            Self::Crash => "crash",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Which faults are injected automatically. The seed picks the events: the nth publish to a queue, the
/// nth ack from it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChaosConfig {
    pub seed: u64,
    /// Each fault is injected at one in this many of the events to which it applies.
    pub one_in: Vec<(Fault, u32)>,
}
