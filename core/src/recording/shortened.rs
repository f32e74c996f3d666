//! Received bytes without most of their message bodies, as a flight recording stores them.
//!
//! Copying bodies is most of what recording costs, and the core never looks into one. A reader gets
//! an ordinary [`Input::Received`], with zeros for what was left out.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::encoding::{InputEntry, encode};
use crate::{ConnectionId, Input, Now};

/// So much of each body frame or MQTT payload is always kept, so that a person can tell what the
/// message was.
pub(super) const KEPT_BODY_BYTES: usize = 32;
/// A block ends with the entry that makes it this long, counting what was left out.
pub(super) const BLOCK_BYTES: usize = 4 << 20;
/// A longer input is stored whole, which bounds what a block expands to.
const MAX_INPUT_BYTES: usize = 256 * 1024;
/// How the CBOR of a [`Shortened`] starts.
const OPENING: &[u8] = b"\xa1\x69Shortened";

/// It stands among the entries of a file.
#[derive(Serialize, Deserialize)]
pub(super) enum Shortened<'a> {
    Shortened {
        now: Now,
        connection: ConnectionId,
        /// A series of `count u32 | so many bytes | count of the bytes left out after them u32`.
        #[serde(with = "serde_bytes")]
        pieces: &'a [u8],
    },
}

/// Writes the `pieces` of `bytes` without the `cuts`, which are in order. Returns how many bytes
/// that leaves out, or `None` if the input is to be stored whole.
pub(super) fn cut(bytes: &[u8], cuts: &[Range<usize>], pieces: &mut Vec<u8>) -> Option<usize> {
    if cuts.is_empty() || bytes.len() > MAX_INPUT_BYTES {
        return None;
    }
    pieces.clear();
    let (mut offset, mut cut_bytes) = (0, 0);
    for cut in cuts.iter().chain([&(bytes.len()..bytes.len())]) {
        pieces.extend_from_slice(&((cut.start - offset) as u32).to_le_bytes());
        pieces.extend_from_slice(&bytes[offset..cut.start]);
        pieces.extend_from_slice(&(cut.len() as u32).to_le_bytes());
        (offset, cut_bytes) = (cut.end, cut_bytes + cut.len());
    }
    Some(cut_bytes)
}

/// The payload with an ordinary entry for each shortened one. `None` if it is malformed.
pub(super) fn expand(payload: &[u8]) -> Option<Vec<u8>> {
    let (mut decoder, mut expanded) = (minicbor::Decoder::new(payload), Vec::new());
    let mut room_bytes = BLOCK_BYTES + MAX_INPUT_BYTES;
    while decoder.position() < payload.len() {
        let start = decoder.position();
        decoder.skip().ok()?;
        let entry = &payload[start..decoder.position()];
        if !entry.starts_with(OPENING) {
            expanded.extend_from_slice(entry);
            continue;
        }
        let Shortened::Shortened { now, connection, mut pieces } =
            minicbor_serde::from_slice(entry).ok()?;
        let mut bytes = Vec::new();
        while !pieces.is_empty() {
            let kept_bytes = take_count(&mut pieces)?;
            bytes.extend_from_slice(pieces.split_off(..kept_bytes)?);
            let cut_bytes = take_count(&mut pieces)?;
            room_bytes = room_bytes.checked_sub(cut_bytes)?;
            bytes.resize(bytes.len() + cut_bytes, 0);
        }
        let input = &Input::Received { connection, bytes: &bytes };
        encode(&InputEntry::Input { now, input }, &mut expanded);
    }
    Some(expanded)
}

fn take_count(pieces: &mut &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(pieces.split_off(..4)?.try_into().ok()?) as usize)
}
