//! Which messages a search's filter matches.

use leveret_core::manage::RefusalKind::Invalid;
use leveret_core::manage::{Death, MessageFilter, MessageState, Selection};
use leveret_core::wire::{Properties, Value};

use super::rights::{AdminResult, ensure};
use crate::model::engine::Message;

/// Each property but the headers, by its name in filters and in the firehose, with its value as text.
pub(crate) fn property_texts(it: Properties<'_>) -> [(&'static str, Option<Vec<u8>>); 13] {
    let text = |bytes: Option<&[u8]>| bytes.map(Vec::from);
    let number = |number: Option<u64>| number.map(|it| it.to_string().into_bytes());
    [
        ("content_type", text(it.content_type)),
        ("content_encoding", text(it.content_encoding)),
        ("delivery_mode", number(it.delivery_mode.map(u64::from))),
        ("priority", number(it.priority.map(u64::from))),
        ("correlation_id", text(it.correlation_id)),
        ("reply_to", text(it.reply_to)),
        ("expiration", text(it.expiration)),
        ("message_id", text(it.message_id)),
        ("timestamp", number(it.timestamp)),
        ("type", text(it.kind)),
        ("user_id", text(it.user_id)),
        ("app_id", text(it.app_id)),
        ("cluster_id", text(it.cluster_id)),
    ]
}

/// The text of a value, or those of all that is nested in it.
fn texts(value: Value<'_>) -> Vec<Vec<u8>> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Table(table) => table.iter().flat_map(|it| texts(it.1)).collect(),
        Value::String(bytes) | Value::Bytes(bytes) => vec![bytes.into()],
        Value::Void => Vec::new(),
        other => vec![other.to_string().into()],
    }
}

pub(super) fn check(Selection { filter, ids, within, .. }: &Selection) -> AdminResult<()> {
    let names = property_texts(Properties::default()).map(|it| it.0);
    let spans = within.as_deref().unwrap_or_default();
    let is_valid = filter.properties.iter().all(|it| names.contains(&&*it.0))
        && filter.text.len().max(filter.body.len()) <= MessageFilter::MAX_TEXT_BYTES
        && filter.properties.len() + filter.headers.len() <= MessageFilter::MAX_CONDITIONS
        && spans.len().max(ids.as_ref().map_or(0, Vec::len)) <= Selection::MAX_LEN
        && spans.iter().flat_map(|it| [it.start, it.end]).is_sorted();
    ensure(is_valid, Invalid)
}

pub(super) fn matches(
    filter: &MessageFilter,
    message: &Message<'_>,
    state: MessageState,
    death: Option<&Death>,
) -> bool {
    let occurs = |sought: &[u8], text: &[u8]| {
        let is_it =
            |it: &[u8]| it == sought || filter.ignore_case && it.eq_ignore_ascii_case(sought);
        sought.is_empty() || text.windows(sought.len()).any(is_it)
    };
    let (properties, headers) = (property_texts(message.properties()), message.headers());
    let mut everything = [message.content.body.to_vec(), message.key.into()]
        .into_iter()
        .chain(properties.iter().filter_map(|it| it.1.clone()))
        .chain(texts(Value::Table(headers)));
    let has_property = |(name, value): &(String, String)| {
        properties.iter().any(|it| it.0 == name && it.1.as_deref() == Some(value.as_bytes()))
    };
    let has_header = |(name, value): &(String, Option<String>)| {
        let is_it = |found, it: &String| texts(found).contains(&it.clone().into_bytes());
        headers.get(name).is_some_and(|found| value.iter().all(|it| is_it(found, it)))
    };
    everything.any(|it| occurs(&filter.text, &it))
        && occurs(&filter.body, &message.content.body)
        && filter.exchange.iter().all(|it| it.as_bytes() == message.exchange)
        && filter.routing_key.iter().all(|it| it.as_bytes() == message.key)
        && filter.properties.iter().all(has_property)
        && filter.headers.iter().all(has_header)
        && filter.died_in.iter().all(|name| death.is_some_and(|it| it.queue == *name))
        && filter.died_of.iter().all(|name| death.is_some_and(|it| it.reason == *name))
        && (filter.states.is_empty() || filter.states.contains(&state))
}
