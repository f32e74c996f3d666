//! Recognising a delivery that differs from the one before only in its tag and its body.
//!
//! Nearly all do, and comparing their bytes costs a fraction of decoding three frames.

use leveret_core::wire::{BasicDeliver, ContentHeader, FRAME_END, FrameKind};

use crate::client::CHANNEL;

/// The frame's header, the method's id and the length of the consumer tag.
const BYTES_BEFORE_CONSUMER_TAG: usize = 7 + 4 + 1;

/// The bytes of the latest delivery up to its body.
#[derive(Default)]
pub(super) struct Envelope {
    bytes: Vec<u8>,
    tag_at: usize,
    body_bytes: usize,
}

impl Envelope {
    pub fn begin(&mut self, deliver: &BasicDeliver<'_>) {
        self.bytes.clear();
        deliver.write(&mut self.bytes, CHANNEL);
        self.tag_at = BYTES_BEFORE_CONSUMER_TAG + deliver.consumer_tag.len();
    }

    /// A body that spans frames never matches, since no one frame has its size.
    pub fn finish(&mut self, header: &ContentHeader<'_>) {
        header.write(&mut self.bytes, CHANNEL);
        self.bytes.push(FrameKind::Body as u8);
        self.bytes.extend(CHANNEL.to_be_bytes());
        self.bytes.extend((header.body_bytes as u32).to_be_bytes());
        self.body_bytes = header.body_bytes as usize;
    }

    /// Takes the tag and body of a whole delivery in this envelope off the front of `input`.
    #[inline]
    pub fn open<'a>(&self, input: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (head, rest) = input.split_at_checked(self.bytes.len())?;
        let (body, rest) = rest.split_at_checked(self.body_bytes)?;
        let rest = rest.strip_prefix(&[FRAME_END])?;
        let (before, after) = head.split_at(self.tag_at);
        let (&tag, after) = after.split_first_chunk()?;
        (self.bytes.starts_with(before) && self.bytes.ends_with(after)).then(|| {
            *input = rest;
            (u64::from_be_bytes(tag), body)
        })
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::write_content;

    use super::*;

    #[test]
    fn only_the_tag_and_the_body_may_differ() {
        let first = BasicDeliver { consumer_tag: "12", routing_key: b"q", ..Default::default() };
        let mut envelope = Envelope::default();
        envelope.begin(&first);
        envelope.finish(&ContentHeader::basic(4, &[0, 0]));

        let mut bytes = Vec::new();
        BasicDeliver { delivery_tag: 7, ..first }.write(&mut bytes, CHANNEL);
        write_content(&mut bytes, CHANNEL, &[0, 0], b"body", 4096);
        let mut input = &bytes[..];
        assert_eq!(envelope.open(&mut input), Some((7, &b"body"[..])));
        assert!(input.is_empty());

        let mut free_bytes = 0;
        for at in 0..bytes.len() {
            assert_eq!(envelope.open(&mut &bytes[..at]), None);
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            free_bytes += usize::from(envelope.open(&mut &changed[..]).is_some());
        }
        assert_eq!(free_bytes, size_of::<u64>() + b"body".len());
    }
}
