//! The content header frame and the properties of class `basic`.

use alloc::vec::Vec;

use super::field::{DecodeError, Field, Reader};
use super::{FrameKind, Table, write_frame};

/// The payload of a content header frame, with the properties still encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_bytes: u64,
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The only class that carries content.
    pub const BASIC_CLASS: u16 = 60;

    pub fn basic(body_bytes: u64, properties: &'a [u8]) -> Self {
        Self { class: Self::BASIC_CLASS, body_bytes, properties }
    }

    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let class = reader.read()?;
        let _weight: u16 = reader.read()?;
        Ok(Self { class, body_bytes: reader.read()?, properties: reader.rest() })
    }

    /// Appends the whole frame.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        write_frame(out, FrameKind::Header, channel, |out| {
            self.class.encode(out);
            0u16.encode(out);
            self.body_bytes.encode(out);
            out.extend_from_slice(self.properties);
        });
    }
}

macro_rules! properties {
    ($($bit:literal $name:ident: $field:ty,)*) => {
        /// A message's properties. Strings are bytes: they leave as they came, however odd.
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

impl Properties<'_> {
    /// The `delivery_mode` of a message that must survive a restart.
    pub const PERSISTENT: u8 = 2;
}
