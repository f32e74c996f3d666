//! A client's side of one channel: what it remembers, and how it answers the broker.

use std::collections::VecDeque;

use leveret_core::wire::*;

pub(crate) use super::context::{Context, Names};
use super::encode;
use crate::scenario::Op;
use crate::scenario::op::{Consume, Reaction};

/// A channel's consumers ack once they have refused this many, so that every run ends.
const MAX_AUTOMATIC_REFUSALS: u32 = 100;

#[derive(Debug)]
struct Consumer {
    tag: String,
    no_ack: bool,
    then: Reaction,
    cancelled: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Channel {
    closing: bool,
    /// The last frame of an unfinished publish.
    kept_back: Vec<u8>,
    consumers: Vec<Consumer>,
    /// Consumers and the `no_ack` of gets, while the answer is awaited.
    consuming: VecDeque<Consumer>,
    getting: VecDeque<bool>,
    /// Delivery tags to settle, in order.
    outstanding: Vec<u64>,
    /// The tags settled in the open transaction, if the channel is transactional.
    uncommitted: Option<Vec<u64>>,
    automatic_refusals: u32,
}

impl Channel {
    /// Takes a step, or returns false if it must wait until the channel has closed.
    pub fn perform(&mut self, op: &Op, frame_max: usize, context: &mut Context<'_>) -> bool {
        if self.closing {
            return false;
        }
        context.out.append(&mut self.kept_back);
        self.remember(op);
        match op {
            Op::Publish(publish) => self.kept_back = encode::publish(publish, frame_max, context),
            Op::Cancel(cancel) => {
                let mut active: Vec<_> =
                    self.consumers.iter_mut().filter(|c| !c.cancelled).collect();
                let position = cancel.nth as usize % active.len().max(1);
                let consumer_tag = active.get_mut(position).map_or("unknown", |consumer| {
                    consumer.cancelled = true;
                    &consumer.tag
                });
                context.send(BasicCancel { consumer_tag, no_wait: cancel.no_wait });
            }
            Op::Ack(ack) => {
                if let Some(delivery_tag) = self.settle(ack.nth, ack.tag, ack.multiple) {
                    context.send(BasicAck { delivery_tag, multiple: ack.multiple });
                }
            }
            Op::Nack(nack) => {
                let (multiple, requeue) = (nack.multiple, nack.requeue);
                if let Some(delivery_tag) = self.settle(nack.nth, nack.tag, multiple) {
                    context.send(BasicNack { delivery_tag, multiple, requeue });
                }
            }
            Op::Reject(reject) => {
                if let Some(delivery_tag) = self.settle(reject.nth, reject.tag, false) {
                    context.send(BasicReject { delivery_tag, requeue: reject.requeue });
                }
            }
            _ => encode::request(op, context),
        }
        true
    }

    fn remember(&mut self, op: &Op) {
        match (op, &mut self.uncommitted) {
            (Op::CloseChannel(_), _) => self.closing = true,
            (Op::Consume(consume @ Consume { tag, no_ack, then, .. }), _) => {
                let consumer =
                    Consumer { tag: tag.clone(), no_ack: *no_ack, then: *then, cancelled: false };
                if encode::waits_for_tag(consume) {
                    self.consuming.push_back(consumer);
                } else {
                    self.consumers.push(consumer);
                }
            }
            (Op::Get(get), _) => self.getting.push_back(get.no_ack),
            (Op::Recover(_), _) => self.outstanding.clear(),
            (Op::SelectTx(_), None) => self.uncommitted = Some(Vec::new()),
            (Op::Commit(_), Some(tags)) => tags.clear(),
            (Op::Rollback(_), Some(tags)) => {
                self.outstanding.append(tags);
                self.outstanding.sort_unstable();
            }
            _ => {}
        }
    }

    /// Chooses the tag to send, and forgets what it settles.
    fn settle(&mut self, nth: u32, tag: Option<u64>, multiple: bool) -> Option<u64> {
        let position = nth as usize % self.outstanding.len().max(1);
        let tag = tag.or(self.outstanding.get(position).copied())?;
        let covered = |other: &mut u64| *other == tag || multiple && (*other < tag || tag == 0);
        let settled = self.outstanding.extract_if(.., covered);
        match &mut self.uncommitted {
            Some(tags) => tags.extend(settled),
            None => settled.for_each(drop),
        }
        Some(tag)
    }

    /// Answers a method from the broker. Returns whether the channel still exists.
    pub fn hear(&mut self, method: Method<'_>, context: &mut Context<'_>) -> bool {
        context.names.learn(method);
        match method {
            Method::ChannelClose(_) => {
                context.send(ChannelCloseOk {});
                return self.closing;
            }
            Method::ChannelCloseOk(_) => return false,
            _ if self.closing => {}
            Method::BasicConsumeOk(ok) => {
                let consumer = self.consuming.pop_front();
                self.consumers
                    .extend(consumer.map(|c| Consumer { tag: ok.consumer_tag.into(), ..c }));
            }
            Method::BasicCancel(cancel) => {
                if let Some(consumer) = self.consumer(cancel.consumer_tag) {
                    consumer.cancelled = true;
                }
            }
            Method::BasicGetEmpty(_) => drop(self.getting.pop_front()),
            Method::BasicGetOk(ok) => {
                let no_ack = self.getting.pop_front().unwrap_or(true);
                self.outstanding.extend((!no_ack).then_some(ok.delivery_tag));
            }
            Method::BasicDeliver(deliver) => self.react(deliver, context),
            _ => {}
        }
        true
    }

    fn consumer(&mut self, tag: &str) -> Option<&mut Consumer> {
        self.consumers.iter_mut().rfind(|consumer| consumer.tag == tag)
    }

    fn react(&mut self, deliver: BasicDeliver<'_>, context: &mut Context<'_>) {
        let Some(&mut Consumer { no_ack: false, then, .. }) = self.consumer(deliver.consumer_tag)
        else {
            return;
        };
        let delivery_tag = deliver.delivery_tag;
        if then == Reaction::Hold {
            return self.outstanding.push(delivery_tag);
        }
        context.out.append(&mut self.kept_back);
        if let Some(tags) = &mut self.uncommitted {
            tags.push(delivery_tag);
        }
        let requeue =
            then == Reaction::Requeue || then == Reaction::RequeueOnce && !deliver.redelivered;
        if (requeue || then == Reaction::Reject) && self.automatic_refusals < MAX_AUTOMATIC_REFUSALS
        {
            self.automatic_refusals += 1;
            context.send(BasicReject { delivery_tag, requeue });
        } else {
            context.send(BasicAck { delivery_tag, multiple: false });
        }
    }
}
