//! A consumer, and the three things that can hold it back: its own prefetch, its channel's, and
//! its connection's unwritten output.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::mem;

use super::channel::Channel;
use super::link::Link;
use super::unacked::Unacked;
use super::{ConnectionKey, Context};
use crate::host::Config;
use crate::queue::{ConsumerId, Delivery, Handover};
use crate::vhost::QueueId;
use crate::wire::BasicDeliver;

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
    pub(super) prefetch: Prefetch,
    /// The connection's count of deliveries when this consumer had its last.
    pub(super) served_at: u64,
}

impl Consumer {
    /// Whether a delivery fits. If not, the consumer waits where the room will come from.
    #[inline]
    pub(super) fn has_room(
        &self,
        id: ConsumerId,
        channel: &mut Channel,
        link: &mut Link,
        config: &Config,
    ) -> bool {
        if self.prefetch.is_full() {
            false
        } else if !self.no_ack && channel.prefetch.is_full() {
            channel.waiting.enter(id, self);
            false
        } else if link.output.len() > config.output_high_water_bytes {
            link.waiting.enter(id, self);
            false
        } else {
            true
        }
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        id: ConsumerId,
        delivery: Delivery,
        channel: &mut Channel,
        link: &mut Link,
    ) -> Handover {
        let Delivery { position, message, redelivered } = delivery;
        let unacked = Unacked { queue: self.queue, position, consumer: Some(id) };
        let delivery_tag = channel.unacked.issue((!self.no_ack).then_some(unacked));
        let (exchange, routing_key) = (message.exchange(), message.routing_key());
        let before_bytes = link.output.len();
        BasicDeliver { consumer_tag: &self.tag, delivery_tag, redelivered, exchange, routing_key }
            .write(link.output.frames(), self.channel);
        link.send_content(self.channel, message);
        link.delivery_bytes += link.output.len() - before_bytes;
        link.deliveries += 1;
        self.served_at = link.deliveries;
        if self.no_ack {
            return Handover::Final;
        }
        self.prefetch.unacked += 1;
        channel.prefetch.unacked += 1;
        Handover::AwaitsAck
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

    pub fn leave(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.0.remove(&(consumer.served_at, id));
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
