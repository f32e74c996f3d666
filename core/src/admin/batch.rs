//! The messages of one answer.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::filter::{death_of, id_of};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::host::manage::{Death, MessageReport, StreamPlace};
use crate::ids::QueueId;
use crate::queue::{Delivery, Found, Position};

/// An answer takes no further message once it has this many, or this many bytes.
const MAX_MESSAGES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Batch {
    /// The name of the queue that they are from.
    queue: Box<str>,
    messages: Vec<MessageReport>,
    size_bytes: usize,
    count: usize,
    max_body_bytes: usize,
}

impl Batch {
    pub fn new(id: QueueId, count: usize, max_body_bytes: usize, engine: &Engine) -> Self {
        let (queue, count) =
            (engine.topology().queue(id).definition.name.clone(), count.min(MAX_MESSAGES));
        Self { queue, messages: Vec::new(), size_bytes: 0, count, max_body_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.messages.len() >= self.count || self.size_bytes >= MAX_BYTES
    }

    pub fn add(&mut self, found: Found, remaining: u64, clock: &Clock) {
        let Found { delivery, state, due_in_ms, held_as, arrived_ms } = found;
        let Delivery { message, redelivered, position: Position(offset), .. } = delivery;
        let body = &message.body()[..message.body().len().min(self.max_body_bytes)];
        self.size_bytes += message.body_start() + body.len();
        self.messages.push(MessageReport {
            id: id_of(found),
            state,
            death: death_of(found, &self.queue).map(Death::from),
            exchange: message.exchange().into(),
            routing_key: message.routing_key().into(),
            properties: message.raw_properties().into(),
            body: body.into(),
            body_bytes: message.body().len(),
            redelivered,
            remaining,
            due_in_ms,
            held_as,
            stream: arrived_ms
                .map(|ms| StreamPlace { offset, arrived_at_ms: clock.unix_ms_at(ms) }),
        });
    }

    pub fn take(&mut self) -> Vec<MessageReport> {
        mem::take(&mut self.messages)
    }
}
