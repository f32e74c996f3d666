//! A message's properties between MQTT and AMQP, as RabbitMQ has them.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::string::ToString;
use alloc::vec::Vec;

use crate::annotations::Annotations;
use crate::arguments::MAX_DURATION_MS;
use crate::message::origin::Origin;
use crate::message::{BCC_HEADER, CC_HEADER, Draft, Message};
use crate::mqtt::{Properties, Property, PropertyValue, as_text, topic};
use crate::wire::{self, OwnedTable, Value};

const REPLY_TO_TOPIC: &str = "x-reply-to-topic";
const CORRELATION_ID: &str = "x-correlation-id";
const TRANSIENT: u8 = 1;

/// Of a publish or a will: the properties that go along, and when it expires.
#[inline]
pub(super) fn forwarded(properties: Properties, now_ms: u64) -> (Vec<u8>, Option<u64>) {
    let (mut bytes, mut expires_ms) = (Vec::new(), None);
    for (property, value) in properties.iter() {
        match (property, value) {
            (Property::MessageExpiry, PropertyValue::Number(seconds)) => {
                expires_ms = Some(now_ms + u64::from(seconds) * 1000)
            }
            _ if Property::FORWARDED.contains(&property) => property.write(value, &mut bytes),
            _ => {}
        }
    }
    (bytes, expires_ms)
}

/// Starts a message in `draft`, and makes room for its payload.
#[inline]
pub(super) fn start_draft(origin: &Origin, payload_bytes: usize, now_ms: u64, draft: &mut Draft) {
    let is_short = |bytes: &[u8]| bytes.len() <= u8::MAX.into();
    let is_id = |bytes| is_short(bytes) && str::from_utf8(bytes).is_ok() && !bytes.contains(&0);
    let (mut headers, mut properties) = (BTreeMap::new(), wire::Properties::default());
    for (property, value) in origin.properties().iter() {
        match (property, value) {
            (Property::ContentType, PropertyValue::Bytes(it)) if is_short(it) => {
                properties.content_type = Some(it)
            }
            (Property::CorrelationData, PropertyValue::Bytes(it)) if is_id(it) => {
                properties.correlation_id = Some(it)
            }
            (Property::CorrelationData, PropertyValue::Bytes(it)) => {
                headers.insert(CORRELATION_ID.as_bytes(), Cow::from(it));
            }
            (Property::ResponseTopic, PropertyValue::Bytes(it)) => {
                headers.insert(REPLY_TO_TOPIC.as_bytes(), topic::to_key(it).collect());
            }
            // Those two would be taken for routing keys.
            (_, PropertyValue::Pair(name, value))
                if is_short(name)
                    && ![CC_HEADER, BCC_HEADER].map(str::as_bytes).contains(&name) =>
            {
                // AMQP clients disagree on which value of a repeated name counts.
                headers.entry(name).or_insert(value.into());
            }
            _ => {}
        }
    }
    let headers = OwnedTable::from_iter(headers.iter().map(|(name, it)| (name, Value::String(it))));
    let expiration = origin
        .expires_ms
        .map(|ms| ms.saturating_sub(now_ms).min(MAX_DURATION_MS as u64).to_string());
    properties.expiration = expiration.as_deref().map(str::as_bytes);
    properties.headers = Some(headers.view()).filter(|it| !it.is_empty());
    properties.delivery_mode =
        Some(if origin.qos > 0 { wire::Properties::PERSISTENT } else { TRANSIENT });
    draft.start(topic::EXCHANGE.as_bytes(), &Vec::from_iter(topic::to_key(origin.topic)));
    draft.set_annotated(
        Annotations { mqtt: &origin.encode(), ..Annotations::default() },
        &properties,
        payload_bytes,
    );
}

/// Appends the properties with which a client of version 5 gets a message.
#[inline]
pub(super) fn write_properties(
    message: Message,
    origin: Option<Origin>,
    now_ms: u64,
    out: &mut Vec<u8>,
) {
    let left_ms = match origin {
        Some(it) => it.expires_ms.map(|ms| ms.saturating_sub(now_ms)),
        None => message.expiration_ms(),
    };
    if let Some(ms) = left_ms {
        let seconds = ms.div_ceil(1000).try_into().unwrap_or(u32::MAX);
        Property::MessageExpiry.write(PropertyValue::Number(seconds), out);
    }
    match origin {
        Some(it) => out.extend_from_slice(it.properties().as_bytes()),
        None => write_amqp_properties(message.properties(), out),
    }
}

/// What MQTT cannot say is left out.
fn write_amqp_properties(properties: wire::Properties, out: &mut Vec<u8>) {
    let headers = properties.headers.unwrap_or_default();
    let header = |name| match headers.get(name)? {
        Value::String(it) | Value::Bytes(it) => Some(it).filter(|it| it.len() <= u16::MAX.into()),
        _ => None,
    };
    let response_topic = header(REPLY_TO_TOPIC).and_then(topic::of_key);
    let fields = [
        (Property::ContentType, properties.content_type.filter(|it| as_text(it).is_some())),
        (Property::CorrelationData, properties.correlation_id.or(header(CORRELATION_ID))),
        (Property::ResponseTopic, response_topic.as_deref()),
    ];
    for (property, bytes) in fields {
        bytes.into_iter().for_each(|it| property.write(PropertyValue::Bytes(it), out));
    }
    let translated = [REPLY_TO_TOPIC, CORRELATION_ID].map(str::as_bytes);
    for (name, value) in headers.iter().filter(|(name, _)| !translated.contains(name)) {
        let text = match value {
            Value::String(it) => it.into(),
            Value::Void => Vec::new(),
            Value::Array(_) | Value::Table(_) | Value::Bytes(_) | Value::Decimal { .. } => continue,
            other => other.to_string().into_bytes(),
        };
        if as_text(name).is_some() && as_text(&text).is_some() {
            Property::User.write(PropertyValue::Pair(name, &text), out);
        }
    }
}
