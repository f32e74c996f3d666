//! The packets that a client sends.

use alloc::vec::Vec;

use super::field::{Reader, malformed};
use super::properties::{Properties, Property};
use super::reason::{Reason, Result};
use super::topic;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    V3_1,
    V3_1_1,
    V5,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::V3_1 => "MQTT 3.1",
            Self::V3_1_1 => "MQTT 3.1.1",
            Self::V5 => "MQTT 5.0",
        }
    }

    /// From the start of a CONNECT.
    pub fn read(reader: &mut Reader) -> Result<Self> {
        match (reader.binary()?, reader.byte()?) {
            (b"MQIsdp", 3) => Ok(Self::V3_1),
            (b"MQTT", 4) => Ok(Self::V3_1_1),
            (b"MQTT", 5) => Ok(Self::V5),
            (b"MQIsdp" | b"MQTT", level) => Err(Reason::UnsupportedVersion
                .because(format_args!("there is no protocol level {level}"))),
            _ => Err(Reason::ProtocolError.because("the client does not speak MQTT")),
        }
    }

    fn properties<'a>(
        self,
        reader: &mut Reader<'a>,
        allowed: &[&[Property]],
    ) -> Result<Properties<'a>> {
        if self < Self::V5 {
            return Ok(Properties::default());
        }
        let count = reader.variable()?;
        Properties::parse(reader.take(count as usize)?, allowed)
    }
}

/// The first byte of a packet, with the flags that it must have. Those of a PUBLISH vary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Connect = 0x10,
    Connack = 0x20,
    Publish = 0x30,
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = 0x62,
    Pubcomp = 0x70,
    Subscribe = 0x82,
    Suback = 0x90,
    Unsubscribe = 0xA2,
    Unsuback = 0xB0,
    Pingreq = 0xC0,
    Pingresp = 0xD0,
    Disconnect = 0xE0,
    Auth = 0xF0,
}

pub(super) const DUP: u8 = 0x08;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    flags: u8,
    /// Its own size, and that of what follows.
    pub own_bytes: usize,
    pub rest_bytes: usize,
}

impl Header {
    pub const MAX_BYTES: usize = 5;

    /// `None` if it is not whole yet. Before version 5 a length may have more bytes than it needs.
    #[inline]
    pub fn parse(bytes: &[u8], version: Version) -> Result<Option<Self>> {
        use Kind::*;
        const KINDS: [Kind; 15] = [
            Connect,
            Connack,
            Publish,
            Puback,
            Pubrec,
            Pubrel,
            Pubcomp,
            Subscribe,
            Suback,
            Unsubscribe,
            Unsuback,
            Pingreq,
            Pingresp,
            Disconnect,
            Auth,
        ];
        let Some((&first, length)) = bytes.split_first() else { return Ok(None) };
        let kind = *KINDS
            .get(usize::from(first >> 4).wrapping_sub(1))
            .ok_or_else(|| malformed("there is no packet type 0"))?;
        // Version 3.1 marks any packet that it sends again.
        let spare = if version == Version::V3_1 { DUP } else { 0 };
        if kind != Publish && first & !spare != kind as u8 {
            return Err(malformed("a packet has other flags than its type prescribes"));
        }
        let mut rest_bytes = 0;
        for (index, &byte) in length.iter().enumerate() {
            rest_bytes |= usize::from(byte & 0x7F) << (7 * index);
            if (byte == 0 && index > 0 && version == Version::V5) || (byte >= 0x80 && index == 3) {
                return Err(malformed("the length of a packet has too many bytes"));
            } else if byte < 0x80 {
                return Ok(Some(Self {
                    kind,
                    flags: first & 0x0F,
                    own_bytes: index + 2,
                    rest_bytes,
                }));
            }
        }
        Ok(None)
    }

    pub fn size_bytes(self) -> usize {
        self.own_bytes + self.rest_bytes
    }

