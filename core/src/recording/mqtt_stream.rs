//! Finds the secrets and the payloads in what an MQTT client sends, wherever the reads split it.
//!
//! It reads only types, flags and lengths, and keeps no bytes. What it calls secret is what the core
//! never looks at, so a replay goes the same way without that.

use core::ops::Range;

use super::shortened::KEPT_BODY_BYTES;

const CONNECT: u8 = 1;
const PUBLISH: u8 = 3;
const AUTH: u8 = 15;

const HAS_WILL: u8 = 0x04;
const HAS_USER: u8 = 0x80;
const HAS_PASSWORD: u8 = 0x40;
const QOS: u8 = 0x06;

/// What a run of bytes is.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    #[default]
    Plain,
    Secret,
    /// The rest of a payload, which may be left out.
    Spare,
}

/// The number that comes next. Where a field has a length, it is that.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Field {
    #[default]
    Type,
    Packet,
    ProtocolName,
    Level,
    Flags,
    Properties,
    PropertyId,
    PropertyKey,
    PropertyValue,
    AuthenticationData,
    ClientId,
    WillProperties,
    WillTopic,
    WillPayload,
    User,
    Password,
    Topic,
    PublishProperties,
    /// No number: the rest of the packet.
    Rest(Run),
    /// The core reads no more of this stream, which may be of a protocol with a password of its own.
    Unread,
}

#[derive(Debug, Default)]
pub(super) struct MqttStream {
    /// The bytes to pass over before `field`.
    run: Run,
    run_bytes: usize,
    field: Field,
    /// As much of its number as has come.
    number: usize,
    number_bytes: u8,
    /// What the packet has after the run.
    rest_bytes: usize,
    /// What a CONNECT has after its properties.
    after_properties_bytes: usize,
    /// Of a CONNECT, or of the first byte of another packet.
    flags: u8,
    is_version_5: bool,
    has_begun: bool,
}

impl MqttStream {
    /// Shows `on_run` each part of `bytes` that is not plain.
    pub fn scan(&mut self, bytes: &[u8], mut on_run: impl FnMut(Run, Range<usize>)) {
        let mut offset = 0;
        while offset < bytes.len() {
            if self.run_bytes > 0 {
                let count = self.run_bytes.min(bytes.len() - offset);
                if self.run != Run::Plain {
                    on_run(self.run, offset..offset + count);
                }
                (self.run_bytes, offset) = (self.run_bytes - count, offset + count);
                continue;
            }
            match self.field {
                Field::Unread => return on_run(Run::Secret, offset..bytes.len()),
                Field::Rest(run) => self.pass(run, self.rest_bytes, Field::Type),
                Field::PropertyId if self.rest_bytes <= self.after_properties_bytes => {
                    self.field = Field::ClientId;
                }
                Field::Type | Field::Packet => {
                    self.take_byte(bytes[offset]);
                    offset += 1;
                }
                _ if self.rest_bytes == 0 => {
                    (self.field, self.number, self.number_bytes) = (Field::Type, 0, 0);
                }
                _ => {
                    self.rest_bytes -= 1;
                    self.take_byte(bytes[offset]);
                    offset += 1;
                }
            }
        }
    }

    fn take_byte(&mut self, byte: u8) {
        use Field::*;
        let (is_whole, number) = match self.field {
            Type | Level | Flags | PropertyId => (true, byte.into()),
            Packet | Properties | WillProperties | PublishProperties => {
                (byte < 0x80, self.number | usize::from(byte & 0x7F) << (7 * self.number_bytes))
            }
            _ => (self.number_bytes == 1, self.number << 8 | usize::from(byte)),
        };
        (self.number, self.number_bytes) = (number, self.number_bytes + 1);
        if is_whole {
            (self.number, self.number_bytes) = (0, 0);
            self.take_number(number);
        } else if self.number_bytes == 4 {
            self.field = Unread;
        }
    }

    fn take_number(&mut self, number: usize) {
        use Field::*;
        let (plain_bytes, next) = match self.field {
            Type => {
                self.flags = number as u8;
                (0, if self.has_begun || self.flags == CONNECT << 4 { Packet } else { Unread })
            }
            Packet => {
                self.rest_bytes = number;
                match (self.flags >> 4, core::mem::replace(&mut self.has_begun, true)) {
                    (_, false) => (0, ProtocolName),
                    // The core refuses these by their type.
                    (CONNECT | AUTH, _) => (0, Unread),
                    (PUBLISH, _) => (0, Topic),
                    _ => (number, Type),
                }
            }
            ProtocolName if number == "MQTT".len() || number == "MQIsdp".len() => (number, Level),
            Level => {
                // A bridge sets the highest bit.
                self.is_version_5 = number & 0x7F == 5;
                (0, if (3..=5).contains(&(number & 0x7F)) { Flags } else { Unread })
            }
            Flags => {
                self.flags = number as u8;
                (size_of::<u16>(), if self.is_version_5 { Properties } else { ClientId })
            }
            Properties if number <= self.rest_bytes => {
                self.after_properties_bytes = self.rest_bytes - number;
                (0, PropertyId)
            }
            PropertyId => match number {
                0x11 | 0x27 => (4, PropertyId),
                0x21 | 0x22 => (2, PropertyId),
                0x17 | 0x19 => (1, PropertyId),
                0x15 => (0, PropertyValue),
                0x16 => (0, AuthenticationData),
                0x26 => (0, PropertyKey),
                _ => (self.rest_bytes.saturating_sub(self.after_properties_bytes), ClientId),
            },
            PropertyKey => (number, PropertyValue),
            PropertyValue => (number, PropertyId),
            AuthenticationData => return self.pass(Run::Secret, number, PropertyId),
            ClientId if self.flags & HAS_WILL == 0 => (number, self.flagged(HAS_USER, User)),
            ClientId => (number, if self.is_version_5 { WillProperties } else { WillTopic }),
            WillProperties => (number, WillTopic),
            WillTopic => (number, WillPayload),
            WillPayload => (number, self.flagged(HAS_USER, User)),
            User => (number, self.flagged(HAS_PASSWORD, Password)),
            Password => (0, Rest(Run::Secret)),
            Topic => {
                let count = number + if self.flags & QOS == 0 { 0 } else { size_of::<u16>() };
                match self.is_version_5 {
                    true => (count, PublishProperties),
                    false => return self.pass_to_payload(count),
                }
            }
            PublishProperties => return self.pass_to_payload(number),
            ProtocolName | Properties | Rest(_) | Unread => (0, Unread),
        };
        self.pass(Run::Plain, plain_bytes, next);
    }

    /// `field` if a CONNECT has it, or else the next that it has. What its flags do not announce may still
    /// be a password.
    fn flagged(&self, flag: u8, field: Field) -> Field {
        match (self.flags & flag != 0, field) {
            (true, _) => field,
            (false, Field::User) => self.flagged(HAS_PASSWORD, Field::Password),
            (false, _) => Field::Rest(Run::Secret),
        }
    }

    fn pass_to_payload(&mut self, count: usize) {
        let kept_bytes = KEPT_BODY_BYTES.min(self.rest_bytes.saturating_sub(count));
        self.pass(Run::Plain, count + kept_bytes, Field::Rest(Run::Spare));
    }

    /// The core refuses a field that is longer than its packet without reading it.
    fn pass(&mut self, run: Run, count: usize, next: Field) {
        match self.rest_bytes.checked_sub(count) {
            Some(rest_bytes) => {
                (self.run, self.run_bytes) = (run, count);
                (self.rest_bytes, self.field) = (rest_bytes, next);
            }
            None => self.field = Field::Unread,
        }
    }
}
