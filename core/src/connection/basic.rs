//! Class `basic`, on the receiving side: consuming, getting and settling.

use alloc::boxed::Box;
use core::ops::RangeInclusive;

use super::Context;
use super::channel::{Call, Channel, Mode};
use super::consumer::{Consumer, Prefetch};
use super::link::Link;
use super::queue::wire_count;
use super::reply_to::PSEUDO_QUEUE;
use super::unacked::{Unacked, UnackedTags};
use crate::access::Right;
use crate::arguments::Arguments;
use crate::exception::{Result, raise};
use crate::host::manage::ConsumerReport;
use crate::marks::Mark;
use crate::queue::{Delivery, Handover, Outcome, QueueType, Terms};
use crate::vhost::{GetWait, QueueId};
use crate::wire::*;

impl Call<'_> {
    pub(super) fn set_prefetch(&mut self, qos: BasicQos) -> Result {
        if qos.prefetch_size != 0 {
            raise!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size);
        }
        if qos.global {
            self.channel.prefetch.limit = qos.prefetch_count;
        } else {
            // As in RabbitMQ, this also lifts the shared limit.
            (self.channel.consumer_prefetch, self.channel.prefetch.limit) = (qos.prefetch_count, 0);
        }
        self.channel.wake_consumers(self.cx);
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
        let (queue, priority, timeout_ms) = match consume.queue {
            PSEUDO_QUEUE => (self.open_reply_queue(consume)?, 0, None),
            _ => self.admit_consumer(consume)?,
        };
        self.cx.consumers_started += 1;
        let terms = Terms {
            exclusive: consume.exclusive || consume.queue == PSEUDO_QUEUE,
            priority,
            serial: self.cx.consumers_started,
        };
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
            terms,
            can_be_outranked: self.cx.vhosts.queue(queue).replaces_active_consumer(),
            prefetch: Prefetch { limit: self.channel.consumer_prefetch, unacked: 0 },
            timeout_ms,
            served_at: 0,
            arguments: Some(consume.arguments)
                .filter(|it| it.as_bytes().len() <= ConsumerReport::MAX_ARGUMENT_BYTES)
                .unwrap_or_default()
                .to_owned(),
        });
        self.channel.consumers.insert(tag, id);
        self.cx.vhosts.add_consumer(queue, id, terms);
        self.cx.replace_active_consumer(queue);
        Ok(())
    }

    /// The queue for a new consumer, its priority, and its ack timeout.
    fn admit_consumer(&self, consume: BasicConsume) -> Result<(QueueId, i64, Option<u64>)> {
        let id = self.queue_named(consume.queue, Right::Read)?;
        let subject = &self.cx.vhosts.queue_resource(id);
        let arguments = Arguments { table: consume.arguments, subject };
        if arguments.has("x-stream-offset") {
            return Err(arguments.invalid("x-stream-offset", "streams are not implemented"));
        }
        let priority = arguments.integer("x-priority", i64::MIN..=i64::MAX)?.unwrap_or(0);
        let timeout_ms = self.ack_timeout_ms(id, arguments.duration_ms("x-consumer-timeout", 0)?);
        if self.cx.vhosts.queue(id).kind() == QueueType::Quorum && self.channel.prefetch.limit > 0 {
            raise!(NotImplemented, "{subject} does not support global qos");
        }
        self.cx.vhosts.check_consumer(id, consume.exclusive)?;
        Ok((id, priority, timeout_ms))
    }

    /// The consumer's timeout, or else the queue's, or else the broker's. Zero turns it off.
    fn ack_timeout_ms(&self, queue: QueueId, own_ms: Option<u64>) -> Option<u64> {
        let queue_ms = self.cx.vhosts.queue(queue).consumer_timeout_ms();
        own_ms.or(queue_ms).or(self.cx.config.consumer_timeout_ms).filter(|&ms| ms > 0)
    }

    pub(super) fn cancel(&mut self, BasicCancel { consumer_tag, no_wait }: BasicCancel) {
        self.channel.cancel(consumer_tag, self.link, self.cx);
        self.reply_unless(no_wait, BasicCancelOk { consumer_tag });
    }

    /// Whether the message for `get` is on disk, or behind others that must be dropped first.
    pub(super) fn must_read_for(&mut self, get: BasicGet) -> bool {
        let queue = self.queue_named(get.queue, Right::Read).ok();
        let wait = queue.and_then(|queue| self.cx.vhosts.prepare_get(queue));
        self.cx.vhosts.testify(&mut self.cx.actions);
        if wait.is_some() {
            Mark::GetWaitedForRead.hit();
            self.cx.wants_tick |= wait == Some(GetWait::Tick);
        }
        wait.is_some()
    }

    pub(super) fn get(&mut self, get: BasicGet) -> Result {
        let queue = self.queue_named(get.queue, Right::Read)?;
        if !get.no_ack && self.cx.unacked.holds_back(self.channel.unacked.len()) {
            raise!(
                PreconditionFailed,
                "unacknowledged messages have filled their share of the memory limit {}",
                self.cx.config.memory_limit_bytes
            );
        }
        let ready = self.cx.vhosts.queue(queue).ready_messages();
        let (timeout_ms, now_ms) =
            (self.ack_timeout_ms(queue, None).filter(|_| !get.no_ack), self.cx.now.monotonic_ms);
        let Self { channel, link, cx } = self;
        let found = cx.vhosts.get(queue, |delivery| {
            let Delivery { position, message, redelivered, .. } = delivery;
            let unacked = Unacked { queue, position, count: 1, consumer: None, since_ms: now_ms };
            let get_ok = BasicGetOk {
                delivery_tag: channel.unacked.issue((!get.no_ack).then_some(unacked)),
                redelivered,
                exchange: message.exchange(),
                routing_key: message.routing_key(),
                message_count: wire_count(ready - 1),
            };
            link.send(channel.number, get_ok);
            link.send_delivered(channel.number, delivery);
            channel.watch_ack(get_ok.delivery_tag, timeout_ms, now_ms, link);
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
        if self.cx.chaos.is_some() && outcome == Outcome::Ack && self.strike_ack(tag) {
            return Ok(());
        }
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => {
                transaction.settle(self.channel.unacked.lend(tags), outcome)
            }
            _ => self.channel.settle(tags, outcome, self.cx),
        }
        Ok(())
    }

    pub(super) fn recover(&mut self, requeue: bool) -> Result {
        if !requeue {
            raise!(NotImplemented, "requeue=false");
        }
        self.channel.settle(UnackedTags::ALL, self.link.abandonment(), self.cx);
        Ok(())
    }
}