    /// Whether `start` is that of a PUBLISH, and has all that comes before the payload.
    pub fn reaches_payload(self, start: &[u8], version: Version) -> bool {
        let mut reader = Reader(&start[self.own_bytes..]);
        let mut skip_head = || -> Result {
            reader.binary()?;
            reader.take(if self.flags >> 1 & 3 > 0 { 2 } else { 0 })?;
            let properties_bytes = if version == Version::V5 { reader.variable()? } else { 0 };
            reader.take(properties_bytes as usize).map(drop)
        };
        self.kind == Kind::Publish && skip_head().is_ok()
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Connect<'a> {
    pub is_clean: bool,
    pub keep_alive_s: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Will<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Will<'a> {
    pub qos: u8,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub topic: &'a str,
    pub payload: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Publish<'a> {
    pub qos: u8,
    pub retain: bool,
    /// It may be empty if there is an alias.
    pub topic: &'a str,
    /// 0 at QoS 0.
    pub id: u16,
    pub properties: Properties<'a>,
    /// As much as has been given.
    pub payload: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct SubscribeOptions {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// When retained messages are sent: 0 always, 1 if the subscription is new, 2 never.
    pub retain_handling: u8,
}

#[derive(Debug)]
pub(crate) struct Subscribe<'a> {
    pub id: u16,
    pub subscription_id: Option<u32>,
    pub filters: Vec<(&'a str, SubscribeOptions)>,
}

#[derive(Debug)]
pub(crate) struct Unsubscribe<'a> {
    pub id: u16,
    pub filters: Vec<&'a str>,
}

/// Any but a CONNECT or a PUBLISH.
#[derive(Debug)]
pub(crate) enum Packet<'a> {
    /// A PUBACK, PUBREC, PUBREL or PUBCOMP.
    Ack {
        kind: Kind,
        id: u16,
        is_refusal: bool,
    },
    Subscribe(Subscribe<'a>),
    Unsubscribe(Unsubscribe<'a>),
    Ping,
    Disconnect {
        keeps_will: bool,
        session_expiry_s: Option<u32>,
    },
}

fn qos(bits: u8) -> Result<u8> {
    Some(bits & 3).filter(|&it| it < 3).ok_or_else(|| malformed("there is no QoS 3"))
}

fn topic_name(text: &str) -> Result<&str> {
    match topic::is_name(text.as_bytes()) {
        true => Ok(text),
        false => Err(Reason::TopicNameInvalid
            .because("a topic is empty, has a wildcard or has too many levels")),
    }
}

fn topic_filter<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    Some(reader.text()?)
        .filter(|it| topic::split_filter(it).is_some())
        .ok_or_else(|| malformed("a topic filter is invalid"))
}

impl<'a> Connect<'a> {
    const PROPERTIES: &'static [Property] = &[
        Property::SessionExpiry,
        Property::ReceiveMaximum,
        Property::MaximumPacketSize,
        Property::TopicAliasMaximum,
        Property::RequestResponseInformation,
        Property::RequestProblemInformation,
        Property::AuthenticationMethod,
        Property::AuthenticationData,
    ];

    /// The largest packet that the client takes. It is read apart, since the refusal of a wrong CONNECT must
    /// fit too. `reader` is past the version.
    pub fn max_packet_bytes(mut reader: Reader, version: Version) -> Option<usize> {
        let _flags_and_keep_alive = reader.take(3).ok()?;
        let properties = version.properties(&mut reader, &[Self::PROPERTIES]).ok()?;
        properties.number(Property::MaximumPacketSize).map(|it| it as usize)
    }

    /// `reader` is past the version.
    pub fn parse(mut reader: Reader<'a>, version: Version) -> Result<Self> {
        let flags = reader.byte()?;
        let [reserved, is_clean, has_will, _, _, retain, has_password, has_user] =
            core::array::from_fn(|bit| flags >> bit & 1 == 1);
        let qos = qos(flags >> 3)?;
        if version > Version::V3_1 && (reserved || (!has_will && (qos > 0 || retain))) {
            return Err(malformed(
                "a flag is set that is reserved, or is for a will that is not there",
            ));
        } else if has_password && !has_user && version < Version::V5 {
            return Err(malformed("there is a password without a user name"));
        }
        let (keep_alive_s, properties) =
            (reader.short()?, version.properties(&mut reader, &[Self::PROPERTIES])?);
        let client_id = reader.text()?;
        let will = has_will.then(|| -> Result<_> {
            let properties = version.properties(&mut reader, &Will::PROPERTIES)?;
            Ok(Will {
                qos,
                retain,
                properties,
                topic: topic_name(reader.text()?)?,
                payload: reader.binary()?,
            })
        });
        let will = will.transpose()?;
        // In version 3.1 the length of the packet outranks those flags.
        let is_there =
            |flag, reader: &Reader| flag && (version > Version::V3_1 || !reader.0.is_empty());
        let user = is_there(has_user, &reader).then(|| reader.text()).transpose()?;
        let password = is_there(has_password, &reader).then(|| reader.binary()).transpose()?;
        reader.finish()?;
        if properties.bytes(Property::AuthenticationMethod).is_some() {
            return Err(
                Reason::BadAuthenticationMethod.because("there is no enhanced authentication")
            );
        } else if properties.bytes(Property::AuthenticationData).is_some() {
            return Err(
                Reason::ProtocolError.because("there is authentication data without a method")
            );
        }
        Ok(Self { is_clean, keep_alive_s, properties, client_id, will, user, password })
    }
}

impl Will<'_> {
    pub const PROPERTIES: [&'static [Property]; 2] =
        [&Property::FORWARDED, &[Property::MessageExpiry, Property::WillDelay]];
}

