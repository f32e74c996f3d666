//! `x-dead-letter-*`: the messages that wait to be republished elsewhere.
//!
//! They stay in their queue, taken, until the copy is made. Copy and removal then share a batch of
//! the journal, so no crash can fall between them.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::Position;
use crate::arguments::Arguments;
use crate::exception::Result;

/// Why a message leaves its queue for an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// It has waited out its delay. This is no death, and leaves no `x-death`.
    Due,
}

impl Reason {
    /// In the order of their numbers on disk.
    const DEATHS: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    /// A message that is due needs no record, since it stays due.
    pub(super) fn stored(self) -> Option<u8> {
        Self::DEATHS.iter().position(|&it| it == self).map(|number| number as u8)
    }

    pub fn of_stored(number: u8) -> Option<Self> {
        Self::DEATHS.get(usize::from(number)).copied()
    }
}

#[derive(Debug, Default)]
pub(crate) struct DeadLetters {
    pub exchange: Box<[u8]>,
    pub routing_key: Option<Box<[u8]>>,
    /// A message that no queue takes is kept and tried again.
    pub at_least_once: bool,
    pub(super) pending: VecDeque<(Position, Reason)>,
    /// When to try again, after the first of `pending` found no taker or was held back.
    pub(super) resume_ms: Option<u64>,
}

impl DeadLetters {
    pub(super) fn parse(arguments: Arguments) -> Result<Option<Self>> {
        let exchange = arguments.short_string("x-dead-letter-exchange")?;
        let routing_key = arguments.short_string("x-dead-letter-routing-key")?.map(Box::from);
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let at_least_once =
            arguments.choice("x-dead-letter-strategy", &strategies)?.unwrap_or(false);
        Ok(exchange.map(|it| Self {
            exchange: it.into(),
            routing_key,
            at_least_once,
            ..Self::default()
        }))
    }

    /// The message to republish next.
    pub(super) fn next(&self) -> Option<(Position, Reason)> {
        self.pending.front().copied().filter(|_| self.resume_ms.is_none())
    }
}
