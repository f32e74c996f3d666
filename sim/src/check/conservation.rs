//! Each message is waiting, delivered or accounted for: never invented, altered, lost, or
//! delivered again without saying so.

use leveret_core::Usage;
use leveret_core::wire::Method;

use super::{Delivery, Output, Seen};
use crate::model::{ClientRequest, Expected, Model, Queue, State};
use crate::violation::{Verdict, broken};

const NAME: &str = "conservation";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Delivery(delivery) => check_delivery(model, delivery),
        Seen::Answer { request, answer: Some((_, answer)) } => check_count(model, request, answer),
        Seen::Output(&Output { conn, item, is_paired: false, .. })
            if matches!(item.method(), Some(Method::BasicDeliver(_))) =>
        {
            let who = model.recording().label(conn, item.channel);
            broken!(NAME, "Each delivery comes from a queue", "{who} got one too many")
        }
        Seen::Idle(usage) => check_totals(model, usage),
        _ => Ok(()),
    }
}

fn check_delivery(model: &Model<'_>, delivery: &Delivery<'_, '_>) -> Verdict {
    let what = || delivery.describe(model);
    let Some(position) = delivery.position else {
        broken!(NAME, "No message is invented", "{}, which nobody published", what());
    };
    let queue = model.queue(delivery.target.queue);
    let (copy, content) = (queue.copy(position), delivery.content);
    let with_offset = queue
        .stream
        .as_ref()
        .map(|_| model.message(copy.message).with_offset(queue.offset_of(position)));
    let message = with_offset.as_ref().unwrap_or(model.message(copy.message));
    let count = if queue.arguments.shows_delivery_count() { copy.returns } else { 0 };
    let parts = [
        ("exchange", message.exchange == delivery.exchange),
        ("routing key", message.key == delivery.routing_key),
        ("body", message.content.body == content.body),
    ];
    let changed = parts.iter().find(|(_, same)| !same).map(|(part, _)| part.to_string());
    if let Some(part) = changed.or_else(|| message.difference(&content.properties, count)) {
        broken!(NAME, "A message arrives as it was sent", "{} with its {part} wrong", what());
    }
    match copy.state {
        State::Ready => {}
        State::Unacked(holder) => {
            let holder = model.label(holder);
            broken!(
                NAME,
                "A message is with one client at a time",
                "{} while {holder} has it",
                what()
            );
        }
        State::WithOperator => broken!(
            NAME,
            "A message is with one client at a time",
            "{} while an operator has it",
            what()
        ),
        State::BackOff(_) => broken!(NAME, "A message in back-off is not delivered", "{}", what()),
        State::DeadLetter(reason) | State::HeldDeadLetter(reason) => {
            let reason = reason.name();
            broken!(NAME, "A dead message is not delivered", "{}, dead as {reason}", what());
        }
        State::Gone(fate) => {
            broken!(NAME, "A message that is gone stays gone", "{} after it was {fate}", what());
        }
    }
    let may_be_marked = copy.has_survived_crash && queue.stream.is_none();
    if delivery.redelivered != (copy.deliveries > 0) && !(delivery.redelivered && may_be_marked) {
        let (flag, number) = (delivery.redelivered, copy.deliveries + 1);
        broken!(
            NAME,
            "Every delivery but the first is marked redelivered",
            "{} as delivery {number} with redelivered={flag}",
            what()
        );
    }
    Ok(())
}

fn check_count(model: &Model<'_>, request: &ClientRequest<'_>, answer: &Method<'_>) -> Verdict {
    let actual = match answer {
        Method::QueueDeclareOk(ok) => ok.message_count,
        Method::QueuePurgeOk(ok) => ok.message_count,
        Method::QueueDeleteOk(ok) => ok.message_count,
        Method::BasicGetOk(ok) => ok.message_count.saturating_add(1),
        _ => 0,
    };
    let ready = match &request.expected {
        Expected::Reply(reply) => reply.messages,
        // A message from an empty queue is better explained as a delivery.
        Expected::Get { queue, .. } if !model.queue(*queue).is_paused => {
            Some(model.queue(*queue).ready_count()).filter(|&n| n > 0)
        }
        _ => None,
    };
    if let Some(ready) = ready.filter(|&ready| ready != actual as usize) {
        let (who, name) = (model.recording().label(request.conn, request.channel), answer.name());
        broken!(
            NAME,
            "A reply counts the messages that are waiting",
            "{name} told {who} of {actual} when there were {ready}"
        );
    }
    Ok(())
}

fn check_totals(model: &Model<'_>, usage: &Usage) -> Verdict {
    let total = |count: fn(&Queue<'_>) -> usize| {
        model.engine.live_queues().map(count).sum::<usize>() as u64
    };
    let (ready, unacked) = (
        total(|queue| queue.ready_count()),
        total(|queue| queue.live_count() - queue.ready_count()),
    );
    let delayed: usize =
        model.engine.all_queues().filter(|it| it.is_delay_queue).map(Queue::live_count).sum();
    if usage.delayed_messages as usize != delayed {
        let has = usage.delayed_messages;
        broken!(
            NAME,
            "Delayed messages are counted",
            "the broker has {has} where there are {delayed}"
        );
    }
    let (has_ready, has_unacked) = (usage.ready_messages, usage.unacked_messages);
    if (has_ready, has_unacked) != (ready, unacked) {
        let promise = match (has_ready + has_unacked).cmp(&(ready + unacked)) {
            std::cmp::Ordering::Less => "No message is lost",
            std::cmp::Ordering::Equal => "A message waits unless a client has it",
            std::cmp::Ordering::Greater => {
                "The queues hold only what was sent there and not settled"
            }
        };
        broken!(
            NAME,
            promise,
            "the broker has {has_ready} waiting and {has_unacked} unacknowledged, \
             where there should be {ready} and {unacked}"
        );
    }
    Ok(())
}
