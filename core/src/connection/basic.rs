//! Class `basic`, on the receiving side: consuming, getting and settling.

use alloc::boxed::Box;
use core::ops::RangeInclusive;

use super::Context;
use super::channel::{Call, Channel, Mode};
use super::consumer::{Consumer, Prefetch};
use super::queue::wire_count;
use super::unacked::{Unacked, UnackedTags};
use crate::exception::{Result, raise};
use crate::marks::Mark;
use crate::queue::{Delivery, Handover, Outcome};
use crate::wire::*;

impl Call<'_> {
    pub(super) fn set_prefetch(&mut self, qos: BasicQos) -> Result {
        if qos.prefetch_size != 0 {
            raise!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size);
        }
        if qos.global {
            self.channel.prefetch.limit = qos.prefetch_count;
            self.channel.wake_consumers(self.cx);
        } else {
            self.channel.consumer_prefetch = qos.prefetch_count;
        }
        self.reply(BasicQosOk {});
        Ok(())
    }

    pub(super) fn consume(&mut self, consume: BasicConsume) -> Result {
        if self.channel.consumers.contains_key(consume.consumer_tag) {
            raise!(NotAllowed, "attempt to reuse consumer tag '{}'", consume.consumer_tag);
        }
        let limit = self.cx.config.max_consumers_per_channel;
        if self.channel.consumers.len() >= limit {
            raise!(NotAllowed, "reached maximum ({limit}) of consumers per channel");
        }
        let queue = self.queue_named(consume.queue)?;
        self.cx.vhosts.check_consumer(queue, consume.exclusive)?;
        let tag: Box<str> = match consume.consumer_tag {
            "" => self.cx.unique_name("amq.ctag-").into(),
            tag => tag.into(),
        };
        self.reply_unless(consume.no_wait, BasicConsumeOk { consumer_tag: &tag });
        let id = self.cx.consumers.insert(Consumer {
            connection: self.link.key,
            channel: self.channel.number,
            tag: tag.clone(),
            queue,
            no_ack: consume.no_ack,
            prefetch: Prefetch { limit: self.channel.consumer_prefetch, unacked: 0 },
            served_at: 0,
        });
        self.channel.consumers.insert(tag, id);
        self.cx.vhosts.add_consumer(queue, id, consume.exclusive);
        Ok(())
    }

    pub(super) fn cancel(&mut self, BasicCancel { consumer_tag, no_wait }: BasicCancel) {
        self.channel.cancel(consumer_tag, self.link, self.cx);
        self.reply_unless(no_wait, BasicCancelOk { consumer_tag });
    }

    /// Whether the message for `get` is on disk. It is then asked for.
    pub(super) fn must_read_for(&mut self, get: BasicGet) -> bool {
        let must_read =
            self.queue_named(get.queue).is_ok_and(|queue| self.cx.vhosts.must_read_head(queue));
        if must_read {
            Mark::GetWaitedForRead.hit();
        }
        must_read
    }

    pub(super) fn get(&mut self, get: BasicGet) -> Result {
        let queue = self.queue_named(get.queue)?;
        if !get.no_ack && self.cx.unacked.holds_back(self.channel.unacked.len()) {
            raise!(
                PreconditionFailed,
                "unacknowledged messages have filled their share of the memory limit {}",
                self.cx.config.memory_limit_bytes
            );
        }
        let ready = self.cx.vhosts.queue(queue).ready_messages();
        let Self { channel, link, cx } = self;
        let found = cx.vhosts.get(queue, |Delivery { position, message, redelivered }| {
            let unacked = Unacked { queue, position, consumer: None };
            let get_ok = BasicGetOk {
                delivery_tag: channel.unacked.issue((!get.no_ack).then_some(unacked)),
                redelivered,
                exchange: message.exchange(),
                routing_key: message.routing_key(),
                message_count: wire_count(ready - 1),
            };
            link.send(channel.number, get_ok);
            link.send_content(channel.number, message);
            if get.no_ack { Handover::Final } else { Handover::AwaitsAck }
        });
        if found && !get.no_ack {
            self.cx.unacked.add();
        }
        self.reply_unless(found, BasicGetEmpty::default());
        Ok(())
    }

    /// Handles an ack, a nack or a reject.
    #[inline]
    pub(super) fn acknowledge(&mut self, tag: u64, multiple: bool, outcome: Outcome) -> Result {
        let tags = self.channel.unacked.covered(tag, multiple)?;
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => {
                transaction.settle(self.channel.unacked.take(tags), outcome)
            }
            _ => self.channel.settle(tags, outcome, self.cx),
        }
        Ok(())
    }

    pub(super) fn recover(&mut self, requeue: bool) -> Result {
        if !requeue {
            raise!(NotImplemented, "requeue=false");
        }
        self.channel.settle(UnackedTags::ALL, Outcome::Requeue, self.cx);
        Ok(())
    }
}

impl Channel {
    #[inline]
    pub(super) fn settle(&mut self, tags: RangeInclusive<u64>, outcome: Outcome, cx: &mut Context) {
        for (_, entry) in self.unacked.take(tags) {
            entry.settle(outcome, &mut self.prefetch, cx);
        }
        self.wake_consumers(cx);
    }

    #[inline]
    pub(super) fn wake_consumers(&mut self, cx: &mut Context) {
        if !self.prefetch.is_full() {
            self.waiting.wake_all(cx);
        }
        if let Some(mut waiting) = cx.unacked.take_relieved() {
            waiting.wake_all(cx);
        }
    }
}

impl Unacked {
    /// Tells the queue, and gives the delivery's room back to its consumer and its channel.
    #[inline]
    pub(super) fn settle(self, outcome: Outcome, shared: &mut Prefetch, cx: &mut Context) {
        cx.vhosts.settle(self.queue, self.position, outcome);
        cx.unacked.remove();
        let Some(id) = self.consumer else { return };
        shared.unacked -= 1;
        if let Some(consumer) = cx.consumers.get_mut(id) {
            if consumer.prefetch.is_full() || cx.unacked.lets_go(id, consumer) {
                cx.vhosts.wake(self.queue, id);
            }
            consumer.prefetch.unacked -= 1;
        }
    }
}
