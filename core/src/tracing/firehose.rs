//! Copies of publishes and deliveries for `amq.rabbitmq.trace`, in RabbitMQ's form.

use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::{iter, mem};

use crate::host::manage::{Party, TRACE_EXCHANGE};
use crate::ids::VhostId;
use crate::marks::Mark;
use crate::message::{BCC_HEADER, CC_HEADER, Draft, Message};
use crate::wire::{OwnedArray, OwnedTable, Properties, Table, Value};

/// Beyond this, a copy lacks the original's headers and its queues, so that it fits a frame of the
/// usual size.
const MAX_HEADER_BYTES: usize = 120 * 1024;
const MAX_KEY_BYTES: usize = 255;

/// A message, and the header that its delivery adds.
type Original<'a> = (Message<'a>, Option<(&'static str, i64)>);

/// What a copy says besides the message.
#[derive(Debug)]
pub(crate) struct Envelope<'a> {
    pub vhost: VhostId,
    pub vhost_name: &'a str,
    pub party: &'a Party,
}

#[derive(Debug)]
pub(crate) struct PendingCopy {
    pub vhost: VhostId,
    pub draft: Draft,
}

impl PendingCopy {
    pub fn of_publish<'a>(
        message: Message,
        queues: impl Iterator<Item = &'a str>,
        envelope: &Envelope,
    ) -> Self {
        let queues: OwnedArray = queues.map(Value::text).collect();
        let key = [b"publish.", message.exchange()].concat();
        Self::new(key, ("routed_queues", Value::Array(queues.view())), (message, None), envelope)
    }

    pub fn of_delivery(
        original: Original,
        queue: &str,
        redelivered: bool,
        envelope: &Envelope,
    ) -> Self {
        let key = [b"deliver.", queue.as_bytes()].concat();
        Self::new(key, ("redelivered", Value::I32(redelivered.into())), original, envelope)
    }

    fn new(mut key: Vec<u8>, own: (&str, Value), original: Original, envelope: &Envelope) -> Self {
        key.truncate(MAX_KEY_BYTES);
        let whole = headers(original, envelope, true).with(own.0, own.1);
        let bytes = whole.view().as_bytes();
        // The original's headers may be nested as deep as any can be.
        let headers = match bytes.len() <= MAX_HEADER_BYTES && Table::parse(bytes).is_ok() {
            true => whole,
            false => headers(original, envelope, false),
        };
        let properties = Properties { headers: Some(headers.view()), ..Properties::default() };
        let draft = Draft::of(TRACE_EXCHANGE.as_bytes(), &key, &properties, original.0.body());
        Self { vhost: envelope.vhost, draft }
    }

    pub fn size_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.draft.memory_bytes()
    }
}

fn headers((message, added): Original, envelope: &Envelope, is_whole: bool) -> OwnedTable {
    let original = message.properties();
    let mut shown = original.headers.filter(|_| is_whole).map(|it| it.replacing(BCC_HEADER, None));
    if let Some((name, number)) = added {
        shown = Some(shown.unwrap_or_default().view().replacing(name, Some(Value::I64(number))));
    }
    let named = original.named().into_iter().filter_map(|(name, value)| match value? {
        Value::U8(number) => Some((name, Value::I32(number.into()))),
        value @ Value::Timestamp(seconds) => {
            let (short, long) = (seconds.try_into().map(Value::I32), seconds.try_into());
            Some((name, short.or(long.map(Value::I64)).unwrap_or(value)))
        }
        value => Some((name, value)),
    });
    let properties: OwnedTable =
        named.chain(shown.iter().map(|it| ("headers", Value::Table(it.view())))).collect();
    let copied = message.header_keys(CC_HEADER).filter(|_| is_whole);
    let keys: OwnedArray =
        iter::once(message.routing_key()).chain(copied).map(Value::String).collect();
    let (connection, channel, user) = match envelope.party {
        Party::Client(it) => (it.peer.to_string(), it.channel, &*it.user),
        Party::Operator(user) => (String::new(), 0, user.as_deref().unwrap_or_default()),
        Party::Hidden => Default::default(),
    };
    OwnedTable::new()
        .with("exchange_name", Value::String(message.exchange()))
        .with("routing_keys", Value::Array(keys.view()))
        .with("properties", Value::Table(properties.view()))
        .with("vhost", Value::text(envelope.vhost_name))
        .with("connection", Value::text(&connection))
        .with("channel", Value::I32(channel.into()))
        .with("user", Value::text(user))
}

/// Copies wait here for the end of the present input, and for memory and disk.
#[derive(Debug, Default)]
pub(super) struct Firehose {
    pending: VecDeque<PendingCopy>,
    pub used_bytes: usize,
    pub max_bytes: usize,
    /// How many have found no room since the log was last told.
    dropped: u64,
}

impl Firehose {
    /// `copy` is called only if there is room.
    pub fn add(&mut self, copy: impl FnOnce() -> PendingCopy) {
        if self.pending.is_empty() || self.used_bytes < self.max_bytes {
            let copy = copy();
            self.used_bytes += copy.size_bytes();
            self.pending.push_back(copy);
        } else {
            Mark::TraceCopyDropped.hit();
            self.dropped += 1;
        }
    }

    pub fn count(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub fn next(&self) -> Option<&PendingCopy> {
        self.pending.front()
    }

    pub fn forget_vhost(&mut self, vhost: VhostId) {
        self.pending.retain(|it| it.vhost != vhost);
        self.used_bytes = self.pending.iter().map(PendingCopy::size_bytes).sum();
    }

    /// With the last one comes the number of those that were dropped.
    pub fn take(&mut self) -> Option<(PendingCopy, u64)> {
        let copy = self.pending.pop_front()?;
        self.used_bytes -= copy.size_bytes();
        if !self.pending.is_empty() {
            return Some((copy, 0));
        }
        self.pending = VecDeque::new();
        Some((copy, mem::take(&mut self.dropped)))
    }
}
