//! MQTT as a client writes and reads it. It shares nothing with the broker's codec, and refuses whatever a
//! server may not send. The fuzz target uses this file too.

/// The protocol levels.
pub const V3_1: u8 = 3;
pub const V3_1_1: u8 = 4;
pub const V5: u8 = 5;

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const PINGREQ: [u8; 2] = [0xC0, 0];
/// Reason codes from this one on are failures.
pub const FAILURE: u8 = 0x80;

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0B;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const WILL_DELAY: u8 = 0x18;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const USER_PROPERTY: u8 = 0x26;
pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;

const OF_PUBLISH: &[u8] = &[0x01, 0x02, 0x03, 0x08, 0x09, 0x0B, 0x23];
const OF_CONNACK: &[u8] = &[
    0x11, 0x12, 0x13, 0x15, 0x16, 0x1A, 0x1C, 0x1F, 0x21, 0x22, 0x24, 0x25, 0x27, 0x28, 0x29, 0x2A,
];
const OF_ACK: &[u8] = &[0x1F];
const OF_DISCONNECT: &[u8] = &[0x1C, 0x1F];

type Result<T> = std::result::Result<T, &'static str>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Number(u32),
    Bytes(Vec<u8>),
    Pair(String, String),
}

pub type Properties = Vec<(u8, Value)>;

/// The size of a property that is a number of fixed size.
fn number_bytes(property: u8) -> Option<usize> {
    match property {
        0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2A => Some(1),
        0x13 | 0x21..=0x23 => Some(2),
        0x02 | 0x11 | 0x18 | 0x27 => Some(4),
        _ => None,
    }
}

pub fn numbers(properties: &Properties, wanted: u8) -> impl Iterator<Item = u32> {
    properties.iter().filter_map(move |it| match *it {
        (property, Value::Number(number)) if property == wanted => Some(number),
        _ => None,
    })
}

/// Properties for those of the numbers that are not 0.
pub fn unless_zero(numbers: &[(u8, u32)]) -> Properties {
    numbers.iter().filter(|it| it.1 > 0).map(|&(id, it)| (id, Value::Number(it))).collect()
}

/// What follows a packet's fixed header.
#[derive(Default)]
pub struct Body(Vec<u8>);

impl Body {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn short(self, number: u16) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn field(self, bytes: impl AsRef<[u8]>) -> Self {
        self.short(bytes.as_ref().len() as u16).raw(bytes.as_ref())
    }

    fn variable(self, number: usize) -> Self {
        match number {
            ..128 => self.raw(&[number as u8]),
            _ => self.raw(&[number as u8 | 0x80]).variable(number >> 7),
        }
    }

    fn sized(self, other: Self) -> Self {
        self.variable(other.0.len()).raw(&other.0)
    }

    pub fn properties(self, version: u8, properties: &[(u8, Value)]) -> Self {
        let add = |all: Self, (id, value): &(u8, Value)| match (all.raw(&[*id]), value) {
            (all, Value::Number(it)) => match number_bytes(*id) {
                Some(size) => all.raw(&it.to_be_bytes()[4 - size..]),
                None => all.variable(*it as usize),
            },
            (all, Value::Bytes(it)) => all.field(it),
            (all, Value::Pair(name, it)) => all.field(name).field(it),
        };
        if version == V5 { self.sized(properties.iter().fold(Self::default(), add)) } else { self }
    }

    pub fn packet(self, first: u8) -> Vec<u8> {
        Self(vec![first]).sized(self).0
    }
}

/// A will too.
#[derive(Debug, Clone, Default)]
pub struct Publish {
    pub is_duplicate: bool,
    pub qos: u8,
    pub retain: bool,
    pub topic: String,
    pub id: u16,
    pub properties: Properties,
    pub payload: Vec<u8>,
}