impl Channel {
    #[inline]
    pub(super) fn watch_ack(
        &mut self,
        tag: u64,
        timeout_ms: Option<u64>,
        now_ms: u64,
        link: &mut Link,
    ) {
        if let Some(timeout_ms) = timeout_ms {
            let deadline_ms = self.unacked.timeouts.start(tag, timeout_ms, now_ms);
            link.ack_check_ms =
                Some(link.ack_check_ms.map_or(deadline_ms, |ms| ms.min(deadline_ms)));
        }
    }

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
    /// Tells the queue, and gives the deliveries' room back to their consumer and their channel.
    #[inline]
    pub(super) fn settle(self, outcome: Outcome, shared: &mut Prefetch, cx: &mut Context) {
        cx.vhosts.settle(self.queue, self.position, self.count, outcome);
        cx.unacked.remove(self.count);
        let Some(id) = self.consumer else { return };
        shared.unacked -= self.count;
        if let Some(consumer) = cx.consumers.get_mut(id) {
            if consumer.prefetch.is_full() || cx.unacked.lets_go(id, consumer, self.count) {
                cx.vhosts.wake(self.queue, id);
            }
            consumer.prefetch.unacked -= self.count;
            if consumer.can_be_outranked && cx.vhosts.has_queue(self.queue) {
                cx.replace_active_consumer(self.queue);
            }
        }
    }
}
