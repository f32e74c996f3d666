//! What clients have sent and got, and when. The broker's log adds when each connection began and ended.
//!
//! Times are milliseconds. Of two things in the same one, neither counts as the earlier.

use crate::codec::{self, Properties, Value};
use crate::scenario::{Connect, Disconnect, Subscribe};
use crate::topics;

/// The time of what has not happened. It leaves room for sums.
pub const NEVER: u64 = u64::MAX / 4;
/// Without a fault, the broker does and syncs within this time all that is due.
pub const SETTLE_MS: u64 = 1_000;

#[derive(Default)]
pub struct History {
    pub connections: Vec<Connection>,
    pub sessions: Vec<Session>,
    pub messages: Vec<Message>,
    pub queue: Option<Queue>,
    pub deletions: Vec<Deletion>,
    pub faults: Faults,
}

#[derive(Clone)]
pub struct Connection {
    /// As it was sent, with what its version implies. A stranger and an AMQP client have none.
    pub connect: Option<Connect>,
    pub will: Option<usize>,
    pub opened_ms: u64,
    pub admitted_ms: u64,
    /// When the client took up its session.
    pub answered_ms: u64,
    pub has_session: bool,
    /// When the broker last got bytes.
    pub heard_ms: u64,
    /// When the broker last went on reading after a pause.
    pub resumed_ms: u64,
    pub has_stopped_reading: bool,
    /// When the client stopped taking messages.
    pub left_ms: u64,
    pub ended_ms: u64,
    pub disconnect: Option<Disconnect>,
    /// The broker has handled the DISCONNECT.
    pub is_disconnected: bool,
    pub has_hung_up: bool,
    /// The codes that may answer its wrong packet, and whether one must.
    pub wrong: Option<(&'static [u8], bool)>,
    /// The code of the broker's DISCONNECT, or of a CONNACK that refuses.
    pub last_code: Option<u8>,
    pub has_seen_close: bool,
    /// The long spans in which the client got nothing and held nothing back, and the start of the latest.
    pub idle: Vec<(u64, u64)>,
    pub idle_from_ms: u64,
}

impl Connection {
    pub fn new(connect: Option<Connect>) -> Self {
        Self {
            connect,
            will: None,
            opened_ms: 0,
            admitted_ms: NEVER,
            answered_ms: NEVER,
            has_session: false,
            heard_ms: 0,
            resumed_ms: 0,
            has_stopped_reading: false,
            left_ms: NEVER,
            ended_ms: NEVER,
            disconnect: None,
            is_disconnected: false,
            has_hung_up: false,
            wrong: None,
            last_code: None,
            has_seen_close: false,
            idle: Vec::new(),
            idle_from_ms: 0,
        }
    }

    pub fn spec(&self) -> &Connect {
        self.connect.as_ref().expect("it is an MQTT client's")
    }

    pub fn is_of(&self, client: u32) -> bool {
        self.connect.as_ref().is_some_and(|it| it.client == client)
    }

    pub fn note_busy(&mut self, now_ms: u64, for_ms: u32) {
        if now_ms > self.idle_from_ms + SETTLE_MS && now_ms > self.answered_ms {
            self.idle.push((self.idle_from_ms, now_ms));
        }
        self.idle_from_ms = self.idle_from_ms.max(now_ms + u64::from(for_ms));
    }
}

/// From a CONNACK without a session to the last that resumes it.
#[derive(Default)]
pub struct Session {
    pub client: u32,
    pub connections: Vec<usize>,
    pub changes: Vec<Change>,
    pub receipts: Vec<Receipt>,
}

/// A SUBSCRIBE or an UNSUBSCRIBE.
pub struct Change {
    pub step: Subscribe,
    pub filter: String,
    pub connection: usize,
    pub asked_ms: u64,
    pub answered_ms: u64,
}

/// A message that reaches the application. A repeat of QoS 2 does not.
pub struct Receipt {
    pub message: usize,
    pub connection: usize,
    pub at_ms: u64,
    /// Without its payload.
    pub packet: codec::Publish,
    pub is_refused: bool,
    pub is_acked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Client(u32),
    Will(u32),
    /// By its connection.
    Amqp(usize),
}

pub struct Message {
    pub source: Source,
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    /// Of its payload, unless that is too few for its number. With 0 it is empty.
    pub bytes: usize,
    /// 0 is never.
    pub expiry_s: u32,
    pub has_properties: bool,
    /// The last that it was sent on.
    pub connection: usize,
    pub is_resent: bool,
    pub is_refused: bool,
    pub sent_ms: u64,
    /// At QoS 0, a later ping has been answered.
    pub acked_ms: u64,
}

impl Message {
    pub fn is_forbidden(&self) -> bool {
        self.topic == topics::FORBIDDEN_TOPIC
    }

