//! Immutable bytes that queues, sockets and the disk hold without copying.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use bytes::Bytes;

use crate::memory::{Charge, Meter};

/// Where a blob lies in a file of pages. The checksum is kept here, apart from the bytes, so
/// that a lost or misdirected write fails it just as a flipped bit does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Extent {
    pub file: u64,
    pub offset: u64,
    pub len: u32,
    pub checksum: u32,
    /// The size of the index that lies on each side of it, or 0 for none.
    pub index_len: u16,
}

impl Extent {
    /// Where the blob and its indexes lie.
    pub fn span(self) -> Range<u64> {
        let index_len = u64::from(self.index_len);
        let end = self.offset.saturating_add(u64::from(self.len) + index_len);
        self.offset.saturating_sub(index_len)..end
    }

    /// The size of the blob and its indexes.
    pub fn stored_bytes(self) -> u64 {
        u64::from(self.len) + 2 * u64::from(self.index_len)
    }

    /// An estimate of the bytes that `count` of its `stored_count` messages take.
    pub fn share_bytes(self, count: u64, stored_count: u64) -> u64 {
        (self.stored_bytes() * count.min(stored_count) / stored_count.max(1)).max(1)
    }
}

/// What the counts of references and the allocator take for a blob, roughly.
const OVERHEAD_BYTES: usize = 96;

/// A large message, or a page of small ones. Its memory counts once, until all clones are dropped.
#[derive(Debug, Clone)]
pub(crate) struct Blob(Rc<Allocation>);

#[derive(Debug)]
struct Allocation {
    bytes: Bytes,
    /// Lets a second queue that holds the blob reuse the first one's write.
    written: Cell<Option<Extent>>,
    _charge: Charge,
}

impl Blob {
    pub fn new(bytes: Bytes, meter: &Meter) -> Self {
        let _charge = meter.charge(bytes.len() + size_of::<Allocation>() + OVERHEAD_BYTES);
        Self(Rc::new(Allocation { bytes, written: Cell::new(None), _charge }))
    }

    pub fn from_vec(bytes: Vec<u8>, meter: &Meter) -> Self {
        Self::new(bytes.into_boxed_slice().into(), meter)
    }

    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// Where the blob was last written. That file may be gone.
    pub fn written(&self) -> Option<Extent> {
        self.0.written.get()
    }

    pub fn set_written(&self, extent: Extent) {
        self.0.written.set(Some(extent));
    }
}
