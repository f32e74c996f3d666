//! The stored message: one run of bytes, the same in a queue's page and on disk.
//!
//! ```text
//! flags u8 | priority u8 | exchange length u8 | key length u8 | properties length u32
//! exchange | routing key | annotations, if flagged | properties, as they came | body
//! ```
//!
//! The length of the properties includes the annotations.

use alloc::vec::Vec;
use core::mem;

use crate::annotations::Annotations;
use crate::arguments::MAX_DURATION_MS;
use crate::blob::Blob;
use crate::exception::{Result, raise};
use crate::memory::Meter;
use crate::wire::{Array, Properties, Table, Value};

const PREFIX_BYTES: usize = 8;
const WELL_FORMED: &str = "a message is checked when it is read from the disk";

/// The flags say which properties matter, so that most messages' are never decoded again.
const PERSISTENT: u8 = 1;
const HAS_EXPIRATION: u8 = 2;
const HAS_MORE_KEYS: u8 = 4;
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

#[inline]
fn header_flags(headers: Table) -> u8 {
    let is_among = |name: &[u8], all: [&str; 2]| all.iter().any(|it| it.as_bytes() == name);
    headers.iter().fold(0, |flags, (name, _)| match name {
        _ if is_among(name, [CC_HEADER, BCC_HEADER]) => flags | HAS_MORE_KEYS,
        _ if name == DEATH_HEADER.as_bytes() => flags | HAS_PUBLISHED_DEATHS,
        _ if is_among(name, DEAD_LETTER_HEADERS) => flags | HAS_DEAD_LETTER_ROUTE,
        _ => flags,
    })
}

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

/// Items of other types are ignored.
fn keys_in(keys: Array<'_>) -> impl Iterator<Item = &[u8]> {
    keys.iter().filter_map(|key| if let Value::String(key) = key { Some(key) } else { None })
}

