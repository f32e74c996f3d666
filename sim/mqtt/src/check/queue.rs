//! The durable queue of the AMQP consumer gets each acknowledged message, and one of QoS 2 only once.

use leveret_sim_kit::{Marks, Verdict, require};

use crate::history::{History, SETTLE_MS};
use crate::marks::Mark;
use crate::topics;

const CHECKER: &str = "queue";

pub(super) fn check(history: &History, now_ms: u64, marks: &mut Marks<Mark>) -> Verdict {
    let Some(queue) = &history.queue else { return Ok(()) };
    let mut first_ms = vec![None; history.messages.len()];
    for &(number, at_ms, is_redelivered) in &queue.receipts {
        let message = &history.messages[number];
        require!(
            message.sent_ms <= at_ms
                && !message.is_forbidden()
                && (message.is_resent || !message.is_refused),
            "A queue gets no refused message, and no will that is not due",
            "it gets message {number} at {at_ms} ms"
        );
        if let Some(earlier_ms) = first_ms[number].replace(at_ms) {
            // A delivery does not wait for the commit of its message, and is read some time after it is sent.
            let has_crashed = history.faults.has_crash(earlier_ms.saturating_sub(SETTLE_MS), at_ms);
            require!(
                is_redelivered || has_crashed || (message.is_resent && message.qos == 1),
                "A message enters a queue once",
                "message {number} comes at {earlier_ms} and at {at_ms} ms"
            );
        }
    }
    for (number, it) in history.messages.iter().enumerate() {
        let is_lasting = it.qos > 0 && it.expiry_s == 0 && it.bytes > 0;
        let is_due = queue.bound_ms < it.sent_ms && it.acked_ms + SETTLE_MS < now_ms;
        if is_lasting && is_due && topics::key_matches(&queue.binding_key, &it.topic) {
            require!(
                first_ms[number].is_some(),
                "A durable queue loses no acknowledged message",
                "it lacks message {number}"
            );
            marks.insert(Mark::OwedToAmqp);
        }
    }
    Ok(())
}
