//! Getting and browsing messages for an operator.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::job::{Job, JobContext, Step};
use super::refusals::{Result, invalid};
use crate::clock::Clock;
use crate::engine::{Engine, Wait};
use crate::host::manage::{Answer, MessageReport, Settlement, StreamOffset, StreamPlace};
use crate::ids::QueueId;
use crate::queue::{AckMode, Browsed, Cursor, Delivery, Found, Outcome, Position, Return, Settled};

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

    fn add(&mut self, found: Found, remaining: u64, clock: &Clock) {
        let Found { delivery, due_in_ms, held_as, arrived_ms, .. } = found;
        let Delivery { message, redelivered, position: Position(offset), .. } = delivery;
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
            stream: arrived_ms
                .map(|ms| StreamPlace { offset, arrived_at_ms: clock.unix_ms_at(ms) }),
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
        for first in self.held.drain(..) {
            engine.settle(self.queue, Settled { first, count: 1, consumer: None, outcome });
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
            let (ready, clock) = (engine.queue(self.queue).ready_messages(), *engine.clock());
            let is_found = engine.take(self.queue, |delivery| {
                self.held.push(delivery.position);
                self.batch.add(delivery.into(), ready - 1, &clock);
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

pub(super) fn browse_stream(
    queue: QueueId,
    from: StreamOffset,
    count: usize,
    max_body_bytes: usize,
    engine: &Engine,
) -> Result<Step> {
    let Some(cursor) = engine.queue(queue).cursor_at(from, engine.clock()) else {
        let subject = engine.topology().queue_resource(queue);
        return Err(invalid(format_args!("{subject} is not a stream, so it has no offsets")));
    };
    let batch = Batch::new(count, max_body_bytes);
    Ok(Step::Start(Box::new(Browse { queue, cursor, passed: 0, batch })))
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
            let (queue, clock) = (engine.queue(self.queue), *engine.clock());
            let unseen = queue.browsable_messages().saturating_sub(self.passed);
            let stream_end = queue.stream_report().map(|it| it.next_offset);
            let add = |it: Found| {
                let unseen = stream_end.map_or(unseen, |end| end - it.delivery.position.0);
                self.batch.add(it, unseen.saturating_sub(1), &clock);
            };
            match engine.browse(self.queue, &mut self.cursor, add) {
                Browsed::Found(()) => self.passed += 1,
                Browsed::Reading => return Ok(Step::Wait(Wait::Read(self.queue))),
                Browsed::End => break,
            }
        }
        Ok(Step::Done(self.batch.take()))
    }
}
