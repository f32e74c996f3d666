//! The headers that tell a dead letter's history.

use alloc::vec::Vec;
use core::iter;

use crate::message::{CC_HEADER, Draft, Message};
use crate::queue::{DeadLetters, Reason};
use crate::wire::{OwnedArray, OwnedTable, Properties, Table, Value};

const HISTORY: &str = "x-death";
const REJECTED: Value = Value::String(b"rejected");

/// One entry for each queue and reason, the latest death first.
fn deaths(headers: Table<'_>) -> impl Iterator<Item = Table<'_>> + Clone {
    let Some(Value::Array(entries)) = headers.get(HISTORY) else {
        return None.into_iter().flatten();
    };
    let tables = entries
        .iter()
        .filter_map(|it| if let Value::Table(table) = it { Some(table) } else { None });
    Some(tables).into_iter().flatten()
}

/// The copy of `message` that leaves `queue` for its dead-letter exchange.
pub(super) fn dead_letter(
    message: Message,
    queue: &str,
    reason: Reason,
    target: &DeadLetters,
    now_s: u64,
) -> Draft {
    let properties = message.properties();
    let mut headers = properties.headers.unwrap_or_default().to_owned();
    let (queue, exchange) = (Value::text(queue), Value::String(message.exchange()));
    let reason = match reason {
        Reason::Rejected => REJECTED,
        Reason::Expired => Value::text("expired"),
        Reason::MaxLength => Value::text("maxlen"),
        Reason::DeliveryLimit => Value::text("delivery_limit"),
        Reason::Due => unreachable!("a delayed message does not die"),
    };

    let old = deaths(properties.headers.unwrap_or_default());
    let is_same =
        |entry: &Table| entry.get("queue") == Some(queue) && entry.get("reason") == Some(reason);
    let entry = match old.clone().find(is_same) {
        Some(entry) => {
            let count = entry.get("count").and_then(|it| it.as_integer()).unwrap_or(1);
            entry.replacing("count", Some(Value::I64(count.saturating_add(1))))
        }
        None => {
            let keys = iter::once(message.routing_key()).chain(message.header_keys(CC_HEADER));
            let keys: OwnedArray = keys.map(Value::String).collect();
            let fields = [
                ("count", Value::I64(1)),
                ("reason", reason),
                ("queue", queue),
                ("time", Value::Timestamp(now_s)),
                ("exchange", exchange),
                ("routing-keys", Value::Array(keys.view())),
            ];
            let expiration =
                properties.expiration.map(|it| ("original-expiration", Value::String(it)));
            fields.into_iter().chain(expiration).collect()
        }
    };
    let mut history = Vec::from([entry.view()]);
    for older in old.filter(|it| !is_same(it)) {
        history.push(older);
    }
    let history: OwnedArray = history.into_iter().map(Value::Table).collect();

    let mut changes = Vec::from([
        (HISTORY, Some(Value::Array(history.view()))),
        ("x-last-death-reason", Some(reason)),
        ("x-last-death-queue", Some(queue)),
        ("x-last-death-exchange", Some(exchange)),
    ]);
    if headers.view().get("x-first-death-reason").is_none() {
        changes.push(("x-first-death-reason", Some(reason)));
        changes.push(("x-first-death-queue", Some(queue)));
        changes.push(("x-first-death-exchange", Some(exchange)));
    }
    if target.routing_key.is_some() {
        changes.push((CC_HEADER, None));
    }
    let kept =
        headers.view().iter().filter(|(name, _)| changes.iter().all(|it| it.0.as_bytes() != *name));
    let changed = changes.iter().filter_map(|&(name, value)| Some((name.as_bytes(), value?)));
    headers = kept.chain(changed).collect::<OwnedTable>();

    let properties = Properties { headers: Some(headers.view()), expiration: None, ..properties };
    let key = target.routing_key.as_deref().unwrap_or(message.routing_key());
    Draft::of(&target.exchange, key, &properties, message.body())
}

/// Whether a dead letter has died in `queue` before, with no client's rejection since. It would go
/// round for ever.
pub(super) fn is_cycle(message: Message, queue: &str) -> bool {
    deaths(message.properties().headers.unwrap_or_default())
        .take_while(|entry| entry.get("reason") != Some(REJECTED))
        .any(|entry| entry.get("queue") == Some(Value::text(queue)))
}

/// The queue in which a dead letter last died, and the message as it came to that queue.
pub(crate) fn origin(message: Message<'_>) -> Option<(&str, Draft)> {
    let properties = message.properties();
    let last = deaths(properties.headers?).next()?;
    let Value::Array(keys) = last.get("routing-keys")? else { return None };
    let [exchange, key] = [last.get("exchange"), keys.iter().next()].map(|value| match value {
        Some(Value::String(text)) if text.len() <= u8::MAX.into() => Some(text),
        _ => None,
    });
    Some((last.get("queue")?.as_str()?, Draft::of(exchange?, key?, &properties, message.body())))
}
