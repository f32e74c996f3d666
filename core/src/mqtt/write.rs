//! The packets that the broker sends.

use alloc::vec::Vec;

pub(crate) use super::field::binary;
use super::field::{variable, variable_bytes};
use super::packet::{DUP, Kind, Version};
use super::reason::Reason;

/// `properties` come between `before` and `after`, if the version has any.
fn packet(kind: Kind, before: &[u8], properties: Option<&[u8]>, after: &[u8], out: &mut Vec<u8>) {
    out.push(kind as u8);
    let properties_bytes = properties.map_or(0, |it| variable_bytes(it.len()) + it.len());
    variable(before.len() + properties_bytes + after.len(), out);
    out.extend_from_slice(before);
    if let Some(properties) = properties {
        variable(properties.len(), out);
        out.extend_from_slice(properties);
    }
    out.extend_from_slice(after);
}

/// Of a CONNACK, SUBACK or UNSUBACK of version 5.
pub(crate) fn answer_bytes(properties: &[u8], code_count: usize) -> usize {
    let rest_bytes = 2 + variable_bytes(properties.len()) + properties.len() + code_count;
    1 + variable_bytes(rest_bytes) + rest_bytes
}

/// It writes nothing where the version has no code for the reason.
pub(crate) fn connack(
    version: Version,
    has_session: bool,
    reason: Reason,
    properties: &[u8],
    out: &mut Vec<u8>,
) {
    let flags = u8::from(has_session && version > Version::V3_1);
    match (version, reason.return_code()) {
        (Version::V5, _) => {
            packet(Kind::Connack, &[flags, reason as u8], Some(properties), &[], out)
        }
        (_, Some(code)) => packet(Kind::Connack, &[flags, code], None, &[], out),
        (_, None) => {}
    }
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
#[inline]
pub(crate) fn ack(kind: Kind, id: u16, reason: Reason, version: Version, out: &mut Vec<u8>) {
    let [high, low] = id.to_be_bytes();
    match version == Version::V5 && reason != Reason::Success {
        true => out.extend([kind as u8, 3, high, low, reason as u8]),
        false => out.extend([kind as u8, 2, high, low]),
    }
}

/// A SUBACK or an UNSUBACK.
pub(crate) fn codes(kind: Kind, id: u16, codes: &[u8], version: Version, out: &mut Vec<u8>) {
    let old_codes = || Vec::from_iter(codes.iter().map(|&it| it.min(0x80)));
    match (version, kind) {
        (Version::V5, _) => packet(kind, &id.to_be_bytes(), Some(&[]), codes, out),
        (_, Kind::Suback) => packet(kind, &id.to_be_bytes(), None, &old_codes(), out),
        _ => packet(kind, &id.to_be_bytes(), None, &[], out),
    }
}

pub(crate) fn pingresp(out: &mut Vec<u8>) {
    packet(Kind::Pingresp, &[], None, &[], out);
}

/// Only version 5 has it.
pub(crate) fn disconnect(reason: Reason, properties: &[u8], out: &mut Vec<u8>) {
    packet(Kind::Disconnect, &[reason as u8], Some(properties), &[], out);
}

/// A PUBLISH up to its payload.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PublishHead<'a> {
    pub is_duplicate: bool,
    pub qos: u8,
    pub retain: bool,
    pub topic: &'a [u8],
    pub id: u16,
    /// `None` before version 5.
    pub properties: Option<&'a [u8]>,
    pub payload_bytes: usize,
}

impl PublishHead<'_> {
    #[inline]
    fn rest_bytes(&self) -> usize {
        let properties_bytes = self.properties.map_or(0, |it| variable_bytes(it.len()) + it.len());
        2 + self.topic.len()
            + if self.qos > 0 { 2 } else { 0 }
            + properties_bytes
            + self.payload_bytes
    }

    /// Of the whole packet.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        1 + variable_bytes(self.rest_bytes()) + self.rest_bytes()
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let dup = if self.is_duplicate { DUP } else { 0 };
        out.push(Kind::Publish as u8 | dup | self.qos << 1 | u8::from(self.retain));
        variable(self.rest_bytes(), out);
        binary(self.topic, out);
        if self.qos > 0 {
            out.extend(self.id.to_be_bytes());
        }
        if let Some(properties) = self.properties {
            variable(properties.len(), out);
            out.extend_from_slice(properties);
        }
    }
}
