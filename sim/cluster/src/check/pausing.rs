//! What clients saw of paused queues.
//!
//! A delivery may be on its way when a pause is answered. It cannot be if its consumer or its message
//! came only after that answer, and so those are judged. A new broker has only such consumers.

use std::collections::BTreeMap;

use leveret_core::ConnectionId;
use leveret_sim_kit::{Verdict, require};

use super::{BrokerId, MessageId, Session};
use crate::scenario::step::Queue;

const CHECKER: &str = "pausing";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Asked {
    pub queue: Queue,
    pub is_paused: bool,
    pub broker: BrokerId,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Unknown,
    /// With the last consumer before the answer, and the first message after it.
    Paused {
        broker: BrokerId,
        last_consumer: Option<ConnectionId>,
        next_id: MessageId,
    },
}

#[derive(Default)]
pub(crate) struct Pausing {
    requests: Vec<Asked>,
    /// Those that are not known to deliver.
    queues: BTreeMap<Queue, State>,
    last_consumer: Option<ConnectionId>,
    pub has_inherited_pause: bool,
}

impl Pausing {
    /// Returns the request's number.
    pub fn ask(&mut self, asked: Asked) -> usize {
        if asked.is_paused {
            self.queues.entry(asked.queue).or_insert(State::Unknown);
        } else if let Some(state) = self.queues.get_mut(&asked.queue) {
            *state = State::Unknown;
        }
        self.requests.push(asked);
        self.requests.len() - 1
    }

    pub(super) fn answer(&mut self, number: usize, next_id: MessageId) {
        let Asked { queue, is_paused, broker } = self.requests[number];
        // A new broker takes requests while the last one's lease still runs.
        let is_overtaken = self.requests.iter().enumerate().any(|(other, it)| {
            it.queue == queue && it.is_paused != is_paused && (other > number || it.broker > broker)
        });
        if is_overtaken {
            return;
        }
        if !is_paused {
            self.queues.remove(&queue);
        } else if let Some(state @ State::Unknown) = self.queues.get_mut(&queue) {
            *state = State::Paused { broker, last_consumer: self.last_consumer, next_id };
        }
    }

    pub(super) fn consume(&mut self, session: Session, queue: Queue) {
        self.last_consumer = Some(session.connection);
        if let Some(State::Paused { broker, .. }) = self.queues.get(&queue) {
            self.has_inherited_pause |= *broker != session.broker;
        }
    }

    pub(super) fn deliver(&self, session: Session, queue: Queue, id: MessageId) -> Verdict {
        if let Some(&State::Paused { broker, last_consumer, next_id }) = self.queues.get(&queue) {
            require!(
                session.broker <= broker
                    && Some(session.connection) <= last_consumer
                    && id < next_id,
                "A queue whose pause was answered delivers nothing until a resume is asked for",
                "{} delivers m{id}",
                queue.word()
            );
        }
        Ok(())
    }

    /// The queues that need a resume before they can be drained.
    pub fn maybe_paused(&self) -> impl Iterator<Item = Queue> {
        self.queues.keys().copied()
    }

    pub(super) fn excuse_losses(&mut self) {
        self.queues = self.requests.iter().map(|it| (it.queue, State::Unknown)).collect();
    }
}