/// What lies between the routing key and the body, and the flag that goes with it.
fn join_properties(annotations: Annotations, properties: &[u8]) -> (Vec<u8>, u8) {
    let table = annotations.to_table();
    match table.view().as_bytes() {
        [] => (properties.into(), 0),
        entries => {
            let length =
                u32::try_from(entries.len()).expect("annotations fit a frame").to_le_bytes();
            ([&length, entries, properties].concat(), HAS_ANNOTATIONS)
        }
    }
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
        let header = (self.record[0] & HAS_MORE_KEYS != 0).then(|| self.header(name)).flatten();
        keys_in(if let Some(Value::Array(keys)) = header { keys } else { Array::default() })
    }

    #[inline]
    pub fn each_routing_key(self, mut f: impl FnMut(&'a [u8])) {
        f(self.routing_key());
        if self.record[0] & (HAS_MORE_KEYS | HAS_ANNOTATIONS) != 0 {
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

    pub fn annotations(self) -> Annotations<'a> {
        let table = self.split_properties().and_then(|(it, _)| Table::parse(it).ok());
        Annotations::read(table.expect(WELL_FORMED))
    }

    /// A copy with another route and other properties. An `x-death` header keeps its author, and
    /// `CC` keys that were replaced stay so.
    pub fn revised(
        self,
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties,
        annotations: Annotations,
    ) -> Draft {
        let mut draft = Draft::default();
        draft.start(exchange, routing_key);
        let (raw, flag) = join_properties(annotations, &properties.encode());
        draft.describe(properties, &raw, self.body().len());
        draft.record[0] &= self.record[0] | !(HAS_PUBLISHED_DEATHS | HAS_MORE_KEYS);
        draft.record[0] |= flag;
        draft.extend_body(self.body());
        draft
    }

    #[inline]
    pub fn record(self) -> &'a [u8] {
        self.record
    }

    /// The allocation that holds this message alone, if it can be kept instead of a copy.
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

/// A message being put together: first its route, then its properties, then its body.
#[derive(Debug, Clone, Default)]
pub(crate) struct Draft {
    record: Vec<u8>,
}

impl Draft {
    pub fn of(exchange: &[u8], routing_key: &[u8], properties: &Properties, body: &[u8]) -> Self {
        let mut draft = Self::default();
        draft.start(exchange, routing_key);
        draft.describe(properties, &properties.encode(), body.len());
        draft.extend_body(body);
        draft
    }

    pub fn copy_of(message: Message) -> Self {
        Self { record: message.record.into() }
    }

    pub fn set_exchange(&mut self, name: &[u8]) {
        let old = PREFIX_BYTES..PREFIX_BYTES + self.view().exchange().len();
        self.record.splice(old, name.iter().copied());
        self.record[2] = u8::try_from(name.len()).expect("a short string");
    }

    /// Starts a new message in the old one's buffer.
    #[inline]
    pub fn start(&mut self, exchange: &[u8], routing_key: &[u8]) {
        let short = |text: &[u8]| u8::try_from(text.len()).expect("a short string");
        self.record.clear();
        self.record.extend_from_slice(&[0, 0, short(exchange), short(routing_key), 0, 0, 0, 0]);
        self.record.extend_from_slice(exchange);
        self.record.extend_from_slice(routing_key);
    }

    /// Adds the properties, which `raw` encodes, and makes room for the body.
    #[inline]
    pub fn describe(&mut self, properties: &Properties, raw: &[u8], body_bytes: usize) {
        let length = u32::try_from(raw.len()).expect("properties fit a frame");
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        self.record[0] = flag(properties.delivery_mode == Some(Properties::PERSISTENT), PERSISTENT)
            | flag(properties.expiration.is_some(), HAS_EXPIRATION)
            | properties.headers.map_or(0, header_flags);
        self.record[1] = properties.priority.unwrap_or(0);
        self.record[4..PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
        self.record.reserve_exact(raw.len() + body_bytes);
        self.record.extend_from_slice(raw);
    }

    #[inline]
    pub fn extend_body(&mut self, part: &[u8]) {
        self.record.extend_from_slice(part);
    }

    /// Has the message stored whatever its delivery mode, which stays as it is.
    pub fn make_persistent(&mut self) {
        self.record[0] |= PERSISTENT;
    }

    /// Refuses routing headers that are not arrays.
    #[inline]
    pub fn check_routing_headers(&self) -> Result {
        for name in
            [CC_HEADER, BCC_HEADER].into_iter().filter(|_| self.record[0] & HAS_MORE_KEYS != 0)
        {
            if let Some(value) =
                self.view().header(name).filter(|it| !matches!(it, Value::Array(_)))
            {
                raise!(
                    PreconditionFailed,
                    "invalid message: header '{name}' must be an array, got {}",
                    value.type_name()
                );
            }
        }
        Ok(())
    }

    /// Takes the `BCC` header out of consumers' sight, once the message is routed.
    #[inline]
    pub fn hide_blind_copies(&mut self) {
        let message = self.view();
        if self.record[0] & HAS_MORE_KEYS != 0
            && let Some(Value::Array(blind_copies)) = message.header(BCC_HEADER)
        {
            let properties = message.properties();
            let headers = properties.headers.unwrap_or_default().replacing(BCC_HEADER, None);
            let raw = Properties { headers: Some(headers.view()), ..properties }.encode();
            self.replace_properties(join_properties(
                Annotations { blind_copies, ..message.annotations() },
                &raw,
            ));
        }
    }

    pub fn set_publisher(&mut self, user: &str) {
        let message = self.view();
        let annotations = Annotations { publisher: Some(user), ..message.annotations() };
        self.replace_properties(join_properties(annotations, message.raw_properties()));
    }

    /// Its `x-death` header stays, but none of those deaths can be part of a cycle any more.
    pub fn forget_recent_deaths(&mut self) {
        let message = self.view();
        if message.annotations().recent_deaths > 0 {
            let annotations = Annotations { recent_deaths: 0, ..message.annotations() };
            self.replace_properties(join_properties(annotations, message.raw_properties()));
        }
    }

    /// Its `CC` header stays, but no longer routes it.
    pub fn ignore_copies(&mut self) {
        self.record[0] &= !HAS_MORE_KEYS;
    }

    /// Notes that the broker has written its `x-death` header.
    pub fn claim_deaths(&mut self) {
        self.record[0] &= !HAS_PUBLISHED_DEATHS;
    }

    fn replace_properties(&mut self, (raw, flag): (Vec<u8>, u8)) {
        let old = self.view().properties_start()..self.view().body_start();
        self.record[0] = self.record[0] & !HAS_ANNOTATIONS | flag;
        self.record[4..PREFIX_BYTES].copy_from_slice(&(raw.len() as u32).to_le_bytes());
        self.record.reserve_exact(raw.len().saturating_sub(old.len()));
        self.record.splice(old, raw);
    }

    #[inline]
    pub fn view(&self) -> Message<'_> {
        Message::new(&self.record)
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.record.capacity()
    }

    /// Moves the message out, leaving the draft without a buffer.
    pub fn share(&mut self, meter: &Meter) -> Blob {
        Blob::from_vec(mem::take(&mut self.record), meter)
    }
}
