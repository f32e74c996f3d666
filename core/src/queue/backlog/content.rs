//! The messages of one page, in memory.

use core::mem;

use super::packing::{Builder, Deadline, Packed};
use super::shared_page::SharedPage;
use crate::blob::Blob;
use crate::memory::Meter;
use crate::message::Message;
use crate::store::NEVER;

#[derive(Debug)]
pub(super) enum Content {
    /// Small messages, with room for more. Queueing one allocates nothing.
    Open(Builder),
    Packed(Blob),
    /// One large message, which other queues may hold too.
    Single(Blob),
    /// Small messages that other queues hold too.
    Shared(SharedPage),
}

impl Content {
    /// Message `index` of `len`, unless bytes from a disk are not what they should be.
    #[inline(always)]
    pub fn get(&self, index: usize, len: usize) -> Option<Message<'_>> {
        match self {
            Self::Open(builder) => Some(Message::new(builder.record(index))),
            Self::Packed(blob) => Packed::of(blob, len)?.record(index).map(Message::new),
            Self::Single(blob) => Some(Message::in_blob(blob)),
            Self::Shared(page) => page.get(index),
        }
    }

    /// The deadline of message `index` of `len`. Those of messages that queues share are not kept here.
    #[inline]
    pub fn deadline(&self, index: usize, len: usize) -> Deadline {
        match self {
            Self::Open(builder) => builder.deadline(index),
            Self::Packed(blob) => Packed::of(blob, len).map_or(NEVER, |it| it.deadline(index)),
            Self::Single(_) | Self::Shared(_) => NEVER,
        }
    }

    /// The size of the messages, if they are packed end to end.
    #[inline]
    pub fn packed_bytes(&self) -> Option<usize> {
        match self {
            Self::Open(builder) => Some(builder.size_bytes()),
            Self::Packed(blob) => Some(blob.bytes().len()),
            Self::Single(_) | Self::Shared(_) => None,
        }
    }

    /// The memory that no blob accounts for.
    #[inline]
    pub fn own_bytes(&self) -> usize {
        if let Self::Open(builder) = self { builder.memory_bytes() } else { 0 }
    }

    /// The bytes to write. A shared page writes itself.
    pub fn blob(&mut self, meter: &Meter) -> &Blob {
        if let Self::Open(builder) = self {
            *self = Self::Packed(mem::take(builder).pack(meter));
        }
        match self {
            Self::Packed(blob) | Self::Single(blob) => blob,
            Self::Open(_) | Self::Shared(_) => unreachable!("it has just been packed"),
        }
    }
}