impl Publish {
    pub fn encode(&self, version: u8) -> Vec<u8> {
        let body = Body::default().field(&self.topic);
        let body = if self.qos > 0 { body.short(self.id) } else { body };
        let flags = u8::from(self.is_duplicate) << 3 | self.qos << 1 | u8::from(self.retain);
        body.properties(version, &self.properties).raw(&self.payload).packet(0x30 | flags)
    }
}

/// The user is `guest`.
#[derive(Debug, Clone, Default)]
pub struct Connect<'a> {
    pub client_id: &'a str,
    pub password: &'a str,
    pub is_clean: bool,
    pub keep_alive_s: u16,
    pub properties: Properties,
    pub will: Option<Publish>,
}

impl Connect<'_> {
    pub fn encode(&self, version: u8) -> Vec<u8> {
        let will = self.will.as_ref().map_or(0, |it| 4 | it.qos << 3 | u8::from(it.retain) << 5);
        let mut body = Body::default()
            .field(if version == V3_1 { "MQIsdp" } else { "MQTT" })
            .raw(&[version, 0xC0 | will | u8::from(self.is_clean) << 1])
            .short(self.keep_alive_s)
            .properties(version, &self.properties)
            .field(self.client_id);
        if let Some(it) = &self.will {
            body = body.properties(version, &it.properties).field(&it.topic).field(&it.payload);
        }
        body.field("guest").field(self.password).packet(0x10)
    }
}

pub fn ack(kind: u8, id: u16, code: u8) -> Vec<u8> {
    Body::default().short(id).raw(&[code][..usize::from(code > 0)]).packet(kind)
}

/// A `subscription_id` of 0 is none.
pub fn subscribe(version: u8, id: u16, filter: &str, options: u8, subscription_id: u32) -> Vec<u8> {
    let properties = unless_zero(&[(SUBSCRIPTION_ID, subscription_id)]);
    let body = Body::default().short(id).properties(version, &properties);
    body.field(filter).raw(&[options]).packet(0x82)
}

pub fn unsubscribe(version: u8, id: u16, filter: &str) -> Vec<u8> {
    Body::default().short(id).properties(version, &[]).field(filter).packet(0xA2)
}

pub fn disconnect(version: u8, code: u8, expiry_s: Option<u32>) -> Vec<u8> {
    let properties = Vec::from_iter(expiry_s.map(|it| (SESSION_EXPIRY, Value::Number(it))));
    let body = Body::default().raw(&[code][..usize::from(version == V5)]);
    body.properties(version, &properties).packet(0xE0)
}

/// What a server sends.
#[derive(Debug)]
pub enum Packet {
    Connack {
        has_session: bool,
        code: u8,
        properties: Properties,
    },
    Publish(Publish),
    Ack {
        kind: u8,
        id: u16,
        code: u8,
    },
    /// A SUBACK or an UNSUBACK.
    Codes {
        id: u16,
        codes: Vec<u8>,
    },
    Pingresp,
    Disconnect {
        code: u8,
    },
}