    pub fn payload(&self, number: usize) -> Vec<u8> {
        let mut payload = if self.bytes == 0 { Vec::new() } else { format!("{number} ").into() };
        payload.resize(payload.len().max(self.bytes), b'a' + (number % 26) as u8);
        payload
    }

    /// Those that reach an MQTT client, in the order of their ids.
    pub fn properties(&self) -> Properties {
        let pair =
            |name: &str, it: &str| (codec::USER_PROPERTY, Value::Pair(name.into(), it.into()));
        let content_type = || (codec::CONTENT_TYPE, Value::Bytes("text".into()));
        match self.source {
            _ if !self.has_properties => Vec::new(),
            Source::Amqp(_) => vec![content_type(), pair("k", "1")],
            _ => vec![
                (codec::PAYLOAD_FORMAT, Value::Number(1)),
                content_type(),
                (codec::RESPONSE_TOPIC, Value::Bytes("r/s.t".into())),
                (codec::CORRELATION_DATA, Value::Bytes(vec![0xFF, 0])),
                pair("k", "2"),
                pair("CC", "a"),
                pair("k", "1"),
            ],
        }
    }

    pub fn to_packet(&self, number: usize) -> codec::Publish {
        let mut properties = self.properties();
        properties.extend(codec::unless_zero(&[(codec::MESSAGE_EXPIRY, self.expiry_s)]));
        let (topic, payload) = (self.topic.clone(), self.payload(number));
        let Self { qos, retain, .. } = *self;
        codec::Publish { qos, retain, topic, properties, payload, ..Default::default() }
    }
}

/// The durable queue of the AMQP consumer.
pub struct Queue {
    pub binding_key: String,
    pub bound_ms: u64,
    /// Each message with when it came, and whether it was marked as redelivered.
    pub receipts: Vec<(usize, u64, bool)>,
}

pub struct Deletion {
    pub client: u32,
    pub asked_ms: u64,
    /// Or when the broker ended.
    pub answered_ms: u64,
}

#[derive(Default)]
pub struct Faults {
    /// The spans in which the broker was down or suspended, or its disk in trouble.
    pub stalls: Vec<(u64, u64)>,
    pub crashes_ms: Vec<u64>,
    pub shutdowns_ms: Vec<u64>,
    /// The sum of the steps of the wall clock, forward and back.
    pub clock_steps_ms: u64,
}

impl Faults {
    /// When all that was due at this time is done and synced, if need be by the next broker.
    pub fn settled_ms(&self, from_ms: u64) -> u64 {
        let mut until_ms = from_ms + SETTLE_MS;
        // They are in the order of their starts.
        for &(start_ms, end_ms) in &self.stalls {
            if start_ms <= until_ms {
                until_ms = until_ms.max(end_ms + SETTLE_MS);
            }
        }
        until_ms
    }

    pub fn has_crash(&self, from_ms: u64, to_ms: u64) -> bool {
        self.crashes_ms.iter().any(|it| (from_ms..=to_ms).contains(it))
    }

    /// Whether a crash may have undone what the broker did at this time.
    pub fn may_undo(&self, at_ms: u64) -> bool {
        self.has_crash(at_ms, self.settled_ms(at_ms))
    }

    /// Only the wall clock can tell a broker how long it was down.
    pub fn clock_error_ms(&self) -> u64 {
        let has_restarted = !self.crashes_ms.is_empty() || !self.shutdowns_ms.is_empty();
        if has_restarted { self.clock_steps_ms } else { 0 }
    }
}

impl History {
    /// The number of the message that has exactly this payload.
    pub fn identify(&self, payload: &[u8]) -> Option<usize> {
        let number = str::from_utf8(payload.split(|&it| it == b' ').next()?).ok()?.parse().ok()?;
        Some(number)
            .filter(|&it: &usize| self.messages.get(it).is_some_and(|m| m.payload(it) == payload))
    }

    pub fn has_deletion(&self, client: u32, from_ms: u64, to_ms: u64) -> bool {
        let mut all = self.deletions.iter();
        all.any(|it| it.client == client && it.asked_ms <= to_ms && from_ms <= it.answered_ms)
    }
}
