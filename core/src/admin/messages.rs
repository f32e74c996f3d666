//! Getting and browsing messages for an operator.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::job::{Job, JobContext, Step};
use super::refusals::Result;
use crate::engine::{Engine, Wait};
use crate::host::manage::{Answer, MessageReport, Settlement};
use crate::ids::QueueId;
use crate::queue::{AckMode, Browsed, Cursor, Delivery, Found, Outcome, Position, Return};

/// An answer takes no further message once it has this many, or this many bytes.
const MAX_MESSAGES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

/// The messages of one answer.
#[derive(Debug)]
struct Batch {
    messages: Vec<MessageReport>,
    size_bytes: usize,
    count: usize,
    max_body_bytes: usize,
}

impl Batch {
    fn new(count: usize, max_body_bytes: usize) -> Self {
        Self { messages: Vec::new(), size_bytes: 0, count: count.min(MAX_MESSAGES), max_body_bytes }
    }

    fn is_full(&self) -> bool {
        self.messages.len() >= self.count || self.size_bytes >= MAX_BYTES
    }

    fn add(&mut self, found: Found, remaining: u64) {
        let Found { delivery: Delivery { message, redelivered, .. }, due_in_ms, held_as, .. } =
            found;
        let body = &message.body()[..message.body().len().min(self.max_body_bytes)];
        self.size_bytes += message.body_start() + body.len();
        self.messages.push(MessageReport {
            exchange: message.exchange().into(),
            routing_key: message.routing_key().into(),
            properties: message.raw_properties().into(),
            body: body.into(),
            body_bytes: message.body().len(),
            redelivered,
            remaining,
            due_in_ms,
            held_as,
        });
    }

    fn take(&mut self) -> Answer {
        Answer::Messages(mem::take(&mut self.messages))
    }
}

pub(super) fn get(queue: QueueId, then: Settlement, count: usize, max_body_bytes: usize) -> Step {
    Step::Start(Box::new(Get {
        queue,
        then,
        batch: Batch::new(count, max_body_bytes),
        held: Vec::new(),
    }))
}

/// Holds its messages until it has them all, so that a requeued one is not got again.
#[derive(Debug)]
struct Get {
    queue: QueueId,
    then: Settlement,
    batch: Batch,
    held: Vec<Position>,
}

impl Get {
    fn settle(&mut self, settlement: Settlement, engine: &mut Engine) {
        let outcome = match settlement {
            Settlement::Ack => Outcome::Ack,
            Settlement::Reject => Outcome::Reject,
            Settlement::Requeue => Outcome::Requeue(Return::Abandoned),
        };
        for position in self.held.drain(..) {
            engine.settle(self.queue, position, 1, outcome);
        }
    }
}

impl Job for Get {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let engine = &mut *cx.engine;
        while !self.batch.is_full() && engine.topology().has_queue(self.queue) {
            if let Some(wait) = engine.prepare_get(self.queue) {
                return Ok(Step::Wait(wait));
            }
            let ready = engine.queue(self.queue).ready_messages();
            let is_found = engine.take(self.queue, |delivery| {
                self.held.push(delivery.position);
                self.batch.add(
                    Found { delivery, due_in_ms: None, held_as: None, is_expired: false },
                    ready - 1,
                );
                AckMode::Manual
            });
            if !is_found {
                break;
            }
        }
        self.settle(self.then, engine);
        let answer = self.batch.take();
        Ok(if self.then == Settlement::Requeue {
            Step::Done(answer)
        } else {
            Step::Durable(answer)
        })
    }

    fn abort(&mut self, engine: &mut Engine) -> bool {
        self.settle(Settlement::Requeue, engine);
        true
    }
}

pub(super) fn browse(queue: QueueId, skip: u64, count: usize, max_body_bytes: usize) -> Step {
    Step::Start(Box::new(Browse {
        queue,
        cursor: Cursor::skipping(skip),
        passed: skip,
        batch: Batch::new(count, max_body_bytes),
    }))
}

#[derive(Debug)]
struct Browse {
    queue: QueueId,
    cursor: Cursor,
    passed: u64,
    batch: Batch,
}

impl Job for Browse {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let engine = &mut *cx.engine;
        while !self.batch.is_full() && engine.topology().has_queue(self.queue) {
            let remaining = engine
                .queue(self.queue)
                .browsable_messages()
                .saturating_sub(self.passed)
                .saturating_sub(1);
            match engine.browse(self.queue, &mut self.cursor, |it| self.batch.add(it, remaining)) {
                Browsed::Found(()) => self.passed += 1,
                Browsed::Reading => return Ok(Step::Wait(Wait::Read(self.queue))),
                Browsed::End => break,
            }
        }
        Ok(Step::Done(self.batch.take()))
    }
}
