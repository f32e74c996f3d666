//! What a queue does to its messages, as operators are told.

use leveret_core::manage::{Overflow, QueueTerms};

use super::queue::Queue;
use crate::model::arguments::Arguments;

pub(crate) fn terms(it: Arguments<'_>) -> QueueTerms {
    let has_limit = it.has("x-max-length") || it.has("x-max-length-bytes");
    let modes = [Overflow::RejectPublish, Overflow::RejectPublishAndDeadLetter];
    let overflow =
        modes.into_iter().find(|mode| has_limit && !it.is_stream() && mode.name() == it.overflow());
    let name = |key| it.text(key).filter(|_| it.may_dead_letter()).map(Vec::from);
    QueueTerms {
        message_ttl_ms: it.time_ms("x-message-ttl").filter(|_| !it.is_stream()),
        expires_ms: it.time_ms("x-expires"),
        max_length: it.number("x-max-length"),
        max_length_bytes: it.number("x-max-length-bytes"),
        max_age_ms: it.max_age_ms().filter(|_| it.is_stream()),
        overflow: overflow.unwrap_or(Overflow::DropHead),
        dead_letter_exchange: name("x-dead-letter-exchange"),
        dead_letter_routing_key: name("x-dead-letter-routing-key"),
        at_least_once: name("x-dead-letter-strategy").is_some_and(|it| it == b"at-least-once"),
    }
}

fn mean_bytes(queue: &Queue<'_>) -> usize {
    queue.ready_bytes().checked_div(queue.ready_count()).unwrap_or(0)
}

/// Whether a message of the mean size would be refused, if the queue had these arguments.
pub(crate) fn is_refusing(queue: &Queue<'_>, arguments: Arguments<'_>) -> bool {
    queue.refuses_under(arguments, mean_bytes(queue))
}

/// Whether a message of the mean size would be refused, or would push the oldest out. One that goes
/// straight to a consumer pushes nothing out.
pub(crate) fn is_full(queue: &Queue<'_>) -> bool {
    match queue.arguments.overflow() {
        "drop-head" if queue.ready_count() == 0 && !queue.consumers.is_empty() => false,
        "drop-head" => !queue.has_room_for(mean_bytes(queue)),
        _ => is_refusing(queue, queue.arguments),
    }
}
