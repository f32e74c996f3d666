//! Notes the steps in the lives of traced messages.

use leveret_core::manage::{Discard, LifeEvent, Party, Place, Routing, TRACE_EXCHANGE};

use super::Engine;
use super::message::Message;
use super::queue::Queue;
use super::traced::{Copied, CopyId, Passage, Step};
use crate::model::arguments::Tracing;
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};

fn place(queue: &Queue<'_>) -> Place {
    match queue.is_delay_queue {
        true => Place::DelayedExchange(queue.name.to_string()),
        false => Place::Queue(queue.name.to_string()),
    }
}

fn add(
    engine: &mut Engine<'_>,
    (message, place, copy): (MessageId, Place, Option<CopyId>),
    event: LifeEvent,
    env: &Env<'_>,
) {
    let (properties, lives) = (engine.messages[message].properties(), &mut engine.lives);
    let last = copy.and_then(|it| lives.last_steps.get(&it).copied());
    let needs_position = matches!(
        event,
        LifeEvent::Acked
            | LifeEvent::Rejected
            | LifeEvent::Requeued { .. }
            | LifeEvent::Trimmed
            | LifeEvent::Dropped {
                reason: Discard::Purged
                    | Discard::QueueDeleted
                    | Discard::QueueExpired
                    | Discard::Damaged
            }
    );
    if properties.message_id.or(properties.correlation_id).is_none()
        || needs_position && last.is_none()
    {
        return;
    }
    lives.last_steps.extend(copy.map(|it| (it, lives.steps.len())));
    lives.steps.push(Some(Step {
        message,
        place,
        copy,
        event,
        moment: env.event,
        at_ms: env.clocks.wall_ms(),
        is_sliced: env.hints.is_commit_sliced,
        may_be_redelivery: false,
        needs: last.filter(|_| needs_position),
    }));
}

/// Notes a step of a copy, if its queue is traced.
pub(crate) fn note(
    engine: &mut Engine<'_>,
    copy @ (id, position): CopyId,
    event: impl FnOnce(&Engine<'_>) -> LifeEvent,
    env: &Env<'_>,
) {
    let queue = &engine.queues[id];
    if queue.tracing > Tracing::Off && !queue.deleted {
        let (subject, event) =
            ((queue.copy(position).message, place(queue), Some(copy)), event(engine));
        add(engine, subject, event, env);
    }
}

/// Notes that a queue has not let a message in.
pub(super) fn note_refusal(
    engine: &mut Engine<'_>,
    (message, id): (MessageId, QueueId),
    reason: Discard,
    env: &Env<'_>,
) {
    if engine.queues[id].tracing > Tracing::Off {
        let subject = (message, place(&engine.queues[id]), None);
        add(engine, subject, LifeEvent::Dropped { reason }, env);
    }
}

/// Of a message that is at `exchange`, on its way to its queues.
fn tracing_at(engine: &Engine<'_>, exchange: &str, message: &Message<'_>) -> Tracing {
    if !engine.lives.was_ever_on {
        return Tracing::Off;
    }
    let of_queues = message.queues.iter().map(|&it| engine.queues[it].tracing);
    of_queues.fold(engine.access.exchange_tracing(message.vhost, exchange), Tracing::max)
}

pub(super) fn note_duplicate(
    engine: &mut Engine<'_>,
    message: MessageId,
    exchange: &str,
    env: &Env<'_>,
) {
    if tracing_at(engine, exchange, &engine.messages[message]) > Tracing::Off {
        let subject = (message, Place::Exchange(exchange.into()), None);
        add(engine, subject, LifeEvent::Dropped { reason: Discard::Duplicate }, env);
    }
}

/// `exchange` is where the routing of `message` has begun.
pub(super) fn routing(engine: &Engine<'_>, exchange: &[u8], message: &Message<'_>) -> Box<Routing> {
    let names = message.queues.iter().map(|&it| engine.queues[it].name.to_string());
    let mut queues = Vec::from_iter(names);
    queues.sort();
    queues.truncate(Routing::MAX_QUEUES);
    Box::new(Routing {
        exchange: exchange.into(),
        routing_key: message.key.into(),
        queues,
        queue_count: message.queues.len(),
    })
}

fn copy_to_firehose(engine: &mut Engine<'_>, message: MessageId, party: Party, passage: Passage) {
    if engine.topology[engine.messages[message].vhost].is_source(TRACE_EXCHANGE) {
        engine.lives.copied.push(Copied { message, party, passage, is_void: false });
    }
}

/// Notes a publish that has been routed, and has entered no queue yet.
pub(crate) fn note_publish(
    engine: &mut Engine<'_>,
    id: MessageId,
    by: impl FnOnce() -> Party,
    in_transaction: bool,
    env: &Env<'_>,
) {
    let message = &engine.messages[id];
    let exchange = String::from_utf8_lossy(message.exchange);
    let tracing = tracing_at(engine, &exchange, message);
    if tracing > Tracing::Off {
        let passage = Passage::Publish(message.queues.clone());
        let (route, by) = (routing(engine, message.exchange, message), by());
        let event = LifeEvent::Published { by: by.clone().into(), route, in_transaction };
        add(engine, (id, Place::Exchange(exchange.into()), None), event, env);
        if tracing == Tracing::StepsAndCopies {
            copy_to_firehose(engine, id, by, passage);
        }
    }
}

/// A delivery, or without a `consumer_tag` a get.
pub(crate) struct Handover<'h> {
    pub consumer_tag: Option<&'h str>,
    /// `None` if only the broker can know, after a crash.
    pub redelivered: Option<bool>,
    pub no_ack: bool,
}

