//! A page as it lies in its file, and what a read of it shows.
//!
//! ```text
//! index | checksum u32 | page | index | checksum u32
//! ```
//!
//! The index lets each message be verified alone. It is read only after the page has failed its own
//! checksum, and it lies on both sides, so that damage in one place leaves a copy. A page of one
//! large message has none, and neither has a page of format 1.

use alloc::vec::Vec;

use bytes::Bytes;

use super::correction::{Corrected, correct_one_byte};
use crate::blob::{Blob, Extent};
use crate::host::{Damage, FileKind};
use crate::memory::Meter;

/// Enough for any one byte of a full page. The `correction` module explains the risk.
const MAX_CANDIDATES: usize = 1 << 25;

#[derive(Debug)]
pub(crate) enum PageRead {
    Intact(Blob),
    Bad(BadRead),
}

/// What could be read of a damaged page.
#[derive(Debug)]
pub(crate) struct BadRead {
    pub cause: &'static str,
    /// The page as it was read. It is short if the file is.
    pub bytes: Bytes,
    /// The page, if only its index is damaged.
    pub intact: Option<Blob>,
    /// A copy of the index that is intact.
    pub index: Option<Bytes>,
    /// The disk said that it could not read some of it.
    pub is_unreadable: bool,
    extent: Extent,
}

/// The checksum covers that of the page, so an index fits no other page.
fn index_checksum(index: &[u8], page_checksum: u32) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(page_checksum);
    hasher.update(index);
    hasher.finalize().to_be_bytes()
}

/// The index followed by its checksum, as it is written on each side of a page.
pub(super) fn encode_index(mut index: Vec<u8>, page_checksum: u32) -> Bytes {
    if !index.is_empty() {
        index.extend(index_checksum(&index, page_checksum));
    }
    index.into()
}

/// The index without its checksum, if that matches.
fn decode_index(stored: Bytes, page_checksum: u32) -> Option<Bytes> {
    let (index, checksum) = stored.split_last_chunk()?;
    (index_checksum(index, page_checksum) == *checksum).then(|| stored.slice_ref(index))
}

impl PageRead {
    /// Verifies `bytes`, which are the page and, if `has_index`, the index on both sides of it.
    pub(super) fn verify(
        extent: Extent,
        mut bytes: Bytes,
        has_index: bool,
        is_unreadable: bool,
        meter: &Meter,
    ) -> Self {
        let index_len = if has_index { extent.index_len.into() } else { 0 };
        let [before, page, after] = [index_len, extent.len as usize, index_len]
            .map(|len| bytes.split_to(len.min(bytes.len())));
        let is_short = page.len() < extent.len as usize || after.len() < index_len;
        let is_intact =
            page.len() == extent.len as usize && crc32fast::hash(&page) == extent.checksum;
        let intact = is_intact.then(|| Blob::new(page.clone(), meter));
        intact.iter().for_each(|blob| blob.set_written(extent));
        let [before, after] = [before, after].map(|it| decode_index(it, extent.checksum));
        let cause = match intact {
            Some(blob) if index_len == 0 || (before.is_some() && after.is_some()) => {
                return Self::Intact(blob);
            }
            _ if is_unreadable => "the disk cannot read a page",
            _ if is_short => "a page lies beyond the end of the file",
            Some(_) => "a copy of a page's index fails its checksum",
            None => "a page fails its checksum",
        };
        let index = before.or(after);
        Self::Bad(BadRead { cause, bytes: page, intact, index, extent, is_unreadable })
    }
}

impl BadRead {
    /// Corrects a page that was stored without an index, if one wrong byte explains the damage.
    pub fn correct(&self) -> Option<Corrected> {
        let Extent { len, index_len, checksum, .. } = self.extent;
        let may_correct = index_len == 0 && !self.is_unreadable && self.bytes.len() == len as usize;
        may_correct.then(|| correct_one_byte(&self.bytes, checksum, MAX_CANDIDATES))?
    }
}

/// Damage to the page at `extent`.
pub(crate) fn damage(extent: Extent, cause: &'static str) -> Damage {
    Damage { file: FileKind::Pages.file(extent.file), offset: extent.offset, cause }
}
