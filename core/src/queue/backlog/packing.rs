//! Packing small messages into a page.
//!
//! A packed page is the same bytes in memory and on disk, so paging converts nothing:
//!
//! ```text
//! messages, end to end | the end of each, u32 | the deadline of each, u64, if any has one | has deadlines u8
//! ```

use alloc::vec::Vec;

use crate::blob::Blob;
use crate::memory::Meter;
use crate::store::NEVER;

/// When a message expires or falls due, in milliseconds on the clock of queues.
pub(crate) type Deadline = u64;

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
    #[inline(always)]
    pub fn push(&mut self, record: &[u8], deadline: Deadline) {
        if deadline != NEVER {
            self.deadlines.resize(self.ends.len(), NEVER);
            self.deadlines.push(deadline);
        }
        self.records.extend_from_slice(record);
        self.ends.push(u32::try_from(self.records.len()).expect("a page is under 4 GiB"));
    }

    #[inline]
    pub fn record(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.records[start as usize..self.ends[index] as usize]
    }

    #[inline]
    pub fn deadline(&self, index: usize) -> Deadline {
        self.deadlines.get(index).copied().unwrap_or(NEVER)
    }

    /// The size of the messages.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.records.capacity() + self.ends.capacity() * 4 + self.deadlines.capacity() * 8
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
pub(super) struct Packed<'a> {
    records: &'a [u8],
    ends: &'a [[u8; 4]],
    deadlines: &'a [[u8; 8]],
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn of(blob: &'a Blob, len: usize) -> Option<Self> {
        let (&has_deadlines, mut rest) = blob.bytes().split_last()?;
        let mut take = |bytes: usize| rest.split_off(rest.len().checked_sub(bytes)?..);
        let deadlines = take(if has_deadlines == 0 { 0 } else { len * 8 })?.as_chunks().0;
        let ends = take(len * 4)?.as_chunks().0;
        Some(Self { records: rest, ends, deadlines })
    }

    #[inline]
    pub fn record(&self, index: usize) -> Option<&'a [u8]> {
        let end = |index: usize| u32::from_le_bytes(self.ends[index]) as usize;
        self.records.get(index.checked_sub(1).map_or(0, end)..end(index))
    }

    #[inline]
    pub fn deadline(&self, index: usize) -> Deadline {
        self.deadlines.get(index).copied().map_or(NEVER, u64::from_le_bytes)
    }
}
