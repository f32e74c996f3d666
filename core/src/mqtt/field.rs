//! The fields that packets are made of.

use alloc::vec::Vec;

use super::reason::{Fault, Reason, Result};

#[cold]
pub(super) fn malformed(cause: &str) -> Fault {
    Reason::MalformedPacket.because(cause)
}

/// Control characters and non-characters may be refused, and Mosquitto does.
pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_forbidden = |it: char| {
        it.is_control() || matches!(it, '\u{FDD0}'..='\u{FDEF}') || u32::from(it) & 0xFFFE == 0xFFFE
    };
    let text = str::from_utf8(bytes).ok().filter(|it| it.len() <= u16::MAX.into())?;
    (bytes.iter().all(|it| (b' '..=b'~').contains(it)) || !text.contains(is_forbidden))
        .then_some(text)
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| malformed("the packet ends within a field"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Seven bits to a byte, the lowest first, in at most four bytes and no more than it needs.
    #[inline]
    pub fn variable(&mut self) -> Result<u32> {
        let mut value = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            value |= u32::from(byte & 0x7F) << shift;
            match byte {
                0 if shift > 0 => break,
                ..0x80 => return Ok(value),
                _ => {}
            }
        }
        Err(malformed("a variable integer has too many bytes"))
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8]> {
        let count = self.short()?;
        self.take(count.into())
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str> {
        as_text(self.binary()?)
            .ok_or_else(|| malformed("a string is not UTF-8, or has a control character"))
    }

    pub fn packet_id(&mut self) -> Result<u16> {
        Some(self.short()?)
            .filter(|&id| id != 0)
            .ok_or_else(|| Reason::ProtocolError.because("a packet id is 0"))
    }

    pub fn finish(self) -> Result {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(malformed("the packet goes on after its last field"))
        }
    }
}

pub(super) fn variable(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn variable_bytes(value: usize) -> usize {
    value.max(1).ilog2() as usize / 7 + 1
}

pub(crate) fn binary(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(u16::try_from(bytes.len()).expect("it fits a string").to_be_bytes());
    out.extend_from_slice(bytes);
}
