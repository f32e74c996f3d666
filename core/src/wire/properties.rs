//! The properties of class `basic`.

use alloc::vec::Vec;

use super::field::{DecodeError, Field, Reader};
use super::table::{Table, Value};

macro_rules! properties {
    ($($bit:literal $name:ident: $field:ty,)*) => {
        /// A message's properties. Strings are bytes, so that they are delivered exactly as published.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$field>,)*
        }

        impl<'a> Properties<'a> {
            #[inline]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let flags: u16 = reader.read()?;
                let properties = Self {
                    $($name: if flags & (1 << $bit) == 0 { None } else { Some(reader.read()?) },)*
                };
                reader.finish().map(|()| properties)
            }

            /// These, and those of `other` that these lack.
            pub fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name),)* }
            }

            pub fn encode(&self) -> Vec<u8> {
                let mut out = Vec::new();
                (0u16 $(| u16::from(self.$name.is_some()) << $bit)*).encode(&mut out);
                $(if let Some(value) = &self.$name {
                    value.encode(&mut out);
                })*
                out
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// The `delivery_mode` of a message that must survive a restart.
    pub const PERSISTENT: u8 = 2;
    pub(super) const HAS_HEADERS: u16 = 1 << 13;

    /// All but the headers, by the names that the HTTP API gives them.
    pub fn named(&self) -> [(&'static str, Option<Value<'a>>); 13] {
        [
            ("content_type", self.content_type.map(Value::String)),
            ("content_encoding", self.content_encoding.map(Value::String)),
            ("delivery_mode", self.delivery_mode.map(Value::U8)),
            ("priority", self.priority.map(Value::U8)),
            ("correlation_id", self.correlation_id.map(Value::String)),
            ("reply_to", self.reply_to.map(Value::String)),
            ("expiration", self.expiration.map(Value::String)),
            ("message_id", self.message_id.map(Value::String)),
            ("timestamp", self.timestamp.map(Value::Timestamp)),
            ("type", self.kind.map(Value::String)),
            ("user_id", self.user_id.map(Value::String)),
            ("app_id", self.app_id.map(Value::String)),
            ("cluster_id", self.cluster_id.map(Value::String)),
        ]
    }

    #[inline]
    pub(super) fn split_at_headers(bytes: &'a [u8]) -> Result<AroundHeaders<'a>, DecodeError> {
        let mut reader = Reader::new(bytes);
        let flags: u16 = reader.read()?;
        let fields = reader.rest();
        for _ in 0..(flags >> 14).count_ones() {
            reader.read::<&[u8]>()?;
        }
        let before = &fields[..fields.len() - reader.rest().len()];
        let headers =
            if flags & Self::HAS_HEADERS == 0 { Table::default() } else { reader.read()? };
        Ok((flags, before, headers, reader.rest()))
    }
}

/// The flags of encoded properties, the bytes up to the headers, those, and the bytes after them.
pub(super) type AroundHeaders<'a> = (u16, &'a [u8], Table<'a>, &'a [u8]);
