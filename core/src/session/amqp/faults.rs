//! Injecting the faults that [`Chaos`](crate::chaos::Chaos) chooses for publishes and acks.

use super::channel::{Channel, Mode};
use super::publish_wait::end_shortage_notice;
use super::state::{ConnectionState, PendingFault};
use crate::context::Context;
use crate::host::Event;
use crate::host::manage::Fault;
use crate::ids::QueueId;
use crate::session::consumers::Consumers;
use crate::wire::ConnectionBlocked;

/// How long a publisher is blocked, or a confirm is late.
const HOLD_MS: u64 = 250;

/// Draws a fault for the publish that has just been routed. Says whether its message is gone.
#[cold]
pub(super) fn draw_for_publish(
    queues: &[QueueId],
    channel: &mut Channel,
    state: &mut ConnectionState,
    cx: &mut Context,
) -> bool {
    let Context { chaos: Some(chaos), engine, now, .. } = cx else { return false };
    let (confirms, has_storage) =
        (matches!(channel.mode, Mode::Confirm(_)), engine.log().has_disk());
    let mut drawn = None;
    for queue in queues.iter().filter_map(|&id| engine.topology().shown_queue_name(id)) {
        let applies = |fault: Fault| {
            drawn.is_none()
                && (confirms || !fault.needs_confirms())
                && (has_storage || fault != Fault::Crash)
        };
        if let Some((fault, nth)) = chaos.draw(false, queue, applies) {
            drawn = Some((fault, nth, queue.into()));
        }
    }
    let Some((fault, nth, queue)) = drawn else { return false };
    let until_ms = now.monotonic_ms + HOLD_MS;
    chaos.wants_crash |= fault == Fault::Crash;
    state.fault = match fault {
        Fault::DropBeforePublish | Fault::DropBeforeConfirm | Fault::Crash => {
            Some(PendingFault::Cut)
        }
        Fault::DropAfterConfirm => Some(PendingFault::CutAfterReplies),
        Fault::DelayConfirm => Some(PendingFault::HoldReplies { until_ms }),
        Fault::Block => Some(PendingFault::Block { until_ms }),
        Fault::Nack | Fault::Redeliver | Fault::CancelConsumer => None,
    };
    match (fault, &mut channel.mode) {
        (Fault::Nack, Mode::Confirm(confirms)) => confirms.record(Default::default(), false),
        (Fault::Block, _) if state.capabilities.connection_blocked => {
            end_shortage_notice(state);
            state.send(0, ConnectionBlocked { reason: "chaos" })
        }
        _ => {}
    }
    cx.actions.log(Event::Fault { fault, queue, nth });
    matches!(fault, Fault::DropBeforePublish | Fault::Nack)
}

/// Draws a fault for an ack. Says whether the ack is lost.
#[cold]
pub(super) fn draw_for_ack(
    tag: u64,
    channel: &mut Channel,
    state: &mut ConnectionState,
    consumers: &mut Consumers,
    cx: &mut Context,
) -> bool {
    let Context { chaos: Some(chaos), engine, .. } = cx else { return false };
    let Some(entry) = channel.unacked.get(tag) else { return false };
    let Some(queue) = engine.topology().shown_queue_name(entry.queue) else { return false };
    let consumer = entry
        .consumer
        .filter(|&id| consumers.get(id).is_some())
        .filter(|_| state.capabilities.consumer_cancel_notify);
    let Some((fault, nth)) =
        chaos.draw(true, queue, |fault| fault == Fault::Redeliver || consumer.is_some())
    else {
        return false;
    };
    let queue = queue.into();
    cx.actions.log(Event::Fault { fault, queue, nth });
    match consumer.filter(|_| fault == Fault::CancelConsumer) {
        Some(id) => channel.cancel_and_notify(id, state, consumers, &mut cx.engine),
        None => state.fault = Some(PendingFault::Cut),
    }
    fault == Fault::Redeliver
}
