//! Notes which features meet in each operation on a message. It judges nothing.

use std::collections::BTreeMap;

use leveret_core::QueueEvent;
use leveret_core::manage::Request;
use leveret_core::wire::Properties;

use super::{Checker, Delivery, Seen, entry};
use crate::model::Feature::{self, *};
use crate::model::{Arguments, Features, MessageId, Mode, Model, QueueId, State};
use crate::violation::Verdict;

#[derive(Default)]
pub(super) struct PairFinder<'a> {
    queues: Vec<QueueView<'a>>,
    messages: Vec<Option<Features>>,
}

#[derive(Default)]
struct QueueView<'a> {
    /// How many of the queue's changes and copies have been looked at.
    changes: usize,
    copies: usize,
    /// How many copies there had been at the last restart.
    recovered: usize,
    /// The features of the receiver of each unacked copy.
    receivers: BTreeMap<usize, Features>,
    /// The arguments that were last in effect, and their features.
    arguments: (Arguments<'a>, Features),
}

impl<'a> Checker<'a> for PairFinder<'a> {
    fn check(&mut self, model: &Model<'a>, seen: &Seen<'_, 'a>) -> Verdict {
        match *seen {
            Seen::Delivery(delivery) => {
                self.catch_up(model, delivery.target.queue);
                self.note_delivery(model, delivery);
            }
            Seen::QueueEvent { queue, event } => {
                self.catch_up(model, queue);
                if let Some((operation, position)) = subject(model, queue, event) {
                    self.note(model, (queue, position), operation, Features::default());
                }
            }
            Seen::Recovering(_) | Seen::Idle(_) => {
                (0..model.engine.queues().len()).for_each(|id| self.catch_up(model, id))
            }
            Seen::Recovered { snapshot, .. } => {
                for copy in snapshot.survivors(&model.engine).into_keys() {
                    self.note(model, copy, Restart, Features::default());
                }
                for (view, queue) in self.queues.iter_mut().zip(model.engine.queues()) {
                    (view.changes, view.recovered) = (queue.changes().len(), view.copies);
                    view.receivers.clear();
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl<'a> PairFinder<'a> {
    /// Notes the operations that no observation announces: publishes, settlements and purges.
    fn catch_up(&mut self, model: &Model<'a>, id: QueueId) {
        let (changes, view) = (model.queue(id).changes(), entry(&mut self.queues, id));
        for change in &changes[std::mem::replace(&mut view.changes, changes.len())..] {
            let (view, position) = (&mut self.queues[id], change.position);
            let (operation, others) = match change.state {
                _ if position == view.copies => {
                    view.copies += 1;
                    (Enqueue, model.message(model.queue(id).copy(position).message).arrival)
                }
                State::Unacked(_) => continue,
                State::PURGED => (Purge, Features::default()),
                state => match (view.receivers.remove(&position), state) {
                    (None, _) => continue,
                    (Some(receiver), State::ACKED) => (Ack, receiver),
                    (Some(receiver), State::Ready | State::BackOff(_)) => (Requeue, receiver),
                    (Some(receiver), _) => (Reject, receiver),
                },
            };
            self.note(model, (id, position), operation, others);
        }
    }

    fn note_delivery(
        &mut self,
        model: &Model<'a>,
        &Delivery { target, position, .. }: &Delivery<'_, '_>,
    ) {
        let Some(position) = position else { return };
        let consumer = target.consumer.map(|id| model.consumer(id));
        let reader = consumer.and_then(|it| it.reader.as_ref());
        let receiver = Features::of([
            (Transaction, model.channel(target.channel).publisher.mode == Mode::Transaction),
            (Get, consumer.is_none()),
            (NoAck, target.no_ack),
            (Filter, reader.is_some_and(|it| it.filter.is_set())),
            (Tracking, reader.is_some_and(|it| it.is_tracked)),
            (Prefetch, consumer.is_some_and(|it| it.prefetch > 0)),
            (
                SharedPrefetch,
                consumer.is_some() && model.receiver(target.channel).shared_prefetch > 0,
            ),
            (ConsumerPriority, consumer.is_some_and(|it| it.priority != 0)),
            (AckTimeout, consumer.is_some_and(|it| it.timeout_ms.is_some())),
        ]);
        if !target.no_ack && reader.is_none() {
            self.queues[target.queue].receivers.insert(position, receiver);
        }
        self.note(model, (target.queue, position), Deliver, receiver);
    }

    fn note(
        &mut self,
        model: &Model<'a>,
        (id, position): (QueueId, usize),
        operation: Feature,
        others: Features,
    ) {
        let (queue, view) = (model.queue(id), entry(&mut self.queues, id));
        if view.arguments.0 != queue.arguments {
            view.arguments = (queue.arguments, of_arguments(queue.arguments));
        }
        let copy = queue.copy(position);
        let message = *entry(&mut self.messages, copy.message)
            .get_or_insert_with(|| of_message(model, copy.message));
        let own = Features::of([
            (
                Redelivered,
                operation != Enqueue
                    && copy.deliveries > u32::from(matches!(operation, Ack | Requeue | Reject)),
            ),
            (Recovered, position < view.recovered),
            (Exclusive, queue.owner.is_some()),
            (AutoDelete, queue.auto_delete),
            (Paused, queue.is_paused),
        ]);
        let all = message | own | view.arguments.1 | others | operation;
        model.env.hazards.pairs.borrow_mut().note(all);
    }
}

/// The operation that a queue's event is, and the position of its copy.
fn subject(model: &Model<'_>, id: QueueId, event: QueueEvent) -> Option<(Feature, usize)> {
    let (queue, clock_ms) = (model.queue(id), model.clock_ms());
    let (operation, position) = match event {
        _ if queue.is_delay_queue => return None,
        QueueEvent::Expire => (Expire, queue.expired_head(clock_ms)),
        QueueEvent::Trim | QueueEvent::TrimTo(_) => (Trim, queue.head()),
        QueueEvent::Retry => (Retry, queue.next_retry(clock_ms)),
        QueueEvent::Republish => (DeadLetter, queue.next_to_republish(clock_ms)),
        QueueEvent::RepublishHeld(nth) => (DeadLetter, queue.held_dead_letters().nth(nth as usize)),
        QueueEvent::Take => (Inspect, queue.head()),
        QueueEvent::Show(nth) => {
            let operation = match model.admin.current()?.request {
                Request::Move { .. } => Move,
                Request::Purge { .. } => Purge,
                _ => Inspect,
            };
            (operation, queue.nth_shown(nth as usize))
        }
        QueueEvent::ShowAt { ahead, .. } => {
            (Inspect, queue.searchable().get(ahead as usize).copied())
        }
        _ => return None,
    };
    Some((operation, position?))
}

fn of_message(model: &Model<'_>, id: MessageId) -> Features {
    let message = model.message(id);
    let properties = message.properties();
    Features::of([
        (Persistent, properties.delivery_mode == Some(Properties::PERSISTENT)),
        (Priority, properties.priority.is_some()),
        (Expiration, properties.expiration.is_some()),
        (Copies, message.keys().len() > 1),
        (Large, message.size_bytes() >= model.config().page_bytes / 2),
        (Shared, message.queues.len() > 1),
        (Dead, properties.headers.is_some_and(|it| it.get("x-death").is_some())),
    ])
}

fn of_arguments(it: Arguments<'_>) -> Features {
    Features::of([
        (Quorum, it.is_quorum()),
        (Stream, it.is_stream()),
        (MaxAge, it.is_stream() && it.has("x-max-age")),
        (Deduplication, it.deduplication().is_some()),
        (MessageTtl, it.has("x-message-ttl")),
        (Expires, it.has("x-expires")),
        (MaxLength, it.has("x-max-length")),
        (MaxBytes, it.has("x-max-length-bytes")),
        (RejectPublish, it.overflow() != "drop-head"),
        (DeadLetterExchange, it.has("x-dead-letter-exchange")),
        (AtLeastOnce, it.text("x-dead-letter-strategy") == Some("at-least-once")),
        (MaxPriority, it.number("x-max-priority").is_some_and(|levels| levels > 0)),
        (SingleActive, it.is_single_active()),
        (DeliveryLimit, it.number("x-delivery-limit").is_some()),
        (BackOff, it.retries()),
        (Policy, it.has_policy()),
        (LavinMq, it.is_lavinmq),
    ])
}
