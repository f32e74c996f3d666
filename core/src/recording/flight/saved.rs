//! A flight recording on its way to a file.

use alloc::vec::Vec;
use core::iter;

use bytes::Bytes;

use super::chunks::Blocks;
use crate::Now;
use crate::recording::{BLOCK_HEAD_BYTES, BlockHead, Ending, PREAMBLE_BYTES, preamble};

/// What a flight recording covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub from: Now,
    pub to: Now,
    /// It has no checkpoint, and replays exactly.
    pub starts_with_broker: bool,
    /// It goes on to the broker's latest input. Otherwise the recorder had paused.
    pub is_current: bool,
}

impl Span {
    pub fn duration_ms(&self) -> u64 {
        self.to.monotonic_ms - self.from.monotonic_ms
    }
}

/// It shares its bytes with the recorder, and may be sent to another thread.
#[derive(Debug)]
pub struct Saved {
    pub span: Span,
    parts: Vec<Blocks>,
}

impl Saved {
    pub(super) fn new(header: Bytes, body: Vec<Blocks>, ending: Ending, span: Span) -> Self {
        let (first, last) = (Blocks::one(header), Blocks::one(ending.payload().into()));
        Self { span, parts: iter::once(first).chain(body).chain([last]).collect() }
    }

    pub fn file_bytes(&self) -> usize {
        let sizes = self.parts.iter().map(|it| it.count() * BLOCK_HEAD_BYTES + it.payload_bytes());
        PREAMBLE_BYTES + sizes.sum::<usize>()
    }

    /// The file. Each block's checksum is computed, and its memory given up, as it is reached.
    pub fn into_pieces(self) -> impl Iterator<Item = Bytes> + Send {
        let blocks = self.parts.into_iter().flat_map(Blocks::into_payloads).flat_map(|pieces| {
            let head = BlockHead::of_pieces(pieces.iter().map(|it| &it[..]));
            iter::once(Bytes::copy_from_slice(&head.0)).chain(pieces)
        });
        iter::once(preamble().into()).chain(blocks)
    }
}
