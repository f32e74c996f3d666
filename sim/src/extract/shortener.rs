//! Cuts long bodies short as a client's bytes are read.
//!
//! A flight recording holds only the start of each body, so a small file may stand for more traffic
//! than a scenario can hold in memory.

use std::collections::BTreeSet;

use leveret_core::wire::{ContentHeader, Frame, FrameKind, write_content};

/// Bodies are cut to this, in a recording with more traffic than the second.
pub(super) const SHORT_BODY_BYTES: usize = 64;
pub(super) const MAX_TRAFFIC_BYTES: usize = 256 << 20;

#[derive(Debug, Default)]
pub(super) struct Shortener {
    /// The bytes of a frame that is not whole yet.
    unfinished: Vec<u8>,
    /// The channels whose current message has had its short body already.
    shortened: BTreeSet<u16>,
}

impl Shortener {
    /// Appends to `sent` the frames that `bytes` complete, and whatever is no frame.
    pub fn add(&mut self, bytes: &[u8], sent: &mut Vec<u8>) {
        self.unfinished.extend(bytes);
        let mut rest = &self.unfinished[..];
        // The protocol header.
        if sent.is_empty() {
            let Some((header, frames)) = rest.split_first_chunk::<8>() else { return };
            (*sent, rest) = (header.into(), frames);
        }
        while let Some(frame) = Frame::parse(rest, usize::MAX).transpose() {
            let Ok(frame @ Frame { kind, channel, payload }) = frame else {
                sent.extend(std::mem::take(&mut rest));
                break;
            };
            let whole = rest.split_off(..frame.size_bytes()).expect("it was parsed from these");
            match kind {
                FrameKind::Body if self.shortened.contains(&channel) => {}
                FrameKind::Header
                    if let Ok(header) = ContentHeader::decode(payload)
                        && header.body_bytes > SHORT_BODY_BYTES as u64 =>
                {
                    write_content(sent, channel, header.properties, &[0; SHORT_BODY_BYTES], 4096);
                    self.shortened.insert(channel);
                }
                _ => {
                    self.shortened.remove(&channel);
                    sent.extend(whole);
                }
            }
        }
        let used = self.unfinished.len() - rest.len();
        self.unfinished.drain(..used);
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::wire::{BasicPublish, PROTOCOL_HEADER};

    use super::*;

    fn publishes(sizes: [usize; 3]) -> Vec<u8> {
        let mut bytes = PROTOCOL_HEADER.to_vec();
        for size in sizes {
            BasicPublish::default().write(&mut bytes, 1);
            write_content(&mut bytes, 1, &[0, 0], &vec![0; size], 4096);
        }
        bytes
    }

    #[test]
    fn only_long_bodies_change_wherever_the_reads_end() {
        for read_bytes in [1, 7, 5000] {
            let (mut shortener, mut sent) = (Shortener::default(), Vec::new());
            publishes([9000, 5, 65]).chunks(read_bytes).for_each(|it| shortener.add(it, &mut sent));
            assert_eq!(sent, publishes([SHORT_BODY_BYTES, 5, SHORT_BODY_BYTES]));
        }
    }
}
