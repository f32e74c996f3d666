//! When a message was published, when it expires, and when it is the retained one of its topic.

use crate::history::{Connection, History, Message, NEVER, Source};

/// The most that a PUBLISH has besides its topic and its payload.
const OVERHEAD_BYTES: usize = 150;

/// The broker had it by then, if it ever did.
pub fn latest_ms(it: &Message, history: &History) -> u64 {
    match it.source {
        Source::Will(_) => it.acked_ms,
        _ => it.acked_ms.min(history.connections[it.connection].ended_ms),
    }
}

/// The earliest and the latest moment at which it expires.
pub fn expiry_ms(it: &Message, history: &History) -> (u64, u64) {
    let (life_ms, error_ms) = (u64::from(it.expiry_s) * 1000, history.faults.clock_error_ms());
    match life_ms {
        0 => (NEVER, NEVER),
        _ => (
            (it.sent_ms + life_ms).saturating_sub(error_ms),
            latest_ms(it, history) + life_ms + error_ms,
        ),
    }
}

pub fn surely_fits(it: &Message, connection: &Connection) -> bool {
    let most_bytes = connection.spec().packet_bytes as usize;
    most_bytes == 0 || it.bytes + it.topic.len() + OVERHEAD_BYTES <= most_bytes
}

/// Whether the broker has had it since before this time, whatever crashed.
fn is_stored(it: &Message, before_ms: u64, history: &History) -> bool {
    it.acked_ms < before_ms
        && (it.qos > 0
            || !history.faults.may_undo(it.sent_ms) && !history.faults.may_undo(it.acked_ms))
}

/// The other retained messages of its topic, each with whether it surely came before, and surely after.
fn rivals(number: usize, history: &History) -> impl Iterator<Item = (&Message, bool, bool)> {
    let it = &history.messages[number];
    let all = history.messages.iter().enumerate();
    all.filter(move |&(at, other)| other.retain && at != number && other.topic == it.topic).map(
        move |(at, other)| {
            let is_in_line = matches!(it.source, Source::Client(_))
                && (it.source, it.connection) == (other.source, other.connection)
                && !it.is_resent
                && !other.is_resent;
            let is_before = latest_ms(other, history) < it.sent_ms || (is_in_line && at < number);
            (
                other,
                is_before,
                latest_ms(it, history) < other.sent_ms || (is_in_line && at > number),
            )
        },
    )
}

/// Whether it may still have been retained at this time, or later.
pub fn may_be_retained(number: usize, at_ms: u64, history: &History) -> bool {
    let it = &history.messages[number];
    it.retain
        && at_ms <= expiry_ms(it, history).1
        && !rivals(number, history)
            .any(|(other, _, is_after)| is_after && is_stored(other, at_ms, history))
}

/// Whether it was retained all through the span.
pub fn is_retained(number: usize, (from_ms, to_ms): (u64, u64), history: &History) -> bool {
    let it = &history.messages[number];
    it.retain
        && it.bytes > 0
        && is_stored(it, from_ms, history)
        && to_ms < expiry_ms(it, history).0
        && rivals(number, history).all(|(other, is_before, _)| is_before || other.sent_ms > to_ms)
}
