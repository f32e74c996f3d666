//! A message that an operator is shown, without its being taken.

use super::backlog::{Backlog, State};
use super::delivery::{Delivery, Position};
use crate::host::manage::{Discard, MessageState};

#[derive(Debug)]
pub(crate) enum Browsed<T> {
    Found(T),
    /// The message is on its way from the disk.
    Reading,
    End,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Found<'a> {
    pub delivery: Delivery<'a>,
    pub state: MessageState,
    /// How long a delayed message has yet to wait.
    pub due_in_ms: Option<u64>,
    /// Why a held dead letter died.
    pub held_as: Option<Discard>,
    /// When it entered its stream, by the clock of queues.
    pub arrived_ms: Option<u64>,
}

impl<'a> Found<'a> {
    /// `None` unless the message is in memory.
    pub(super) fn in_queue(backlog: &'a Backlog, position: Position, now_ms: u64) -> Option<Self> {
        let (delivery, (key, page)) = (backlog.delivery(position)?, backlog.page(position));
        let left_ms = backlog.deadline(position).saturating_sub(now_ms);
        let (state, held_as) = match page.slots.state((position.0 - key) as usize) {
            _ if backlog.is_delayed => (MessageState::Delayed, None),
            State::Ready if left_ms == 0 => (MessageState::Expired, None),
            State::Ready => (MessageState::Ready, None),
            State::Taken => (MessageState::Unacked, None),
            State::BackOff => (MessageState::BackOff, None),
            State::Held(reason) => (MessageState::Held, reason.death()),
            State::Gone => unreachable!("nobody looks for a message that is gone"),
        };
        let due_in_ms = backlog.is_delayed.then_some(left_ms);
        Some(Self { delivery, state, due_in_ms, held_as, arrived_ms: None })
    }

    /// Likewise.
    pub(super) fn in_stream(backlog: &'a Backlog, position: Position) -> Option<Self> {
        let delivery = Delivery::from_stream(position, backlog.delivery(position)?.message);
        Some(Self { arrived_ms: Some(backlog.deadline(position)), ..delivery.into() })
    }
}

impl<'a> From<Delivery<'a>> for Found<'a> {
    fn from(delivery: Delivery<'a>) -> Self {
        let state = MessageState::Ready;
        Self { delivery, state, due_in_ms: None, held_as: None, arrived_ms: None }
    }
}
