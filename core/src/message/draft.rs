//! Building and changing a message.

use alloc::vec::Vec;
use core::mem;

use super::{
    BCC_HEADER, CC_HEADER, DEAD_LETTER_HEADERS, DEATH_HEADER, HAS_ANNOTATIONS, HAS_CC_OR_BCC,
    HAS_DEAD_LETTER_ROUTE, HAS_EXPIRATION, HAS_PUBLISHED_DEATHS, Message, PERSISTENT, PREFIX_BYTES,
};
use crate::annotations::Annotations;
use crate::blob::Blob;
use crate::exception::{Result, raise};
use crate::memory::Meter;
use crate::wire::{Properties, Table, Value};

/// A message being put together: first its route, then its properties, then its body.
#[derive(Debug, Clone, Default)]
pub(crate) struct Draft {
    record: Vec<u8>,
}

impl Draft {
    pub fn of(exchange: &[u8], routing_key: &[u8], properties: &Properties, body: &[u8]) -> Self {
        let mut draft = Self::default();
        draft.start(exchange, routing_key);
        draft.set_properties(properties, &properties.encode(), body.len());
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

    /// Starts a new message with the route and properties of `other`, and makes room for the body.
    #[inline]
    pub fn start_as(&mut self, other: &Self, body_bytes: usize) {
        self.record.clear();
        self.record.reserve_exact(other.record.len() + body_bytes);
        self.record.extend_from_slice(&other.record);
    }

    /// Adds the properties, which `raw` encodes, and makes room for the body.
    #[inline]
    pub fn set_properties(&mut self, properties: &Properties, raw: &[u8], body_bytes: usize) {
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

    /// As [`set_properties`](Self::set_properties), with annotations.
    #[inline]
    pub fn set_annotated(
        &mut self,
        annotations: Annotations,
        properties: &Properties,
        body_bytes: usize,
    ) {
        let (raw, flag) = join_properties(annotations, &properties.encode());
        self.set_properties(properties, &raw, body_bytes);
        self.record[0] |= flag;
    }

    #[inline]
    pub fn extend_body(&mut self, part: &[u8]) {
        self.record.extend_from_slice(part);
    }

    /// Makes the message survive a restart. Its `delivery_mode` property does not change.
    pub fn make_persistent(&mut self) {
        self.record[0] |= PERSISTENT;
    }

    /// Refuses routing headers that are not arrays.
    #[inline]
    pub fn check_routing_headers(&self) -> Result {
        if self.record[0] & HAS_CC_OR_BCC == 0 { Ok(()) } else { self.check_arrays() }
    }

    #[cold]
    fn check_arrays(&self) -> Result {
        for name in [CC_HEADER, BCC_HEADER] {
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

    /// Moves the `BCC` header into the annotations, once the message is routed. Consumers must not
    /// see it.
    #[inline]
    pub fn hide_blind_copies(&mut self) {
        if self.record[0] & HAS_CC_OR_BCC != 0 {
            self.move_blind_copies();
        }
    }

    #[cold]
    fn move_blind_copies(&mut self) {
        let message = self.view();
        if let Some(Value::Array(blind_copies)) = message.header(BCC_HEADER) {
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

    /// They must be in order.
    #[cold]
    pub fn set_turns(&mut self, turns: &[u32]) {
        let (message, turns) =
            (self.view(), Vec::from_iter(turns.iter().map(|it| it.to_be_bytes())));
        let annotations = Annotations { turns: &turns, ..message.annotations() };
        self.replace_properties(join_properties(annotations, message.raw_properties()));
    }

    /// Keeps the `x-death` header, but its entries no longer count in the detection of cycles. Nor is it for
    /// one member of a shared subscription any more.
    pub fn forget_past_routes(&mut self) {
        let (message, old) = (self.view(), self.view().annotations());
        if old.recent_deaths > 0 || !old.turns.is_empty() {
            let annotations = Annotations { recent_deaths: 0, turns: &[], ..old };
            self.replace_properties(join_properties(annotations, message.raw_properties()));
        }
    }

    /// Keeps the `CC` header, but no longer routes by it.
    pub fn stop_routing_by_cc(&mut self) {
        self.record[0] &= !HAS_CC_OR_BCC;
    }

    /// Notes that the broker has written the `x-death` header.
    pub fn mark_x_death_as_own(&mut self) {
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

impl Message<'_> {
    /// A copy with another route and other properties. An `x-death` header that the broker wrote
    /// still counts as the broker's, and a `CC` header that was ignored is still ignored.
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
        draft.set_properties(properties, &raw, self.body().len());
        draft.record[0] &= self.record[0] | !(HAS_PUBLISHED_DEATHS | HAS_CC_OR_BCC);
        draft.record[0] |= flag;
        draft.extend_body(self.body());
        draft
    }
}

#[inline]
fn header_flags(headers: Table) -> u8 {
    let is_among = |name: &[u8], all: [&str; 2]| all.iter().any(|it| it.as_bytes() == name);
    headers.iter().fold(0, |flags, (name, _)| match name {
        _ if is_among(name, [CC_HEADER, BCC_HEADER]) => flags | HAS_CC_OR_BCC,
        _ if name == DEATH_HEADER.as_bytes() => flags | HAS_PUBLISHED_DEATHS,
        _ if is_among(name, DEAD_LETTER_HEADERS) => flags | HAS_DEAD_LETTER_ROUTE,
        _ => flags,
    })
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
