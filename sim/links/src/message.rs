//! What a message holds. Its number decides all of that but the size.

use leveret_core::wire::{OwnedTable, Properties, Value};

use crate::scenario::step::KEYS;

/// Counts the messages of one flow.
pub(crate) type MessageId = usize;

pub(crate) const KEY_NAMES: [&str; KEYS] = ["k0", "k1", "k2"];
/// The header by which a headers exchange routes.
pub(crate) const KEY_HEADER: &str = "key";

pub(crate) fn key_of(id: MessageId) -> usize {
    id % KEYS
}

pub(crate) fn body(id: MessageId, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (id * 31 + at * 7 + (at >> 8)) as u8).collect()
}

pub(crate) fn properties(id: MessageId, is_transient: bool) -> Vec<u8> {
    let (number, is_rich) = (id.to_string(), id % 4 == 1);
    let rich = |text: &'static str| is_rich.then_some(text.as_bytes());
    let mut headers = OwnedTable::new().with(KEY_HEADER, Value::text(KEY_NAMES[key_of(id)]));
    if is_rich {
        let nested = OwnedTable::new().with("ratio", Value::F64(0.5)).with("none", Value::Void);
        headers.push("nested", Value::Table(nested.view()));
    }
    let properties = Properties {
        content_type: rich("text/plain"),
        headers: Some(headers.view()),
        delivery_mode: Some(if is_transient { 1 } else { Properties::PERSISTENT }),
        priority: is_rich.then_some(3),
        correlation_id: rich("correlation"),
        reply_to: rich("replies"),
        expiration: rich("86400000"),
        message_id: Some(number.as_bytes()),
        timestamp: is_rich.then_some(1_700_000_000),
        app_id: rich("simulator"),
        ..Properties::default()
    };
    properties.encode()
}

pub(crate) fn id_of(properties: &Properties) -> Option<MessageId> {
    str::from_utf8(properties.message_id?).ok()?.parse().ok()
}
