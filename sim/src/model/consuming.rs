//! Consumers, deliveries and their settlement.

use leveret_core::wire::*;

use super::code::*;
use super::{ChannelId, ConsumerId, Mode, Model, Owed, Peek, QueueId, Reply, Ruling, State};
use super::{reply, require};

#[derive(Debug)]
pub(crate) struct Consumer<'a> {
    pub channel: ChannelId,
    pub tag: &'a str,
    pub queue: QueueId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub unacked: usize,
}

/// Where a delivery comes from and goes to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Handover {
    pub queue: QueueId,
    pub channel: ChannelId,
    /// `None` for a get.
    pub consumer: Option<ConsumerId>,
    pub no_ack: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Unacked {
    queue: QueueId,
    position: usize,
    consumer: Option<ConsumerId>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Outcome {
    Ack,
    Reject,
    Requeue,
}

impl<'a> Model<'a> {
    /// The limit that keeps a consumer from another delivery, if any does.
    pub fn full_prefetch(&self, id: ConsumerId) -> Option<u16> {
        let consumer = &self.consumers[id];
        let channel = &self.channels[consumer.channel];
        [(consumer.prefetch, consumer.unacked), (channel.shared_prefetch, channel.shared_unacked)]
            .into_iter()
            .find(|&(limit, unacked)| !consumer.no_ack && limit > 0 && unacked >= limit.into())
            .map(|(limit, _)| limit)
    }

    /// Follows a delivery that the checkers have accepted.
    pub fn deliver(&mut self, handover: Handover, position: usize, tag: u64) {
        let Handover { queue, channel, consumer, no_ack } = handover;
        if no_ack {
            return self.queues[queue].deliver(position, State::Gone("delivered with no-ack"));
        }
        self.queues[queue].deliver(position, State::Unacked(channel));
        self.channels[channel].unacked.insert(tag, Unacked { queue, position, consumer });
        if let Some(consumer) = consumer {
            self.consumers[consumer].unacked += 1;
            self.channels[channel].shared_unacked += 1;
        }
    }

    pub(super) fn set_prefetch(&mut self, id: ChannelId, qos: BasicQos) -> Ruling<Owed<'a>> {
        require(qos.prefetch_size == 0, NOT_IMPLEMENTED, "a prefetch cannot be in bytes")?;
        let channel = &mut self.channels[id];
        if qos.global {
            channel.shared_prefetch = qos.prefetch_count;
        } else {
            channel.consumer_prefetch = qos.prefetch_count;
            channel.shared_prefetch = 0;
        }
        reply("basic.qos-ok")
    }

    pub(super) fn consume(
        &mut self,
        id: ChannelId,
        consume: BasicConsume<'a>,
        peek: Peek<'_, 'a>,
    ) -> Ruling<Owed<'a>> {
        let channel = &self.channels[id];
        let tag = match (
            consume.consumer_tag,
            consume.consumer_tag.is_empty().then(|| peek(channel.number)),
        ) {
            (_, Some(Some(Method::BasicConsumeOk(ok)))) => ok.consumer_tag,
            (tag, _) => tag,
        };
        require(!channel.consumers.contains_key(tag), NOT_ALLOWED, "the tag is in use")?;
        let has_room = channel.consumers.len() < self.recording.config.max_consumers_per_channel;
        require(has_room, NOT_ALLOWED, "the channel has all the consumers that it may")?;
        let queue = self.existing_queue(id, consume.queue)?;
        let BasicConsume { no_ack, exclusive, .. } = consume;
        let mut others = self.queues[queue].consumers.iter();
        let shares = others.all(|&other| !exclusive && !self.consumers[other].exclusive);
        require(shares, ACCESS_REFUSED, "an exclusive consumer has no company")?;

        let (consumer, prefetch) = (self.consumers.len(), channel.consumer_prefetch);
        self.consumers.push(Consumer {
            channel: id,
            tag,
            queue,
            no_ack,
            exclusive,
            prefetch,
            unacked: 0,
        });
        self.channels[id].consumers.insert(tag, consumer);
        self.queues[queue].consumers.push(consumer);
        Reply { subject: Some(tag.into()), ..Reply::of("basic.consume-ok") }.unless(consume.no_wait)
    }

    pub(super) fn cancel(&mut self, id: ChannelId, cancel: BasicCancel<'a>) -> Ruling<Owed<'a>> {
        if let Some(&consumer) = self.channels[id].consumers.get(cancel.consumer_tag) {
            self.remove_consumer(consumer);
        }
        let subject = Some(cancel.consumer_tag.into());
        Reply { subject, ..Reply::of("basic.cancel-ok") }.unless(cancel.no_wait)
    }

    pub(super) fn remove_consumer(&mut self, id: ConsumerId) {
        let Consumer { channel, tag, queue: queue_id, .. } = self.consumers[id];
        self.channels[channel].consumers.remove(tag);
        let queue = &mut self.queues[queue_id];
        queue.consumers.retain(|&other| other != id);
        if queue.auto_delete && queue.consumers.is_empty() {
            self.remove_queue(queue_id);
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        id: ChannelId,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Ruling<Owed<'a>> {
        let channel = &mut self.channels[id];
        let everything = multiple && tag == 0;
        let known = everything || channel.unacked.contains_key(&tag);
        require(known, PRECONDITION_FAILED, "no such delivery is outstanding")?;
        let tags = if multiple { 0 } else { tag }..=if everything { u64::MAX } else { tag };
        let covered: Vec<_> = channel.unacked.extract_if(tags, |_, _| true).collect();
        for (tag, unacked) in covered {
            if self.channels[id].mode == Mode::Transaction {
                self.channels[id].uncommitted_acks.push((tag, unacked, outcome));
            } else {
                self.settle(id, unacked, outcome);
            }
        }
        Ok(Owed::Nothing)
    }

    pub(super) fn recover(
        &mut self,
        id: ChannelId,
        requeue: bool,
        no_wait: bool,
    ) -> Ruling<Owed<'a>> {
        require(requeue, NOT_IMPLEMENTED, "a recover must requeue")?;
        self.requeue_all(id);
        Reply::of("basic.recover-ok").unless(no_wait)
    }

    pub(super) fn requeue_all(&mut self, id: ChannelId) {
        for unacked in std::mem::take(&mut self.channels[id].unacked).into_values() {
            self.settle(id, unacked, Outcome::Requeue);
        }
    }

    pub(super) fn settle(&mut self, id: ChannelId, unacked: Unacked, outcome: Outcome) {
        if let Some(consumer) = unacked.consumer {
            self.consumers[consumer].unacked -= 1;
            self.channels[id].shared_unacked -= 1;
        }
        let state = match outcome {
            Outcome::Ack => State::Gone("acknowledged"),
            Outcome::Reject => State::Gone("rejected"),
            Outcome::Requeue => State::Ready,
        };
        self.queues[unacked.queue].set_state(unacked.position, state);
    }
}
