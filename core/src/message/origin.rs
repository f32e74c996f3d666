//! What a message that was published over MQTT has besides its AMQP form.
//!
//! ```text
//! flags u8 | expiry u64, if flagged | subscription id u32, if a replay | topic | publisher | properties
//! ```
//!
//! A message whose topic is its routing key, with a QoS below 2 and nothing else, needs none of it.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use super::Message;
use crate::mqtt::{Properties, Property, Reader, topic, write};
use crate::wire;

const QOS: u8 = 3;
const RETAIN: u8 = 4;
const EXPIRES: u8 = 8;
const REPLAY: u8 = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Origin<'a> {
    pub qos: u8,
    pub retain: bool,
    /// By the clock of queues.
    pub expires_ms: Option<u64>,
    /// It is a retained message that is sent for a new subscription, with this id or 0.
    pub replay: Option<u32>,
    pub topic: &'a [u8],
    /// The id of its client, if that has a no-local subscription.
    pub publisher: &'a [u8],
    /// Those that are [forwarded](Property::FORWARDED).
    pub properties: &'a [u8],
}

impl<'a> Origin<'a> {
    /// Empty if the AMQP form says it all.
    #[inline]
    pub fn encode(&self) -> Vec<u8> {
        let Self { qos, retain, expires_ms, replay, topic, publisher, properties } = *self;
        let mut out = Vec::new();
        if qos < 2
            && *self == (Self { qos, topic, ..Self::default() })
            && topic::survives_as_key(topic)
        {
            return out;
        }
        let flags = [(retain, RETAIN), (expires_ms.is_some(), EXPIRES), (replay.is_some(), REPLAY)];
        out.push(flags.into_iter().filter(|it| it.0).fold(qos, |all, (_, flag)| all | flag));
        out.extend(expires_ms.into_iter().flat_map(u64::to_be_bytes));
        out.extend(replay.into_iter().flat_map(u32::to_be_bytes));
        write::binary(topic, &mut out);
        write::binary(publisher, &mut out);
        out.extend_from_slice(properties);
        out
    }

    /// `None` if it has none, or has been given another routing key since.
    #[inline]
    pub fn of(message: Message<'a>) -> Option<Self> {
        let mut reader = Reader(message.has_annotations().then(|| message.annotations().mqtt)?);
        let flags = reader.0.split_off_first().copied()?;
        let expires_ms = (flags & EXPIRES != 0).then(|| reader.array().map(u64::from_be_bytes));
        let replay = (flags & REPLAY != 0).then(|| reader.long());
        let origin = Self {
            qos: (flags & QOS).min(2),
            retain: flags & RETAIN != 0,
            expires_ms: expires_ms.transpose().ok()?,
            replay: replay.transpose().ok()?,
            topic: reader.binary().ok()?,
            publisher: reader.binary().ok()?,
            properties: reader.0,
        };
        topic::to_key(origin.topic).eq(message.routing_key().iter().copied()).then_some(origin)
    }

    pub fn properties(&self) -> Properties<'a> {
        Properties::parse(self.properties, &[&Property::FORWARDED]).unwrap_or_default()
    }
}

/// The topic and the QoS under which MQTT clients get any message. `None` if its key makes no topic.
#[inline]
pub(crate) fn as_mqtt<'a>(
    message: Message<'a>,
    origin: Option<Origin<'a>>,
) -> Option<(Cow<'a, [u8]>, u8)> {
    if let Some(it) = origin {
        return Some((it.topic.into(), it.qos));
    }
    let is_persistent = message.is_persistent()
        && message.properties().delivery_mode == Some(wire::Properties::PERSISTENT);
    Some((topic::of_key(message.routing_key())?.into(), is_persistent.into()))
}
