//! A consumer, and what can hold it back: its own prefetch, its channel's, its connection's
//! unwritten output, and the broker's memory.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::mem;

use super::channel::Channel;
use super::link::Link;
use super::unacked::Unacked;
use super::{ConnectionKey, Context};
use crate::host::Config;
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::queue::{ConsumerId, Delivery, Handover, Terms};
use crate::vhost::QueueId;
use crate::wire::{BasicDeliver, OwnedTable};

/// A limit on unacked deliveries, and how many there are. A limit of zero is none.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Prefetch {
    pub limit: u16,
    pub unacked: u64,
}

impl Prefetch {
    #[inline]
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.unacked >= self.limit.into()
    }
}

#[derive(Debug)]
pub(crate) struct Consumer {
    pub(super) connection: ConnectionKey,
    pub(super) channel: u16,
    pub(super) tag: Box<str>,
    pub(super) queue: QueueId,
    pub(super) no_ack: bool,
    pub(super) terms: Terms,
    /// Its queue has a single active consumer, which one of higher priority replaces.
    pub(super) can_be_outranked: bool,
    pub(super) prefetch: Prefetch,
    pub(super) timeout_ms: Option<u64>,
    /// The connection's count of deliveries when this consumer had its last.
    pub(super) served_at: u64,
    /// Only to be shown.
    pub(super) arguments: OwnedTable,
}

/// Why a consumer can take no delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holdup {
    Output,
    Memory,
    SharedPrefetch,
    OwnPrefetch,
}

impl Consumer {
    #[inline]
    pub(super) fn holdup(
        &self,
        channel: &Channel,
        link: &Link,
        unacked: &UnackedShare,
        high_water_bytes: usize,
    ) -> Option<Holdup> {
        if self.prefetch.is_full() {
            Some(Holdup::OwnPrefetch)
        } else if channel.prefetch.is_full() && channel.reply_queue != Some(self.queue) {
            // As in RabbitMQ, this holds back even a consumer whose deliveries do not count.
            Some(Holdup::SharedPrefetch)
        } else if unacked.holds_back(self.prefetch.unacked) {
            Some(Holdup::Memory)
        } else {
            (link.output.len() > high_water_bytes).then_some(Holdup::Output)
        }
    }

    /// Whether a delivery fits. If not, the consumer waits where the room will come from.
    #[inline]
    pub(super) fn has_room(
        &self,
        id: ConsumerId,
        channel: &mut Channel,
        link: &mut Link,
        unacked: &mut UnackedShare,
        high_water_bytes: usize,
    ) -> bool {
        match self.holdup(channel, link, unacked, high_water_bytes) {
            None => return true,
            Some(Holdup::OwnPrefetch) => {}
            Some(Holdup::SharedPrefetch) => channel.waiting.enter(id, self),
            Some(Holdup::Memory) => {
                Mark::UnackedShareReached.hit();
                unacked.waiting.enter(id, self);
            }
            Some(Holdup::Output) => link.waiting.enter(id, self),
        }
        false
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        id: ConsumerId,
        delivery: Delivery,
        channel: &mut Channel,
        link: &mut Link,
        now_ms: u64,
    ) -> Handover {
        let Delivery { position, message, redelivered, .. } = delivery;
        let unacked =
            Unacked { queue: self.queue, position, count: 1, consumer: Some(id), since_ms: now_ms };
        let delivery_tag = channel.unacked.issue((!self.no_ack).then_some(unacked));
        let (exchange, routing_key) = (message.exchange(), message.routing_key());
        let before_bytes = link.output.len();
        BasicDeliver { consumer_tag: &self.tag, delivery_tag, redelivered, exchange, routing_key }
            .write(link.output.frames(), self.channel);
        link.send_delivered(self.channel, delivery);
        link.delivery_bytes += link.output.len() - before_bytes;
        link.deliveries += 1;
        self.served_at = link.deliveries;
        if self.no_ack {
            return Handover::Final;
        }
        channel.watch_ack(delivery_tag, self.timeout_ms, now_ms, link);
        self.prefetch.unacked += 1;
        channel.prefetch.unacked += 1;
        Handover::AwaitsAck
    }
}

impl Context {
    /// Lets a single active consumer that is outranked, and holds nothing, make way and stand by.
    pub(super) fn replace_active_consumer(&mut self, queue: QueueId) {
        // It may itself outrank its successor, if the one that it made way for has gone.
        while let Some(id) = self.vhosts.queue(queue).outranked_consumer()
            && self.consumers[id].prefetch.unacked == 0
        {
            self.vhosts.remove_consumer(queue, id);
            self.vhosts.add_consumer(queue, id, self.consumers[id].terms);
        }
    }
}

/// Consumers that wait for room which they share. The one served longest ago is woken first, so
/// that a busy queue cannot starve a quiet one.
#[derive(Debug, Default)]
pub(super) struct WaitingRoom(BTreeSet<(u64, ConsumerId)>);

impl WaitingRoom {
    fn enter(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.0.insert((consumer.served_at, id));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Says whether the consumer was waiting here.
    pub fn leave(&mut self, id: ConsumerId, consumer: &Consumer) -> bool {
        self.0.remove(&(consumer.served_at, id))
    }

    #[inline]
    pub fn wake_all(&mut self, cx: &mut Context) {
        if !self.0.is_empty() {
            for (_, id) in mem::take(&mut self.0) {
                cx.vhosts.wake(cx.consumers[id].queue, id);
            }
        }
    }
}

/// The memory that unacked deliveries take, which no paging can free. It gets a quarter of the
/// limit; beyond that only consumers with few of them are served.
#[derive(Debug)]
pub(super) struct UnackedShare {
    count: usize,
    max_count: usize,
    charge: Charge,
    pub waiting: WaitingRoom,
}

impl UnackedShare {
    /// At worst, a run of its own in a channel's map, whose nodes are half empty.
    const ENTRY_BYTES: usize = 2 * size_of::<(u64, Unacked)>();
    const FEW: u64 = 16;

    pub fn new(config: &Config, meter: &Meter) -> Self {
        let max_count = config.memory_limit_bytes / 4 / Self::ENTRY_BYTES;
        Self { count: 0, max_count, charge: meter.charge(0), waiting: WaitingRoom::default() }
    }

    /// Whether a receiver that has `held` unacked deliveries may get no more.
    #[inline]
    pub fn holds_back(&self, held: u64) -> bool {
        self.count >= self.max_count && held >= Self::FEW
    }

    #[inline]
    pub fn add(&mut self) {
        self.count += 1;
        self.charge.set(self.count * Self::ENTRY_BYTES);
    }

    #[inline]
    pub fn remove(&mut self, count: u64) {
        self.count -= count as usize;
        self.charge.set(self.count * Self::ENTRY_BYTES);
    }

    /// Whether a consumer that is about to settle `count` deliveries need wait here no longer.
    #[inline]
    pub fn lets_go(&mut self, id: ConsumerId, consumer: &Consumer, count: u64) -> bool {
        (Self::FEW..Self::FEW + count).contains(&consumer.prefetch.unacked)
            && self.waiting.leave(id, consumer)
    }

    /// The waiting consumers, once there is room for them.
    #[inline]
    pub fn take_relieved(&mut self) -> Option<WaitingRoom> {
        (self.count < self.max_count && !self.waiting.0.is_empty())
            .then(|| mem::take(&mut self.waiting))
    }
}
