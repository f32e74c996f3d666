//! The stored message: one run of bytes, the same in a queue's page and on disk.
//!
//! ```text
//! flags u8 | priority u8 | exchange length u8 | key length u8 | properties length u32
//! exchange | routing key | annotations, if flagged | properties, as they came | body
//! ```
//!
//! The length of the properties includes the annotations.

mod draft;
pub(crate) mod origin;

use crate::annotations::Annotations;
use crate::arguments::MAX_DURATION_MS;
use crate::blob::Blob;
use crate::exception::{Result, raise};
use crate::wire::{Array, Properties, Table, Value};
pub(crate) use draft::Draft;

const PREFIX_BYTES: usize = 8;
const WELL_FORMED: &str = "a message is checked when it is read from the disk";

// The flags summarise the properties, so that those of most messages are never decoded again.
const PERSISTENT: u8 = 1;
const HAS_EXPIRATION: u8 = 2;
/// A `CC` or `BCC` header adds routing keys.
const HAS_CC_OR_BCC: u8 = 4;
const HAS_ANNOTATIONS: u8 = 8;
/// Its `x-death` header came from a client, and the broker has not written one since.
const HAS_PUBLISHED_DEATHS: u8 = 16;
const HAS_DEAD_LETTER_ROUTE: u8 = 32;

/// Headers that list further routing keys. Consumers see the first and not the second.
pub(crate) const CC_HEADER: &str = "CC";
pub(crate) const BCC_HEADER: &str = "BCC";
pub(crate) const DELAY_HEADER: &str = "x-delay";
pub(crate) const DEATH_HEADER: &str = "x-death";
/// The headers by which a message names its own dead-letter exchange and routing key.
pub(crate) const DEAD_LETTER_HEADERS: [&str; 2] =
    ["x-dead-letter-exchange", "x-dead-letter-routing-key"];

/// The milliseconds that an `expiration` property stands for, if it is valid.
fn parse_expiration(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|&ms| ms <= MAX_DURATION_MS as u64)
}

pub(crate) fn check_expiration(text: &[u8]) -> Result {
    if parse_expiration(text).is_none() {
        raise!(
            PreconditionFailed,
            "invalid expiration '{}': expected milliseconds from 0 to {MAX_DURATION_MS}",
            text.escape_ascii()
        );
    }
    Ok(())
}

/// The strings in an array of routing keys. Items of other types are ignored.
fn keys_in(keys: Array<'_>) -> impl Iterator<Item = &[u8]> {
    keys.iter().filter_map(|key| if let Value::String(key) = key { Some(key) } else { None })
}

/// A view of a message, wherever it lies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Message<'a> {
    record: &'a [u8],
    shared: Option<&'a Blob>,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn new(record: &'a [u8]) -> Self {
        Self { record, shared: None }
    }

    /// The message that fills `blob`.
    #[inline]
    pub fn in_blob(blob: &'a Blob) -> Self {
        Self { record: blob.bytes(), shared: Some(blob) }
    }

    /// Whether bytes from a disk can be viewed as a message.
    pub fn is_well_formed(self) -> bool {
        self.record.len() >= PREFIX_BYTES
            && self.body_start() <= self.record.len()
            && self.split_properties().is_some_and(|(annotations, properties)| {
                Table::parse(annotations).is_ok() && Properties::decode(properties).is_ok()
            })
    }

    #[inline]
    pub fn is_persistent(self) -> bool {
        self.record[0] & PERSISTENT != 0
    }

    #[inline]
    pub fn priority(self) -> u8 {
        self.record[1]
    }

    #[inline]
    pub fn expiration_ms(self) -> Option<u64> {
        if self.record[0] & HAS_EXPIRATION == 0 {
            return None;
        }
        parse_expiration(self.properties().expiration?)
    }

    /// How long a delayed exchange holds the message. Clients write the header in many types.
    pub fn delay_ms(self) -> u64 {
        let delay_ms = self.header(DELAY_HEADER).and_then(|value| match value {
            Value::F32(number) => Some(number as i64),
            Value::F64(number) => Some(number as i64),
            value => value.as_integer().or_else(|| value.as_str()?.parse().ok()),
        });
        delay_ms.unwrap_or(0).clamp(0, MAX_DURATION_MS).unsigned_abs()
    }

    pub fn header(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.properties().headers?.get(name)
    }

    /// The routing keys that `CC` or `BCC` lists, unless a dead-letter routing key has replaced them.
    pub fn header_keys(self, name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let header = (self.record[0] & HAS_CC_OR_BCC != 0).then(|| self.header(name)).flatten();
        keys_in(if let Some(Value::Array(keys)) = header { keys } else { Array::default() })
    }

    #[inline]
    pub fn each_routing_key(self, mut f: impl FnMut(&'a [u8])) {
        f(self.routing_key());
        if self.record[0] & (HAS_CC_OR_BCC | HAS_ANNOTATIONS) != 0 {
            let hidden = keys_in(self.annotations().blind_copies);
            self.header_keys(CC_HEADER)
                .chain(self.header_keys(BCC_HEADER))
                .chain(hidden)
                .for_each(f);
        }
    }

    pub fn has_published_deaths(self) -> bool {
        self.record[0] & HAS_PUBLISHED_DEATHS != 0
    }

    /// Whether it has one of the [`DEAD_LETTER_HEADERS`].
    #[inline]
    pub fn has_dead_letter_route(self) -> bool {
        self.record[0] & HAS_DEAD_LETTER_ROUTE != 0
    }

    #[inline]
    pub fn has_annotations(self) -> bool {
        self.record[0] & HAS_ANNOTATIONS != 0
    }

    pub fn annotations(self) -> Annotations<'a> {
        let table = self.split_properties().and_then(|(it, _)| Table::parse(it).ok());
        Annotations::read(table.expect(WELL_FORMED))
    }

    #[inline]
    pub fn record(self) -> &'a [u8] {
        self.record
    }

    /// The blob that holds only this message, if it has one. Keeping that avoids a copy.
    #[inline]
    pub fn shared(self) -> Option<&'a Blob> {
        self.shared
    }

    #[inline]
    pub fn exchange(self) -> &'a [u8] {
        &self.record[PREFIX_BYTES..self.key_start()]
    }

    #[inline]
    pub fn routing_key(self) -> &'a [u8] {
        &self.record[self.key_start()..self.properties_start()]
    }

    #[inline]
    pub fn raw_properties(self) -> &'a [u8] {
        self.split_properties().expect(WELL_FORMED).1
    }

    /// The entries of the annotations' table, and the properties.
    #[inline]
    fn split_properties(self) -> Option<(&'a [u8], &'a [u8])> {
        let both = &self.record[self.properties_start()..self.body_start()];
        if self.record[0] & HAS_ANNOTATIONS == 0 {
            return Some((&[], both));
        }
        let (length, rest) = both.split_first_chunk()?;
        rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    }

    pub fn properties(self) -> Properties<'a> {
        Properties::decode(self.raw_properties()).expect("properties are checked at publish")
    }

    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.record[self.body_start()..]
    }

    #[inline]
    fn key_start(self) -> usize {
        PREFIX_BYTES + usize::from(self.record[2])
    }

    #[inline]
    fn properties_start(self) -> usize {
        self.key_start() + usize::from(self.record[3])
    }

    #[inline]
    pub fn body_start(self) -> usize {
        let length = self.record[4..PREFIX_BYTES].try_into().expect("four bytes");
        self.properties_start() + u32::from_le_bytes(length) as usize
    }
}
