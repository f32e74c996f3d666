//! Publishing, tracing, getting and browsing messages for an operator.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::definitions::{check_short, check_table};
use super::rights::Rights;
use super::{Desk, Job, Result, Step, invalid, unavailable};
use crate::host::Shortage;
use crate::host::manage::{Answer, MessageReport, Settlement};
use crate::message::{Draft, check_expiration};
use crate::queue::{Browsed, Cursor, Delivery, Found, Handover, Outcome, Position, Return};
use crate::vhost::{GetWait, QueueId, Route};
use crate::wire::{OwnedTable, Properties};

/// An answer takes no further message once it has this many, or this many bytes.
const MAX_MESSAGES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

fn draft(
    exchange: &str,
    routing_key: &[u8],
    properties: &Properties,
    body: &[u8],
) -> Result<Draft> {
    check_short("the name of an exchange", exchange.as_bytes())?;
    check_short("a routing key", routing_key)?;
    properties.expiration.map_or(Ok(()), check_expiration)?;
    let draft = Draft::of(exchange.as_bytes(), routing_key, properties, body);
    draft.check_routing_headers()?;
    Ok(draft)
}

impl Desk<'_> {
    pub(super) fn trace(
        &mut self,
        rights: &Rights,
        vhost: &str,
        exchange: &str,
        routing_key: &[u8],
        headers: &OwnedTable,
    ) -> Result {
        let vhost = rights.visit(vhost, &self.cx.vhosts)?;
        let properties =
            Properties { headers: Some(check_table(headers)?), ..Properties::default() };
        let draft = draft(exchange, routing_key, &properties, &[])?;
        Ok(Step::Done(Answer::Route(self.cx.vhosts.trace(vhost, draft.view())?)))
    }

    pub(super) fn publish(
        &mut self,
        rights: &Rights,
        vhost: &str,
        exchange: &str,
        routing_key: &[u8],
        properties: &[u8],
        body: &[u8],
    ) -> Result {
        let cx = &mut *self.cx;
        let (vhost, grant) = rights.enter(vhost, &mut cx.vhosts)?;
        let max_bytes = cx.config.max_message_bytes.min(cx.config.memory_limit_bytes / 2);
        if body.len() > max_bytes {
            return Err(invalid(format_args!(
                "message size {} is larger than {max_bytes}",
                body.len()
            )));
        } else if properties.len() > cx.config.frame_max_bytes as usize {
            return Err(invalid(format_args!(
                "properties may take at most {} bytes",
                cx.config.frame_max_bytes
            )));
        }
        let properties = Properties::decode(properties).map_err(invalid)?;
        properties.user_id.map_or(Ok(()), |claimed| grant.user_id(claimed))?;
        let mut draft = draft(exchange, routing_key, &properties, body)?;
        grant.publish(draft.view(), || cx.vhosts.is_topic(vhost, exchange.as_bytes()))?;
        let is_too_much = cx.meter.used_bytes() + body.len() > cx.config.memory_limit_bytes;
        if let Some(shortage) = cx.current_shortage().or(is_too_much.then_some(Shortage::Memory)) {
            return Err(unavailable(format_args!("publishers are blocked: {shortage}")));
        }
        cx.vhosts.accept_dead_letter_route(
            vhost,
            rights.user.as_deref().unwrap_or_default(),
            &grant,
            &mut draft,
        )?;
        let mut route = Route::default();
        cx.vhosts.route(vhost, draft.view(), &mut route)?;
        if route.queues.is_empty() {
            cx.vhosts.note_unroutable_request(vhost, draft.view());
        }
        draft.hide_blind_copies();
        let receipt = cx.vhosts.enqueue(&mut draft, &route.queues);
        let routed = !route.queues.is_empty();
        cx.totals.published += 1;
        cx.totals.unroutable_returned += u64::from(!routed);
        let answer = Answer::Published { routed, accepted: receipt.refusals == 0 };
        Ok(if receipt.is_journalled { Step::Durable(answer) } else { Step::Done(answer) })
    }
}

/// The messages of one answer.
#[derive(Debug)]
struct Bundle {
    messages: Vec<MessageReport>,
    size_bytes: usize,
    count: usize,
    max_body_bytes: usize,
}

impl Bundle {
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
        bundle: Bundle::new(count, max_body_bytes),
        held: Vec::new(),
    }))
}

/// Holds its messages until it has them all, so that a requeued one is not got again.
#[derive(Debug)]
struct Get {
    queue: QueueId,
    then: Settlement,
    bundle: Bundle,
    held: Vec<Position>,
}

impl Get {
    fn settle(&mut self, settlement: Settlement, desk: &mut Desk) {
        let outcome = match settlement {
            Settlement::Ack => Outcome::Ack,
            Settlement::Reject => Outcome::Reject,
            Settlement::Requeue => Outcome::Requeue(Return::Abandoned),
        };
        for position in self.held.drain(..) {
            desk.cx.vhosts.settle(self.queue, position, 1, outcome);
        }
    }
}

impl Job for Get {
    fn step(&mut self, desk: &mut Desk) -> Result {
        let vhosts = &mut desk.cx.vhosts;
        while !self.bundle.is_full() && vhosts.has_queue(self.queue) {
            match vhosts.prepare_get(self.queue) {
                Some(GetWait::Tick) => return Ok(Step::Yield),
                Some(GetWait::Disk) => return Ok(Step::Wait(None)),
                None => {}
            }
            let ready = vhosts.queue(self.queue).ready_messages();
            if ready > 0 {
                vhosts.witness_take(self.queue);
            }
            let is_found = vhosts.get(self.queue, |delivery| {
                self.held.push(delivery.position);
                self.bundle.add(
                    Found { delivery, due_in_ms: None, held_as: None, is_expired: false },
                    ready - 1,
                );
                Handover::AwaitsAck
            });
            if !is_found {
                break;
            }
        }
        self.settle(self.then, desk);
        let answer = self.bundle.take();
        Ok(if self.then == Settlement::Requeue {
            Step::Done(answer)
        } else {
            Step::Durable(answer)
        })
    }

    fn abort(&mut self, desk: &mut Desk) -> bool {
        self.settle(Settlement::Requeue, desk);
        true
    }
}

pub(super) fn browse(queue: QueueId, skip: u64, count: usize, max_body_bytes: usize) -> Step {
    Step::Start(Box::new(Browse {
        queue,
        cursor: Cursor::skipping(skip),
        passed: skip,
        bundle: Bundle::new(count, max_body_bytes),
    }))
}

#[derive(Debug)]
struct Browse {
    queue: QueueId,
    cursor: Cursor,
    passed: u64,
    bundle: Bundle,
}

impl Job for Browse {
    fn step(&mut self, desk: &mut Desk) -> Result {
        let vhosts = &mut desk.cx.vhosts;
        while !self.bundle.is_full() && vhosts.has_queue(self.queue) {
            let remaining = vhosts
                .queue(self.queue)
                .browsable_messages()
                .saturating_sub(self.passed)
                .saturating_sub(1);
            match vhosts.browse(self.queue, &mut self.cursor, |it| self.bundle.add(it, remaining)) {
                Browsed::Found(()) => self.passed += 1,
                Browsed::Reading => return Ok(Step::Wait(None)),
                Browsed::End => break,
            }
        }
        Ok(Step::Done(self.bundle.take()))
    }
}
