//! Delivering to a consumer on a channel.

use super::channel::Channel;
use super::state::ConnectionState;
use crate::ids::ConsumerId;
use crate::queue::{AckMode, Delivery};
use crate::session::consumers::{
    Consumer, ConsumerBlock, Consumers, OutputLimit, Prefetch, Unacked,
};
use crate::wire::BasicDeliver;

/// What keeps a consumer from taking a delivery, if anything.
#[inline]
pub(super) fn block(
    consumer: &Consumer,
    channel: &Channel,
    state: &ConnectionState,
    consumers: &Consumers,
    output_limit_bytes: usize,
) -> Option<ConsumerBlock> {
    let uncommitted = state.uncommitted_acks.as_ref().map_or(0, |it| it.count());
    if (Prefetch { unacked: consumer.prefetch.unacked + uncommitted, ..consumer.prefetch })
        .is_full()
    {
        Some(ConsumerBlock::OwnPrefetch)
    } else if channel.prefetch.is_full() && channel.reply_queue != Some(consumer.queue) {
        // As in RabbitMQ, this holds back even a consumer whose deliveries do not count.
        Some(ConsumerBlock::SharedPrefetch)
    } else if consumers.is_memory_short_for(consumer.prefetch.unacked) {
        Some(ConsumerBlock::Memory)
    } else {
        (state.output.len() > output_limit_bytes).then_some(ConsumerBlock::Output)
    }
}

/// Whether a delivery fits. If not, the consumer waits where the room will come from.
#[inline]
pub(super) fn has_room(
    id: ConsumerId,
    is_ranked: bool,
    channel: &mut Channel,
    state: &mut ConnectionState,
    consumers: &mut Consumers,
    output_limit: OutputLimit,
) -> bool {
    let consumer = &consumers[id];
    match block(consumer, channel, state, consumers, output_limit.bytes(state.woken)) {
        None => return true,
        Some(ConsumerBlock::OwnPrefetch) => {}
        Some(ConsumerBlock::SharedPrefetch) => channel.waiting.add(id, consumer, is_ranked),
        Some(ConsumerBlock::Memory) => consumers.wait_for_memory(id),
        Some(ConsumerBlock::Output) => state.waiting.add(id, consumer),
    }
    false
}

#[inline]
pub(super) fn deliver(
    id: ConsumerId,
    consumer: &mut Consumer,
    delivery: Delivery,
    channel: &mut Channel,
    state: &mut ConnectionState,
    now_ms: u64,
) -> AckMode {
    let Delivery { position, message, redelivered, .. } = delivery;
    let unacked =
        Unacked { queue: consumer.queue, position, count: 1, consumer: Some(id), since_ms: now_ms };
    let delivery_tag = channel.unacked.issue((!consumer.no_ack).then_some(unacked));
    let (exchange, routing_key) = (message.exchange(), message.routing_key());
    let before_bytes = state.output.len();
    BasicDeliver { consumer_tag: &consumer.tag, delivery_tag, redelivered, exchange, routing_key }
        .write(state.output.frames(), consumer.channel);
    state.send_delivered(consumer.channel, delivery);
    state.delivery_bytes += state.output.len() - before_bytes;
    state.deliveries += 1;
    consumer.served_at = state.deliveries;
    if consumer.no_ack {
        return AckMode::NoAck;
    }
    channel.watch_ack(delivery_tag, consumer.timeout_ms, now_ms, state);
    consumer.prefetch.unacked += 1;
    channel.prefetch.unacked += 1;
    AckMode::Manual
}
