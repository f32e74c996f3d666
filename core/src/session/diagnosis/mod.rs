//! Why a queue's messages are or are not moving, in a sentence.

mod consumers;
mod words;

use alloc::format;
use alloc::string::String;

use super::sessions::Sessions;
use crate::context::Context;
use crate::host::manage::{Diagnosis, Discard, Holder, Overflow};
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::queue::Queue;
use consumers::{Consumers, Finding};
use words::{describe, messages_are, span};

/// Names a client only if `may_see` accepts its user.
pub(crate) fn diagnose(
    sessions: &Sessions,
    id: QueueId,
    may_see: &dyn Fn(&str) -> bool,
    cx: &Context,
) -> Diagnosis {
    let (queue, consumers) = (cx.engine.queue(id), Consumers { sessions, id, may_see, cx });
    let (oldest_unacked, never_acks) = consumers.oldest_unacked().unzip();
    let (mut code, mut sentence) = explain(queue, consumers, never_acks);
    if let Some(Holder { client, age_ms, .. }) = &oldest_unacked {
        let (client, age) = (describe(client, may_see), span(*age_ms));
        sentence +=
            &format!(" The oldest unacknowledged message has been with {client} for {age}.");
    }
    if let Some(held) = explain_held(queue).filter(|_| code != "dead_letters_held") {
        sentence += &format!(" {held}");
    }
    if queue.is_full() {
        code = if queue.is_paused() { code } else { "full" };
        sentence = format!("{} {sentence}", explain_full(queue));
    }
    Diagnosis {
        code,
        sentence,
        oldest_unacked: oldest_unacked.filter(|it| may_see(&it.client.user)),
    }
}

/// `never_acks` is set if a client has an unacked message.
fn explain(queue: &Queue, consumers: Consumers, never_acks: Option<bool>) -> Finding {
    let ready = messages_are(queue.ready_messages());
    let unacked = messages_are(queue.unacked_messages());
    if queue.is_paused() {
        let cause = "The queue is paused, and delivers nothing until it is resumed.";
        ("paused", format!("{cause} {ready} ready."))
    } else if queue.is_stream() {
        consumers.explain_stream()
    } else if let Some((code, cause)) = consumers.explain_blocked() {
        (code, format!("{ready} ready. {cause}"))
    } else if queue.ready_messages() > 0 {
        let (code, cause) = consumers.explain_wait();
        (code, format!("{ready} ready, {cause}"))
    } else if let Some(held) = explain_held(queue) {
        ("dead_letters_held", held)
    } else if let Some(ends_ms) = queue.back_off_ends_ms() {
        let wait = span(ends_ms.saturating_sub(consumers.cx.engine.now_ms()));
        let count = messages_are(queue.back_off_messages());
        (
            "back_off",
            format!("{count} in back-off after a requeue, and the next returns in {wait}."),
        )
    } else if never_acks == Some(true) {
        Mark::ConsumerFoundNotAcking.hit();
        let cause = "with a consumer that takes all that comes, and seems never to acknowledge.";
        ("consumer_not_acking", format!("{unacked} {cause}{}", consumers.describe_holders()))
    } else if never_acks.is_some() {
        let holders = consumers.describe_holders();
        ("unacked", format!("{unacked} delivered and not yet acknowledged.{holders}"))
    } else if queue.dead_letters().is_some_and(|it| it.has_untried())
        || queue.unacked_messages() > 0
    {
        let cause = "on the way out, in an open transaction or to a dead-letter exchange.";
        ("unacked", format!("{unacked} {cause}"))
    } else {
        ("empty", "The queue is empty.".into())
    }
}

fn explain_full(queue: &Queue) -> String {
    let (terms, discards) = (queue.terms(), queue.counts.discards());
    let effect = match (terms.overflow, &terms.dead_letter_exchange) {
        (Overflow::DropHead, None) => "drops its oldest message for each new one",
        (Overflow::DropHead, Some(_)) => "dead-letters its oldest message for each new one",
        (Overflow::RejectPublishAndDeadLetter, Some(_)) => "refuses and dead-letters new messages",
        _ => "refuses new messages",
    };
    let count = discards.dropped(Discard::MaxLength)
        + discards.dead_lettered(Discard::MaxLength)
        + discards.dropped(Discard::Refused);
    format!("The queue is full, and {effect} ({}): {count} so far.", terms.overflow.name())
}

fn explain_held(queue: &Queue) -> Option<String> {
    let count = Some(queue.held_messages()).filter(|&count| count > 0)?;
    let last = queue.dead_letters()?.last_failure().map_or(String::new(), |it| {
        let [exchange, key] = [&it.exchange, &it.routing_key].map(|it| String::from_utf8_lossy(it));
        let cause = match it.cause {
            Discard::Cycle => "leads only to queues in which it has died before",
            Discard::TargetFull => "leads to a queue that is full",
            _ => "leads to no queue",
        };
        format!(
            " The last one tried has the key '{key}' for the exchange '{exchange}', which {cause}."
        )
    });
    Some(format!(
        "{} held as dead letters that no queue has taken.{last} Fix the route, or move or purge them.",
        messages_are(count)
    ))
}
