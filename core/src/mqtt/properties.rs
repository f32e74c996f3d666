//! The properties of version 5. They are checked once, and stay in their wire form.

use alloc::vec::Vec;

use super::field::{self, Reader, malformed};
use super::reason::{Reason, Result};

#[derive(Clone, Copy)]
enum Type {
    /// A byte that is 0 or 1.
    Flag,
    Short,
    Long,
    Variable,
    Text,
    Binary,
    Pair,
}

macro_rules! properties {
    ($($id:literal $name:ident $kind:ident,)*) => {
        /// Those that a client may send, and those that this broker does.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Property {
            $($name = $id,)*
        }

        impl Property {
            fn of(id: u8) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)*
                    _ => None,
                }
            }

            fn kind(self) -> Type {
                match self {
                    $(Self::$name => Type::$kind,)*
                }
            }
        }
    };
}

properties! {
    0x01 PayloadFormat Flag,
    0x02 MessageExpiry Long,
    0x03 ContentType Text,
    0x08 ResponseTopic Text,
    0x09 CorrelationData Binary,
    0x0B SubscriptionId Variable,
    0x11 SessionExpiry Long,
    0x12 AssignedClientId Text,
    0x15 AuthenticationMethod Text,
    0x16 AuthenticationData Binary,
    0x17 RequestProblemInformation Flag,
    0x18 WillDelay Long,
    0x19 RequestResponseInformation Flag,
    0x1C ServerReference Text,
    0x1F ReasonString Text,
    0x21 ReceiveMaximum Short,
    0x22 TopicAliasMaximum Short,
    0x23 TopicAlias Short,
    0x26 User Pair,
    0x27 MaximumPacketSize Long,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PropertyValue<'a> {
    Number(u32),
    /// Text too.
    Bytes(&'a [u8]),
    Pair(&'a [u8], &'a [u8]),
}

impl Property {
    /// Those of a publish or a will that reach its subscribers as they are.
    pub const FORWARDED: [Self; 5] = [
        Self::PayloadFormat,
        Self::ContentType,
        Self::ResponseTopic,
        Self::CorrelationData,
        Self::User,
    ];

    fn read<'a>(reader: &mut Reader<'a>) -> Result<(Self, PropertyValue<'a>)> {
        use PropertyValue::*;
        let property =
            Self::of(reader.byte()?).ok_or_else(|| malformed("a property is unknown"))?;
        let value = match property.kind() {
            Type::Flag => Number(reader.byte()?.into()),
            Type::Short => Number(reader.short()?.into()),
            Type::Long => Number(reader.long()?),
            Type::Variable => Number(reader.variable()?),
            Type::Text => Bytes(reader.text()?.as_bytes()),
            Type::Binary => Bytes(reader.binary()?),
            Type::Pair => Pair(reader.text()?.as_bytes(), reader.text()?.as_bytes()),
        };
        Ok((property, value))
    }

    fn allows(self, value: PropertyValue) -> bool {
        match (self, self.kind(), value) {
            (
                Self::ReceiveMaximum | Self::MaximumPacketSize | Self::SubscriptionId,
                _,
                PropertyValue::Number(0),
            ) => false,
            (_, Type::Flag, PropertyValue::Number(2..)) => false,
            (Self::ResponseTopic, _, PropertyValue::Bytes(topic)) => super::topic::is_name(topic),
            _ => true,
        }
    }

    pub fn write(self, value: PropertyValue, out: &mut Vec<u8>) {
        out.push(self as u8);
        match (self.kind(), value) {
            (Type::Flag, PropertyValue::Number(it)) => out.push(it as u8),
            (Type::Short, PropertyValue::Number(it)) => out.extend((it as u16).to_be_bytes()),
            (Type::Variable, PropertyValue::Number(it)) => field::variable(it as usize, out),
            (_, PropertyValue::Number(it)) => out.extend(it.to_be_bytes()),
            (_, PropertyValue::Bytes(it)) => field::binary(it, out),
            (_, PropertyValue::Pair(name, value)) => {
                field::binary(name, out);
                field::binary(value, out);
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// For properties without their length. Any packet may have user properties.
    pub fn parse(bytes: &'a [u8], allowed: &[&[Property]]) -> Result<Self> {
        let (mut reader, mut seen) = (Reader(bytes), 0u64);
        while !reader.0.is_empty() {
            let (property, value) = Property::read(&mut reader)?;
            let bit = 1 << property as u8;
            if property == Property::User {
                continue;
            } else if !allowed.iter().any(|it| it.contains(&property)) {
                let reason = match property {
                    Property::SubscriptionId => Reason::ProtocolError,
                    _ => Reason::MalformedPacket,
                };
                return Err(reason
                    .because(format_args!("this packet may not have the property {property:?}")));
            } else if seen & bit != 0 || !property.allows(value) {
                return Err(Reason::ProtocolError.because(format_args!(
                    "the property {property:?} is repeated, or has a forbidden value"
                )));
            }
            seen |= bit;
        }
        Ok(Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = (Property, PropertyValue<'a>)> {
        let mut reader = Reader(self.0);
        core::iter::from_fn(move || {
            (!reader.0.is_empty()).then(|| Property::read(&mut reader).expect("they are checked"))
        })
    }

    fn get(self, wanted: Property) -> Option<PropertyValue<'a>> {
        self.iter().find(|&(property, _)| property == wanted).map(|(_, value)| value)
    }

    pub fn number(self, property: Property) -> Option<u32> {
        if let PropertyValue::Number(it) = self.get(property)? { Some(it) } else { None }
    }

    pub fn bytes(self, property: Property) -> Option<&'a [u8]> {
        if let PropertyValue::Bytes(it) = self.get(property)? { Some(it) } else { None }
    }
}
