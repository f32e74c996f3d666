//! The stored message: one run of bytes, the same in a queue's page and on disk.
//!
//! ```text
//! persistent u8 | priority u8 | exchange length u8 | key length u8 | properties length u32
//! exchange | routing key | properties, as they came | body
//! ```

use alloc::vec::Vec;
use core::mem;

use crate::blob::Blob;
use crate::memory::Meter;
use crate::wire::Properties;

const PREFIX_BYTES: usize = 8;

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
            && Properties::decode(self.raw_properties()).is_ok()
    }

    #[inline]
    pub fn is_persistent(self) -> bool {
        self.record[0] != 0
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
        &self.record[self.properties_start()..self.body_start()]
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
#[derive(Debug, Default)]
pub(crate) struct Draft {
    record: Vec<u8>,
}

impl Draft {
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
        self.record[0] = u8::from(properties.delivery_mode == Some(Properties::PERSISTENT));
        self.record[1] = properties.priority.unwrap_or(0);
        self.record[4..PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
        self.record.reserve_exact(raw.len() + body_bytes);
        self.record.extend_from_slice(raw);
    }

    #[inline]
    pub fn extend_body(&mut self, part: &[u8]) {
        self.record.extend_from_slice(part);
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