pub(crate) fn note_delivery(
    engine: &mut Engine<'_>,
    copy @ (queue, position): CopyId,
    to: impl FnOnce() -> Party,
    Handover { consumer_tag, redelivered, no_ack }: Handover<'_>,
    env: &Env<'_>,
) {
    let tracing = engine.queues[queue].tracing;
    if tracing == Tracing::Off {
        return;
    }
    let (to, consumer_tag) = (to(), consumer_tag.map(Box::from));
    let event = LifeEvent::Delivered {
        to: to.clone().into(),
        consumer_tag,
        redelivered: redelivered == Some(true),
        no_ack,
    };
    let first = engine.lives.steps.len();
    note(engine, copy, |_| event, env);
    engine.lives.steps[first..]
        .iter_mut()
        .flatten()
        .for_each(|it| it.may_be_redelivery = redelivered.is_none());
    let message = engine.queues[queue].copy(position).message;
    if tracing == Tracing::StepsAndCopies && !engine.messages[message].has_come_by(TRACE_EXCHANGE) {
        copy_to_firehose(engine, message, to, Passage::Delivery { queue, redelivered });
    }
}

/// Notes what the queues have dropped in the current event. That is the last step of each such copy.
pub(crate) fn note_losses(engine: &mut Engine<'_>, env: &Env<'_>) {
    for id in 0..if engine.lives.was_ever_on { engine.queues.len() } else { 0 } {
        let queue = &engine.queues[id];
        let has_ended = !engine.is_live(id);
        let before = engine.lives.swept.insert(id, (queue.losses.len(), has_ended));
        if queue.tracing == Tracing::Off {
            // Its messages may leave unseen now, so the broker no longer knows them by their positions.
            engine.lives.last_steps.extract_if((id, 0)..(id + 1, 0), |_, _| true).for_each(drop);
            continue;
        }
        let Some((swept, had_ended)) = before else { continue };
        let end = queue.deletion.as_ref().map_or(queue.losses.len(), |it| it.earlier_losses);
        let losses = queue.losses[..end].iter().skip(swept);
        let mut lost = Vec::from_iter(losses.map(|it| (it.position, it.reason)));
        match &queue.deletion {
            _ if had_ended || !has_ended => {}
            Some(it) => lost.extend(it.copies.iter().map(|&at| (at, it.reason))),
            // A delayed exchange's messages go with it.
            None => {
                lost.extend(queue.searchable().into_iter().map(|at| (at, Discard::QueueDeleted)))
            }
        }
        for (position, reason) in lost {
            let (queue, lives) = (&engine.queues[id], &engine.lives);
            let last =
                lives.last_steps.get(&(id, position)).and_then(|&at| lives.steps[at].as_ref());
            if !last.is_some_and(|it| matches!(it.event, LifeEvent::Deleted { .. }))
                && engine.topology.has_vhost(queue.vhost)
            {
                let subject = (queue.copy(position).message, place(queue), Some((id, position)));
                add(engine, subject, LifeEvent::Dropped { reason }, env);
            }
        }
    }
}