impl<'a> Publish<'a> {
    #[inline]
    pub fn parse(header: Header, mut reader: Reader<'a>, version: Version) -> Result<Self> {
        const ALLOWED: [&[Property]; 2] =
            [&Property::FORWARDED, &[Property::MessageExpiry, Property::TopicAlias]];
        let qos = qos(header.flags >> 1)?;
        if qos == 0 && header.flags & DUP != 0 && version > Version::V3_1 {
            return Err(malformed("a publish of QoS 0 is marked as a duplicate"));
        }
        let topic = reader.text()?;
        let id = if qos > 0 { reader.packet_id()? } else { 0 };
        let properties = version.properties(&mut reader, &ALLOWED)?;
        if !topic.is_empty() || version < Version::V5 {
            topic_name(topic)?;
        }
        Ok(Self { qos, retain: header.flags & 1 == 1, topic, id, properties, payload: reader.0 })
    }
}

impl<'a> Packet<'a> {
    pub fn parse(kind: Kind, mut reader: Reader<'a>, version: Version) -> Result<Self> {
        let reader = &mut reader;
        let packet = match kind {
            Kind::Puback | Kind::Pubrec | Kind::Pubrel | Kind::Pubcomp => {
                let id = reader.packet_id()?;
                let codes: &[u8] = match kind {
                    Kind::Puback | Kind::Pubrec => {
                        &[0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99]
                    }
                    _ => &[0x92],
                };
                let (code, _) = outcome(reader, version, codes, &[Property::ReasonString])?;
                Self::Ack { kind, id, is_refusal: code >= 0x80 }
            }
            Kind::Subscribe => {
                let id = reader.packet_id()?;
                let properties = version.properties(reader, &[&[Property::SubscriptionId]])?;
                let filters = at_least_one(reader, |it| subscription(it, version))?;
                Self::Subscribe(Subscribe {
                    id,
                    subscription_id: properties.number(Property::SubscriptionId),
                    filters,
                })
            }
            Kind::Unsubscribe => {
                let id = reader.packet_id()?;
                version.properties(reader, &[])?;
                Self::Unsubscribe(Unsubscribe { id, filters: at_least_one(reader, topic_filter)? })
            }
            Kind::Pingreq => Self::Ping,
            Kind::Disconnect => {
                let codes =
                    [0x04, 0x80, 0x81, 0x82, 0x83, 0x90, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99];
                let allowed =
                    [Property::SessionExpiry, Property::ReasonString, Property::ServerReference];
                let (code, properties) = outcome(reader, version, &codes, &allowed)?;
                Self::Disconnect {
                    keeps_will: code != 0,
                    session_expiry_s: properties.number(Property::SessionExpiry),
                }
            }
            other => {
                return Err(Reason::ProtocolError
                    .because(format_args!("the client may not send {other:?} now")));
            }
        };
        reader.finish().map(|()| packet)
    }
}

/// The reason code and the properties at the end of a packet, either of which may be left out.
fn outcome<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    codes: &[u8],
    allowed: &[Property],
) -> Result<(u8, Properties<'a>)> {
    let has_more = |reader: &Reader| version == Version::V5 && !reader.0.is_empty();
    let code = if has_more(reader) { reader.byte()? } else { 0 };
    if code != 0 && !codes.contains(&code) {
        return Err(Reason::ProtocolError
            .because(format_args!("this packet may not have the reason code {code:#04x}")));
    }
    Ok((
        code,
        if has_more(reader) {
            version.properties(reader, &[allowed])?
        } else {
            Properties::default()
        },
    ))
}

fn at_least_one<'a, T>(
    reader: &mut Reader<'a>,
    read: impl Fn(&mut Reader<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    if reader.0.is_empty() {
        return Err(Reason::ProtocolError.because("the packet has no topic filter"));
    }
    core::iter::from_fn(|| (!reader.0.is_empty()).then(|| read(reader))).collect()
}

fn subscription<'a>(
    reader: &mut Reader<'a>,
    version: Version,
) -> Result<(&'a str, SubscribeOptions)> {
    let (filter, bits) = (topic_filter(reader)?, reader.byte()?);
    if bits & if version == Version::V5 { 0xC0 } else { 0xFC } != 0 {
        return Err(malformed("a subscription has a reserved option"));
    }
    let options = SubscribeOptions {
        qos: bits & 3,
        no_local: bits & 4 != 0,
        retain_as_published: bits & 8 != 0,
        retain_handling: bits >> 4,
    };
    let is_shared = topic::split_filter(filter).is_some_and(|(group, _)| group.is_some());
    if options.qos == 3 || options.retain_handling == 3 || (options.no_local && is_shared) {
        return Err(Reason::ProtocolError
            .because("a subscription has QoS 3, retain handling 3, or is shared and no-local"));
    }
    Ok((filter, options))
}
