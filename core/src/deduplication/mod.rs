//! Dropping a message whose key a queue or an exchange has seen before: what the arguments ask for, and
//! the keys that are remembered.

mod cache;
mod caches;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;

use core::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::exception::Result;
use crate::message::Message;
use crate::store::NEVER;
use crate::wire::{OwnedTable, Value};
pub(crate) use caches::{KeyCaches, Owner};

/// The argument that turns it on, and the type of an exchange that always does it.
pub(crate) const DEDUPLICATION: &str = "x-message-deduplication";
/// The header with the key, and the argument that names another.
const KEY_HEADER: &str = "x-deduplication-header";
const KEY_PROPERTY: &str = "x-deduplication-property";
/// An argument, and a header that beats it.
const TTL: &str = "x-cache-ttl";
/// For a cache without a size. A publisher's retries end long before.
const DEFAULT_TTL_MS: u64 = 10 * 60 * 1000;
/// A longer key is kept as its SHA-256, so that all keys cost about the same.
const MAX_KEY_BYTES: usize = 64;
const TTLS_MS: RangeInclusive<i64> = 1..=MAX_DURATION_MS;

#[derive(Debug)]
enum KeySource {
    Header(Box<[u8]>),
    MessageId,
}

#[derive(Debug)]
pub(crate) struct Deduplication {
    source: KeySource,
    max_keys: Option<u64>,
    ttl_ms: Option<u64>,
}

/// A message's key, and the terms on which it is remembered.
#[derive(Debug, Clone)]
pub(crate) struct Key {
    /// A letter for its type, and its value or a digest of that.
    pub bytes: Box<[u8]>,
    /// Both by the clock of queues.
    pub seen_ms: u64,
    pub expires_ms: u64,
    /// How many keys its cache may have.
    pub max_keys: Option<u64>,
}

impl Deduplication {
    /// `is_implied` says that it is on whatever the arguments are.
    pub fn parse(arguments: Arguments, is_implied: bool) -> Result<Option<Box<Self>>> {
        if !(arguments.flag(DEDUPLICATION)? || is_implied) {
            return Ok(None);
        }
        arguments.choice("x-cache-persistence", &[("memory", ()), ("disk", ())])?;
        let property = arguments.choice(KEY_PROPERTY, &[("message-id", ()), ("message_id", ())])?;
        let source = match (arguments.short_string(KEY_HEADER)?, property) {
            (Some(_), Some(())) => {
                return Err(
                    arguments.invalid(KEY_PROPERTY, format_args!("it excludes {KEY_HEADER}"))
                );
            }
            (None, Some(())) => KeySource::MessageId,
            (name, None) => KeySource::Header(name.unwrap_or(KEY_HEADER.as_bytes()).into()),
        };
        let max_keys = arguments
            .read("x-cache-size", "an integer of 1 or more", |it| number(it, 1..=i64::MAX))?;
        let allowed = format_args!("milliseconds from 1 to {MAX_DURATION_MS}");
        let ttl_ms = arguments.read(TTL, allowed, |it| number(it, TTLS_MS))?;
        let ttl_ms = ttl_ms.or(max_keys.is_none().then_some(DEFAULT_TTL_MS));
        Ok(Some(Box::new(Self { source, max_keys, ttl_ms })))
    }

    /// `None` if the message has none, or an empty one, as some clients send for a property that is
    /// not set.
    pub fn key_of(&self, message: Message, now_ms: u64) -> Option<Key> {
        let properties = message.properties();
        let headers = properties.headers.unwrap_or_default();
        let value = match &self.source {
            KeySource::Header(name) => headers.get(name)?,
            KeySource::MessageId => Value::String(properties.message_id?),
        };
        let tagged = |tag: u8, bytes: &[u8]| match bytes.len() {
            ..=MAX_KEY_BYTES => [&[tag], bytes].concat().into(),
            _ => [&[tag.to_ascii_uppercase()], &Sha256::digest(bytes)[..]].concat().into(),
        };
        let bytes = match (value, value.as_integer()) {
            (Value::Void | Value::String([]) | Value::Bytes([]), _) => return None,
            (Value::String(bytes) | Value::Bytes(bytes), _) => tagged(b's', bytes),
            (_, Some(number)) => tagged(b'i', &number.to_be_bytes()),
            (other, _) => tagged(b'o', OwnedTable::new().with("", other).view().as_bytes()),
        };
        let ttl_ms = headers.get(TTL).and_then(|it| number(it, TTLS_MS)).or(self.ttl_ms);
        let expires_ms = ttl_ms.map_or(NEVER, |ms| now_ms + ms);
        Some(Key { bytes, seen_ms: now_ms, expires_ms, max_keys: self.max_keys })
    }
}

/// RabbitMQ's plugin takes digits too, since forms make strings of numbers.
fn number(value: Value, range: RangeInclusive<i64>) -> Option<u64> {
    let number = value.as_integer().or_else(|| value.as_str()?.parse().ok());
    number.filter(|it| range.contains(it)).map(i64::unsigned_abs)
}