const CUT_SHORT: &str = "a field is cut short";

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    fn number(&mut self, size: usize) -> Result<u32> {
        Ok(self.take(size)?.iter().fold(0, |all, &it| all << 8 | u32::from(it)))
    }

    fn id(&mut self) -> Result<u16> {
        Some(self.number(2)? as u16).filter(|&it| it > 0).ok_or("a packet id is 0")
    }

    fn variable(&mut self) -> Result<u32> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            match self.number(1)? {
                0 if shift > 0 => break,
                last @ ..128 => return Ok(number | last << shift),
                other => number |= (other - 128) << shift,
            }
        }
        Err("a number has too many bytes")
    }

    fn field(&mut self) -> Result<&'a [u8]> {
        self.number(2).and_then(|count| self.take(count as usize))
    }

    fn text(&mut self) -> Result<String> {
        let text = str::from_utf8(self.field()?).ok().filter(|it| !it.contains('\0'));
        text.map(String::from).ok_or("a text is not UTF-8, or has a null")
    }

    fn properties(&mut self, version: u8, allowed: &[u8]) -> Result<Properties> {
        let count = if version == V5 { self.variable()? } else { 0 };
        let (mut rest, mut all) = (Reader(self.take(count as usize)?), Properties::new());
        while let Ok(&[id]) = rest.take(1) {
            let is_repeated = id != SUBSCRIPTION_ID && all.iter().any(|it| it.0 == id);
            let value = match (id, number_bytes(id)) {
                (USER_PROPERTY, _) => Value::Pair(rest.text()?, rest.text()?),
                _ if is_repeated || !allowed.contains(&id) => {
                    return Err("a property is repeated, or is not for this packet");
                }
                (_, Some(size)) => Value::Number(rest.number(size)?),
                (SUBSCRIPTION_ID, _) => Value::Number(rest.variable()?),
                (CORRELATION_DATA | 0x16, _) => Value::Bytes(rest.field()?.into()),
                _ => Value::Bytes(rest.text()?.into()),
            };
            all.push((id, value));
        }
        Ok(all)
    }

    /// A reason code and properties, either of which may be left out.
    fn outcome(&mut self, version: u8, allowed: &[u8]) -> Result<u8> {
        let code = if version == V5 { self.number(1).unwrap_or(0) } else { 0 };
        if !self.0.is_empty() {
            self.properties(version, allowed)?;
        }
        Ok(code as u8)
    }

    fn publish(&mut self, flags: u8, version: u8) -> Result<Publish> {
        let (is_duplicate, qos, retain) = (flags & 8 != 0, flags >> 1 & 3, flags & 1 != 0);
        let topic = self.text()?;
        if qos == 3 || (qos == 0 && is_duplicate) || topic.contains(['+', '#']) {
            return Err("a PUBLISH has wrong flags, or a wildcard");
        }
        let id = if qos > 0 { self.id()? } else { 0 };
        let properties = self.properties(version, OF_PUBLISH)?;
        let payload = std::mem::take(&mut self.0).into();
        Ok(Publish { is_duplicate, qos, retain, topic, id, properties, payload })
    }
}

/// The first packet and its size. `None` if it is not whole yet.
pub fn decode(bytes: &[u8], version: u8) -> Result<Option<(Packet, usize)>> {
    let Some((&first, rest)) = bytes.split_first() else { return Ok(None) };
    let mut rest = Reader(rest);
    let mut body = match rest.variable().and_then(|count| rest.take(count as usize)) {
        Err(CUT_SHORT) => return Ok(None),
        other => Reader(other?),
    };
    let packet = match first {
        0x20 => match (body.number(1)?, body.number(1)? as u8) {
            (flags, code) if flags > u32::from(code == 0 && version > V3_1) => {
                return Err("a CONNACK has wrong flags");
            }
            (flags, code) => {
                let properties = body.properties(version, OF_CONNACK)?;
                Packet::Connack { has_session: flags == 1, code, properties }
            }
        },
        0x30..=0x3F => Packet::Publish(body.publish(first, version)?),
        PUBACK | PUBREC | PUBREL | PUBCOMP => {
            Packet::Ack { kind: first, id: body.id()?, code: body.outcome(version, OF_ACK)? }
        }
        0x90 | 0xB0 => {
            let (id, _) = (body.id()?, body.properties(version, OF_ACK)?);
            Packet::Codes { id, codes: std::mem::take(&mut body.0).into() }
        }
        0xD0 => Packet::Pingresp,
        0xE0 if version == V5 => Packet::Disconnect { code: body.outcome(version, OF_DISCONNECT)? },
        _ => return Err("a server does not send this type of packet"),
    };
    match body.0 {
        [] => Ok(Some((packet, bytes.len() - rest.0.len()))),
        _ => Err("a packet has bytes to spare"),
    }
}
