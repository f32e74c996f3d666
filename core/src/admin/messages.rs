//! Getting and browsing messages for an operator.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::batch::Batch;
use super::job::{Job, JobContext, Step};
use super::refusals::{Result, invalid};
use crate::engine::{Engine, Wait};
use crate::host::manage::{Answer, Party, Settlement, StreamOffset};
use crate::ids::QueueId;
use crate::queue::{AckMode, Browsed, Cursor, Found, Outcome, Position, Return, Settled};

pub(super) fn get(queue: QueueId, then: Settlement, by: Party, batch: Batch) -> Step {
    Step::Start(Box::new(Get { queue, then, by, batch, held: Vec::new() }))
}

/// Holds its messages until it has them all, so that a requeued one is not got again.
#[derive(Debug)]
struct Get {
    queue: QueueId,
    then: Settlement,
    by: Party,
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
            let is_found = engine.take(self.queue, &self.by, |delivery| {
                self.held.push(delivery.position);
                self.batch.add(delivery.into(), ready - 1, &clock);
                AckMode::Manual
            });
            if !is_found {
                break;
            }
        }
        self.settle(self.then, engine);
        let answer = Answer::Messages(self.batch.take());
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

pub(super) fn browse(queue: QueueId, skip: u64, batch: Batch) -> Step {
    Step::Start(Box::new(Browse { queue, cursor: Cursor::skipping(skip), passed: skip, batch }))
}

pub(super) fn browse_stream(
    queue: QueueId,
    from: StreamOffset,
    batch: Batch,
    engine: &Engine,
) -> Result<Step> {
    let Some(cursor) = engine.queue(queue).cursor_at(from, engine.clock()) else {
        let subject = engine.topology().queue_resource(queue);
        return Err(invalid(format_args!("{subject} is not a stream, so it has no offsets")));
    };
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
            match engine.browser(self.queue).browse(&mut self.cursor, add) {
                Browsed::Found(()) => self.passed += 1,
                Browsed::Reading => return Ok(Step::Wait(Wait::Read(self.queue))),
                Browsed::End => break,
            }
        }
        Ok(Step::Done(Answer::Messages(self.batch.take())))
    }
}
