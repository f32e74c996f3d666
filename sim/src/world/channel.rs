//! A client's side of one channel: what it remembers, and how it answers the broker.

use std::collections::VecDeque;

use leveret_core::wire::*;

pub(crate) use super::context::{Context, Names};
use super::encode;
use crate::scenario::Op;
use crate::scenario::op::{Consume, Reaction, Settled};

/// A channel's consumers ack once they have refused this many, so that every run ends.
const MAX_AUTOMATIC_REFUSALS: u32 = 100;

#[derive(Debug)]
struct Consumer {
    tag: String,
    no_ack: bool,
    then: Reaction,
    cancelled: bool,
}

/// A delivery to settle.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Delivery {
    tag: u64,
    message_id: Option<Vec<u8>>,
}

impl Delivery {
    /// Its content header is yet to come.
    fn new(tag: u64) -> Self {
        Self { tag, message_id: None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Channel {
    /// It sends only what steps say, and waits for nothing.
    is_manual: bool,
    closing: bool,
    /// The frames that an unfinished publish has not sent.
    kept_back: Vec<u8>,
    consumers: Vec<Consumer>,
    /// Consumers and the `no_ack` of gets, while the answer is awaited.
    consuming: VecDeque<Consumer>,
    getting: VecDeque<bool>,
    /// In the order of their tags.
    outstanding: VecDeque<Delivery>,
    /// The tag of the last delivery, until its content header has come.
    awaits_header: Option<u64>,
    /// What the open transaction has settled, if the channel is transactional.
    uncommitted: Option<Vec<Delivery>>,
    automatic_refusals: u32,
}

impl Channel {
    pub fn new(is_manual: bool) -> Self {
        Self { is_manual, ..Self::default() }
    }

    /// Takes a step, or returns false if it must wait until the channel has closed.
    pub fn perform(&mut self, op: &Op, frame_max: usize, context: &mut Context<'_>) -> bool {
        if self.closing && !self.is_manual {
            return false;
        } else if let Op::Continue(it) = op {
            let end = end_of_frames(&self.kept_back, it.frames);
            context.out.extend(self.kept_back.drain(..end));
            return true;
        } else if !self.is_manual {
            context.out.append(&mut self.kept_back);
        }
        self.remember(op);
        match op {
            Op::Publish(publish) => {
                let start = context.out.len();
                self.kept_back = encode::publish(publish, frame_max, context);
                let end = start + end_of_frames(&context.out[start..], publish.frames);
                self.kept_back.splice(..0, context.out.drain(end..));
            }
            Op::OpenChannel(_) | Op::CloseChannelOk(_) if !self.is_manual => {}
            Op::OpenChannel(_) => {
                *self = Self::new(true);
                context.send(ChannelOpen::default());
            }
            Op::CloseChannelOk(_) => context.send(ChannelCloseOk {}),
            Op::Cancel(cancel) if let Some(tag) = &cancel.tag => {
                let consumer_tag = &context.names.resolve(tag).to_owned();
                self.consumer(consumer_tag).into_iter().for_each(|it| it.cancelled = true);
                context.send(BasicCancel { consumer_tag, no_wait: cancel.no_wait });
            }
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
                if let Some(delivery_tag) = self.settle(op, ack.multiple) {
                    context.send(BasicAck { delivery_tag, multiple: ack.multiple });
                }
            }
            Op::Nack(nack) => {
                let (multiple, requeue) = (nack.multiple, nack.requeue);
                if let Some(delivery_tag) = self.settle(op, multiple) {
                    context.send(BasicNack { delivery_tag, multiple, requeue });
                }
            }
            Op::Reject(reject) => {
                if let Some(delivery_tag) = self.settle(op, false) {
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
                self.outstanding.extend(tags.drain(..));
                self.outstanding.make_contiguous().sort_unstable();
            }
            _ => {}
        }
    }

    /// Chooses the tag to send, and forgets what it settles.
    fn settle(&mut self, op: &Op, multiple: bool) -> Option<u64> {
        let tag = self.tag_of(op)?;
        let up_to = |last| self.outstanding.partition_point(|it| it.tag <= last);
        let covered = match (multiple, tag) {
            (true, 0) => 0..self.outstanding.len(),
            (true, _) => 0..up_to(tag),
            (false, _) => up_to(tag.saturating_sub(1))..up_to(tag),
        };
        let settled = self.outstanding.drain(covered);
        match &mut self.uncommitted {
            Some(tags) => tags.extend(settled),
            None => settled.for_each(drop),
        }
        Some(tag)
    }

    fn delivery_of(&self, message_id: &[u8]) -> Option<&Delivery> {
        self.outstanding.iter().find(|it| it.message_id.as_deref() == Some(message_id))
    }

    fn tag_of(&self, op: &Op) -> Option<u64> {
        Some(match op.settled()? {
            Settled::Tag(tag) => tag,
            Settled::Nth(nth) => {
                self.outstanding[(nth as usize).checked_rem(self.outstanding.len())?].tag
            }
            Settled::Message(id) => self.delivery_of(id.as_bytes())?.tag,
        })
    }

    /// If `op` settles an outstanding delivery, the name for it that depends least on other steps.
    pub fn name_delivery(&self, op: &Op) -> Option<Settled> {
        let tag = self.tag_of(op)?;
        let nth = self.outstanding.binary_search_by_key(&tag, |it| it.tag).ok()?;
        let id = self.outstanding[nth].message_id.as_deref();
        let id = id.filter(|id| self.delivery_of(id).is_some_and(|first| first.tag == tag));
        Some(match id.map(str::from_utf8) {
            Some(Ok(id)) => Settled::Message(id.into()),
            _ => Settled::Nth(nth as u32),
        })
    }

    pub fn hear_header(&mut self, message_id: Option<&[u8]>) {
        let tag = self.awaits_header.take();
        if let Some(delivery) = self.outstanding.back_mut().filter(|it| Some(it.tag) == tag) {
            delivery.message_id = message_id.map(Vec::from);
        }
    }

    fn hold(&mut self, tag: u64) {
        self.outstanding.push_back(Delivery::new(tag));
        self.awaits_header = Some(tag);
    }

    /// Answers a method from the broker. Returns whether the channel still exists.
    pub fn hear(&mut self, method: Method<'_>, context: &mut Context<'_>) -> bool {
        context.names.learn(method);
        match method {
            Method::ChannelClose(_) => {
                if !self.is_manual {
                    context.send(ChannelCloseOk {});
                }
                return self.closing || self.is_manual;
            }
            Method::ChannelCloseOk(_) => return self.is_manual,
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
            Method::BasicGetOk(ok) if self.getting.pop_front() == Some(false) => {
                self.hold(ok.delivery_tag);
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
            return self.hold(delivery_tag);
        }
        context.out.append(&mut self.kept_back);
        if let Some(tags) = &mut self.uncommitted {
            tags.push(Delivery::new(delivery_tag));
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

/// Where the first `count` of some whole frames end, or all of them.
fn end_of_frames(frames: &[u8], count: Option<u32>) -> usize {
    let next = |&start: &usize| {
        Some(start + Frame::parse(&frames[start..], usize::MAX).ok()??.size_bytes())
    };
    let end = count.and_then(|count| std::iter::successors(Some(0), next).nth(count as usize));
    end.unwrap_or(frames.len())
}
