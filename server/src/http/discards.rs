//! The messages that left without being consumed, by reason.

use leveret_core::manage::{Discard, Discards};
use serde_json::Value;

use super::list::{Columns, object};
use super::placeholders;

/// A reason that has not occurred is left out.
pub(super) fn add(answer: &mut Value, columns: &Columns, discards: &Discards) {
    let by_reason = |count: fn(&Discards, Discard) -> u64| {
        let counts = Discard::ALL.into_iter().map(|it| (it.name(), count(discards, it)));
        counts.filter(|&(_, count)| count > 0).collect::<Value>()
    };
    let fields = object!(columns, {
        "messages_dropped": by_reason(Discards::dropped),
        "messages_dead_lettered": by_reason(Discards::dead_lettered),
    });
    placeholders::extend(answer, fields);
}

/// How many keys a queue or an exchange remembers, if it drops duplicates.
pub(super) fn add_keys(answer: &mut Value, columns: &Columns, keys: Option<usize>) {
    if let Some(keys) = keys {
        placeholders::extend(answer, object!(columns, {"deduplication_keys": keys,}));
    }
}
