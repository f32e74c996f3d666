//! What a flight recorder holds: segments of a checkpoint and the inputs after it. The oldest goes
//! when room is needed, so the recording can always start at the first that is left.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::Serialize;

use super::chunks::{Blocks, Buffer, Pool};
use super::saved::Span;
use super::scan::CLOSING;
use crate::Now;
use crate::recording::encoding::encode;

const MIN_CHUNKS: usize = 256;
const MAX_CHUNK_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Start {
    /// It needs no checkpoint.
    #[default]
    Broker,
    UnfinishedCheckpoint,
    Checkpoint,
}

#[derive(Debug, Default)]
struct Segment {
    start: Start,
    /// Inputs are missing between the segment before it and this one.
    follows_gap: bool,
    checkpoint: Buffer,
    inputs: Buffer,
    /// The times of its start and of its last input.
    times: Option<(Now, Now)>,
}

#[derive(Debug)]
pub(super) struct Window {
    pool: Pool,
    segments: VecDeque<Segment>,
}

impl Window {
    /// It starts with the broker. Neither its chunks nor its blocks, with their heads, ever take
    /// more than `size_bytes`.
    pub fn new(size_bytes: usize) -> Self {
        let chunk_bytes = (size_bytes / MIN_CHUNKS).clamp(1, MAX_CHUNK_BYTES);
        // The rest is for the heads of blocks, and for the lists of chunks.
        let chunks = (size_bytes - size_bytes / 64) / chunk_bytes;
        Self { pool: Pool::new(chunk_bytes, chunks), segments: [Segment::default()].into() }
    }

    pub fn starts_with_broker(&self) -> bool {
        self.segments.front().is_some_and(|it| it.start == Start::Broker)
    }

    /// Forgets what came before the first checkpoint.
    pub fn drop_broker_start(&mut self) {
        if self.starts_with_broker() {
            self.drop_oldest();
        }
    }

    /// Whether a recording would start at a checkpoint that is still being taken.
    pub fn awaits_checkpoint(&self) -> bool {
        self.segments.front().is_some_and(|it| it.start == Start::UnfinishedCheckpoint)
    }

    /// The bytes of the newest segment's checkpoint and of its inputs, if it has a checkpoint.
    pub fn newest_bytes(&self) -> Option<(usize, usize)> {
        let newest = self.segments.back().filter(|it| it.start != Start::Broker)?;
        Some((newest.checkpoint.len(), newest.inputs.len()))
    }

    pub fn begin_checkpoint(&mut self, now: Now, follows_gap: bool) {
        let (start, times) = (Start::UnfinishedCheckpoint, Some((now, now)));
        self.segments.push_back(Segment { start, follows_gap, times, ..Segment::default() });
    }

    /// Says whether there was room.
    pub fn extend_checkpoint(&mut self, bytes: &[u8]) -> bool {
        let Some((newest, pool)) = self.make_room(|it| &it.checkpoint, bytes.len()) else {
            return false;
        };
        newest.checkpoint.append(pool, |to| to.write(bytes));
        true
    }

    pub fn complete_checkpoint(&mut self) {
        let newest = self.segments.back_mut().expect("the checkpoint has a segment");
        newest.start = Start::Checkpoint;
        if newest.follows_gap {
            (1..self.segments.len()).for_each(|_| self.drop_oldest());
        }
    }

    /// The inputs since it began go with it.
    pub fn abandon_checkpoint(&mut self) {
        let newest = self.segments.pop_back().expect("the checkpoint has a segment");
        self.release(newest);
    }

    /// Adds an entry of `entry_bytes` that stands for `cut_bytes` more. Says whether there was room.
    pub fn add_input(
        &mut self,
        now: Now,
        entry: &impl Serialize,
        entry_bytes: usize,
        cut_bytes: usize,
    ) -> bool {
        let Some((newest, pool)) = self.make_room(|it| &it.inputs, entry_bytes) else {
            return false;
        };
        newest.inputs.append(pool, |to| encode(entry, to));
        newest.inputs.end_entry(entry_bytes + cut_bytes);
        newest.times.get_or_insert((now, now)).1 = now;
        true
    }

    /// Returns the newest segment, once its `buffer` has room. That segment is never dropped.
    fn make_room(
        &mut self,
        buffer: fn(&Segment) -> &Buffer,
        bytes: usize,
    ) -> Option<(&mut Segment, &mut Pool)> {
        while !self.pool.has_room(buffer(self.segments.back()?), bytes) {
            if self.segments.len() == 1 {
                return None;
            }
            self.drop_oldest();
        }
        Some((self.segments.back_mut()?, &mut self.pool))
    }

    fn drop_oldest(&mut self) {
        let oldest = self.segments.pop_front().expect("there is a segment");
        self.release(oldest);
    }

    fn release(&mut self, segment: Segment) {
        self.pool.give_back(segment.checkpoint);
        self.pool.give_back(segment.inputs);
    }

    /// The first checkpoint, and the inputs from there to the first gap.
    pub fn blocks(&self) -> Option<(Vec<Blocks>, Span)> {
        let first = self.segments.front()?;
        let mut blocks = Vec::from([first.checkpoint.share()]);
        blocks[0].extend_last(CLOSING);
        let count = 1 + self.segments.iter().skip(1).take_while(|it| !it.follows_gap).count();
        blocks.extend(self.segments.range(..count).map(|it| it.inputs.share()));
        let mut times = self.segments.range(..count).filter_map(|it| it.times);
        let (from, to) = times.next().unwrap_or_default();
        let span = Span {
            from,
            to: times.next_back().map_or(to, |(_, to)| to),
            starts_with_broker: first.start == Start::Broker,
            is_current: count == self.segments.len(),
        };
        Some((blocks, span))
    }
}
