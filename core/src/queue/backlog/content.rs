//! The messages of one page, in memory.
//!
//! A packed page is the same bytes in memory and on disk, so paging converts nothing:
//!
//! ```text
//! messages, end to end | the end of each, u32 | the deadline of each, u64, if any has one | has deadlines u8
//! ```

use alloc::vec::Vec;
use core::mem;

use crate::blob::Blob;
use crate::memory::Meter;
use crate::message::Message;

/// When a message expires or falls due, in milliseconds on the clock of queues.
pub(crate) type Deadline = u64;
pub(crate) const NEVER: Deadline = u64::MAX;

#[derive(Debug)]
pub(super) enum Content {
    /// Small messages, with room for more. Queueing one allocates nothing.
    Open(Builder),
    Packed(Blob),
    /// One large message, which other queues may hold too.
    Single(Blob),
}

#[derive(Debug, Default)]
pub(super) struct Builder {
    records: Vec<u8>,
    ends: Vec<u32>,
    /// Left short as long as the rest are [`NEVER`].
    deadlines: Vec<Deadline>,
}

impl Builder {
    pub fn of_empty_places(len: usize, deadline: Deadline) -> Self {
        let mut builder = Self::default();
        (0..len).for_each(|_| builder.push(&[], deadline));
        builder
    }

    /// An empty `record` holds the place of a message that is gone or damaged.
    #[inline]
    pub fn push(&mut self, record: &[u8], deadline: Deadline) {
        if deadline != NEVER {
            self.deadlines.resize(self.ends.len(), NEVER);
            self.deadlines.push(deadline);
        }
        self.records.extend_from_slice(record);
        self.ends.push(u32::try_from(self.records.len()).expect("a page is under 4 GiB"));
    }

    pub fn pack(self, meter: &Meter) -> Blob {
        let Self { mut records, ends, mut deadlines } = self;
        let has_deadlines = !deadlines.is_empty();
        deadlines.resize(if has_deadlines { ends.len() } else { 0 }, NEVER);
        records.reserve_exact(ends.len() * 4 + deadlines.len() * 8 + 1);
        records.extend(ends.iter().flat_map(|end| end.to_le_bytes()));
        records.extend(deadlines.iter().flat_map(|deadline| deadline.to_le_bytes()));
        records.push(has_deadlines.into());
        Blob::from_vec(records, meter)
    }
}

/// The parts of a packed page.
struct Packed<'a> {
    records: &'a [u8],
    ends: &'a [[u8; 4]],
    deadlines: &'a [[u8; 8]],
}

impl<'a> Packed<'a> {
    #[inline]
    fn of(blob: &'a Blob, len: usize) -> Option<Self> {
        let (&has_deadlines, mut rest) = blob.bytes().split_last()?;
        let mut take = |bytes: usize| rest.split_off(rest.len().checked_sub(bytes)?..);
        let deadlines = take(if has_deadlines == 0 { 0 } else { len * 8 })?.as_chunks().0;
        let ends = take(len * 4)?.as_chunks().0;
        Some(Self { records: rest, ends, deadlines })
    }

    #[inline]
    fn record(&self, index: usize) -> Option<&'a [u8]> {
        let end = |index: usize| u32::from_le_bytes(self.ends[index]) as usize;
        self.records.get(index.checked_sub(1).map_or(0, end)..end(index))
    }
}

impl Content {
    /// Message `index` of `len`, unless bytes from a disk are not what they should be.
    #[inline]
    pub fn get(&self, index: usize, len: usize) -> Option<Message<'_>> {
        match self {
            Self::Open(Builder { records, ends, .. }) => {
                let start = index.checked_sub(1).map_or(0, |before| ends[before]);
                Some(Message::new(&records[start as usize..ends[index] as usize]))
            }
            Self::Packed(blob) => Packed::of(blob, len)?.record(index).map(Message::new),
            Self::Single(blob) => Some(Message::in_blob(blob)),
        }
    }

    /// The deadline of message `index` of `len`. That of a single message is not kept here.
    #[inline]
    pub fn deadline(&self, index: usize, len: usize) -> Deadline {
        let found = match self {
            Self::Open(builder) => builder.deadlines.get(index).copied(),
            Self::Packed(blob) => Packed::of(blob, len)
                .and_then(|packed| packed.deadlines.get(index).copied().map(u64::from_le_bytes)),
            Self::Single(_) => None,
        };
        found.unwrap_or(NEVER)
    }

    /// The size of the messages, unless this is a single one.
    #[inline]
    pub fn packed_bytes(&self) -> Option<usize> {
        match self {
            Self::Open(builder) => Some(builder.records.len()),
            Self::Packed(blob) => Some(blob.bytes().len()),
            Self::Single(_) => None,
        }
    }

    /// The memory that no blob accounts for.
    #[inline]
    pub fn own_bytes(&self) -> usize {
        let Self::Open(Builder { records, ends, deadlines }) = self else { return 0 };
        records.capacity() + ends.capacity() * 4 + deadlines.capacity() * 8
    }

    /// A copy of the small messages that `keep` accepts.
    pub fn rebuild(&self, len: usize, keep: impl Fn(usize) -> bool) -> Builder {
        let mut builder = Builder::default();
        for index in 0..len {
            match self.get(index, len).filter(|_| keep(index)) {
                Some(message) => builder.push(message.record(), self.deadline(index, len)),
                None => builder.push(&[], NEVER),
            }
        }
        builder
    }

    /// The bytes to write.
    pub fn blob(&mut self, meter: &Meter) -> &Blob {
        if let Self::Open(builder) = self {
            *self = Self::Packed(mem::take(builder).pack(meter));
        }
        match self {
            Self::Packed(blob) | Self::Single(blob) => blob,
            Self::Open(_) => unreachable!("it has just been packed"),
        }
    }
}
