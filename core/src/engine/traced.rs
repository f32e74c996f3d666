//! Telling the tracer of publishes, deliveries and settlements, with the names that only the topology
//! and the sessions know.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::death::was_published_to;
use super::queues::Queues;
use crate::host::manage::{Discard, LifeEvent, Party, Routing, TRACE_EXCHANGE};
use crate::ids::{ConsumerId, ExchangeId, QueueId, VhostId};
use crate::message::Message;
use crate::queue::{AckMode, Delivery, Outcome, Receivers, Return, Settled};
use crate::topology::{Topology, Tracing};
use crate::tracing::{Envelope, PendingCopy, QueueTracer};

pub(super) fn routing(
    topology: &Topology,
    exchange: &[u8],
    message: Message,
    targets: &[QueueId],
) -> Box<Routing> {
    let mut names: Vec<_> = queue_names(topology, targets).collect();
    names.sort_unstable();
    Box::new(Routing {
        exchange: exchange.into(),
        routing_key: message.routing_key().into(),
        queues: names.into_iter().take(Routing::MAX_QUEUES).map(String::from).collect(),
        queue_count: targets.len(),
    })
}

fn queue_names<'a>(topology: &'a Topology, ids: &'a [QueueId]) -> impl Iterator<Item = &'a str> {
    ids.iter().map(|&id| &*topology.queue(id).definition.name)
}

/// `None` unless something is bound to the vhost's trace exchange.
fn envelope<'a>(topology: &'a Topology, vhost: VhostId, party: &'a Party) -> Option<Envelope<'a>> {
    let exchange = topology.find_exchange(vhost, TRACE_EXCHANGE.as_bytes())?;
    let vhost_name = &topology.vhost(vhost).name;
    (!topology.exchange(exchange).router.is_empty()).then_some(Envelope {
        vhost,
        vhost_name,
        party,
    })
}

/// A publish that has just been routed.
pub(crate) struct Publication<'a> {
    pub vhost: VhostId,
    pub message: Message<'a>,
    pub targets: &'a [QueueId],
    pub in_transaction: bool,
}

/// `are_policies_applied` says that no queue has yet to catch up with a change of them.
#[cold]
pub(super) fn note_published(
    Publication { vhost, message, targets, in_transaction }: Publication,
    party: impl FnOnce() -> Party,
    (topology, queues): (&mut Topology, &Queues),
    are_policies_applied: bool,
) {
    let exchange = topology.find_exchange(vhost, message.exchange());
    let of_exchange = match exchange {
        Some(id) => topology.exchange_tracing(id),
        None if topology.vhost(vhost).is_traced => Tracing::StepsAndCopies,
        None => Tracing::Off,
    };
    let of_queues = targets.iter().map(|&id| match are_policies_applied {
        true => queues.tracing(id),
        false => topology.queue_tracing(id),
    });
    let tracing = of_queues.fold(of_exchange, Ord::max);
    if tracing == Tracing::Off {
        return;
    }
    let (party, name) = (party(), String::from_utf8_lossy(message.exchange()));
    if tracing == Tracing::StepsAndCopies
        && let Some(envelope) = envelope(topology, vhost, &party)
    {
        let names = queue_names(topology, targets);
        queues.tracer.add_copy(|| PendingCopy::of_publish(message, names, &envelope));
    }
    queues.tracer.note_at_exchange((vhost, &name), message, || {
        let route = routing(topology, message.exchange(), message, targets);
        LifeEvent::Published { by: party.into(), route, in_transaction }
    });
}

/// For an exchange that has dropped a message which was on its way to `targets`.
pub(super) fn note_duplicate(
    id: ExchangeId,
    message: Message,
    targets: &[QueueId],
    (topology, queues): (&mut Topology, &Queues),
) {
    let of_queues = targets.iter().map(|&id| queues.tracing(id));
    if of_queues.fold(topology.exchange_tracing(id), Ord::max) > Tracing::Off {
        let exchange = topology.exchange(id);
        let (place, reason) = ((exchange.vhost, &*exchange.definition.name), Discard::Duplicate);
        queues.tracer.note_at_exchange(place, message, || LifeEvent::Dropped { reason });
    }
}

/// Comes before the queue is told, since that may go on to drop the messages.
pub(super) fn note_settled(tracer: &QueueTracer, Settled { first, count, outcome, .. }: Settled) {
    let event = match outcome {
        Outcome::Ack => LifeEvent::Acked,
        Outcome::Reject => LifeEvent::Rejected,
        Outcome::Requeue(how) => LifeEvent::Requeued { is_abandoned: how == Return::Abandoned },
        Outcome::Release => LifeEvent::Requeued { is_abandoned: true },
    };
    tracer.note_each(first.0..first.0 + count, |_| Some(event.clone()));
}

/// Notes the deliveries of one traced queue.
pub(super) struct Deliveries<'a> {
    topology: &'a Topology,
    id: QueueId,
    tracer: Rc<QueueTracer>,
    tracing: Tracing,
}

impl<'a> Deliveries<'a> {
    #[inline]
    pub fn of(id: QueueId, topology: &'a Topology, queues: &Queues) -> Option<Self> {
        Some(Self {
            topology,
            id,
            tracer: queues.tracer_of(id)?.clone(),
            tracing: queues.tracing(id),
        })
    }

    #[cold]
    pub fn note(&self, delivery: Delivery, to: Party, tag: Option<&str>, ack_mode: AckMode) {
        let Delivery { position, message, redelivered, .. } = delivery;
        let entry = self.topology.queue(self.id);
        // The copy of a copy's delivery would be delivered too, without end.
        if self.tracing == Tracing::StepsAndCopies
            && let Some(envelope) = envelope(self.topology, entry.vhost, &to)
            && !was_published_to(message, TRACE_EXCHANGE)
        {
            let (name, added) = (&entry.definition.name, delivery.added_header());
            let copy = || PendingCopy::of_delivery((message, added), name, redelivered, &envelope);
            self.tracer.tracer.add_copy(copy);
        }
        self.tracer.note(Some(position.0), message, || LifeEvent::Delivered {
            to: to.into(),
            consumer_tag: tag.map(Box::from),
            redelivered,
            no_ack: ack_mode == AckMode::NoAck,
        });
    }
}

/// Passes a queue's deliveries on, and notes them if it is traced.
pub(super) struct TracedReceivers<'a, R> {
    pub receivers: &'a mut R,
    pub deliveries: Option<Deliveries<'a>>,
}

impl<R: Receivers> Receivers for TracedReceivers<'_, R> {
    #[inline]
    fn has_room(&mut self, consumer: ConsumerId, is_ranked: bool) -> bool {
        self.receivers.has_room(consumer, is_ranked)
    }

    #[inline]
    fn deliver(&mut self, consumer: ConsumerId, delivery: Delivery) -> AckMode {
        let ack_mode = self.receivers.deliver(consumer, delivery);
        if let Some(deliveries) = &self.deliveries {
            let (party, tag) = self.receivers.describe(consumer);
            deliveries.note(delivery, party, Some(tag), ack_mode);
        }
        ack_mode
    }

    fn describe(&self, consumer: ConsumerId) -> (Party, &str) {
        self.receivers.describe(consumer)
    }
}
