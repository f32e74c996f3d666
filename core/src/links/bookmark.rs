//! Where a shovel goes on in a stream, and whether that is still the stream that it has read.
//!
//! A stream that is deleted and declared again counts its offsets anew, and AMQP does not tell the two apart. So
//! a shovel asks for the last message that it has moved once more, and compares it.

use super::shovel::STREAM_OFFSET;
use crate::host::manage::StreamEntry;
use crate::wire::Properties;

/// The checksum leaves out the headers, to which a broker may add.
pub(super) fn entry_of(properties: &Properties, body: &[u8]) -> Option<StreamEntry> {
    let offset = properties.headers?.get(STREAM_OFFSET)?.as_integer()?.try_into().ok()?;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(properties.message_id.unwrap_or_default());
    hasher.update(body);
    Some(StreamEntry { offset, checksum: hasher.finalize().into() })
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Bookmark {
    /// Where to begin.
    pub offset: u64,
    /// Set if the message there has been moved.
    pub checksum: Option<u64>,
}

/// What the first delivery after a bookmark is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Resumption {
    Unmoved,
    Moved,
    OfNewStream,
}

impl Bookmark {
    /// Retention may have dropped the message that it marks.
    pub fn compare(self, first: StreamEntry) -> Resumption {
        match self.checksum.filter(|_| first.offset == self.offset) {
            Some(checksum) if checksum == first.checksum => Resumption::Moved,
            None if first.offset >= self.offset => Resumption::Unmoved,
            _ => Resumption::OfNewStream,
        }
    }
}
