//! What a stream has beyond a queue: offsets, a committed end, retention and stored offsets.
//!
//! Its messages are copies that stay ready until retention drops them. A copy's rank is its offset.

use std::rc::Rc;

use super::queue::{Queue, State};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Stream {
    /// Retention has dropped the offsets below this.
    pub start: u64,
    /// The offset that the next message gets.
    pub end: u64,
    /// Readers see the offsets below this.
    pub committed_end: u64,
    last_arrival_ms: u64,
    /// The one that was set longest ago comes first. Snapshots share them until they change.
    stored_offsets: Rc<Vec<StoredOffset>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StoredOffset {
    pub tag: String,
    pub offset: u64,
    /// A consumer has resumed from it, so its tag is not one that a client invents each time.
    is_reused: bool,
}

impl Stream {
    pub(super) fn new(first_offset: u64) -> Self {
        Self {
            start: first_offset,
            end: first_offset,
            committed_end: first_offset,
            ..Self::default()
        }
    }

    /// Returns the offset and the arrival time of a new message.
    pub(super) fn append(&mut self, clock_ms: u64, has_storage: bool) -> (u64, u64) {
        self.end += 1;
        self.last_arrival_ms = self.last_arrival_ms.max(clock_ms);
        if !has_storage {
            self.commit_all();
        }
        (self.end - 1, self.last_arrival_ms)
    }

    pub(super) fn commit_all(&mut self) {
        self.committed_end = self.end;
    }

    pub fn stored_offsets(&self) -> &[StoredOffset] {
        &self.stored_offsets
    }

    pub fn stored_offset(&self, tag: &str) -> Option<u64> {
        self.stored_offsets.iter().find(|it| it.tag == tag).map(|it| it.offset)
    }

    /// A consumer starts from the offset that is stored for its tag, if there is one.
    pub fn resume(&mut self, tag: &str) -> Option<u64> {
        let offset = self.stored_offset(tag)?;
        let all = Rc::make_mut(&mut self.stored_offsets);
        all.retain(|it| it.tag != tag);
        all.push(StoredOffset { tag: tag.into(), offset, is_reused: true });
        Some(offset)
    }

    /// A stored offset only grows. At most `max` are kept.
    pub fn store_offset(&mut self, tag: &str, offset: u64, max: usize) {
        if self.stored_offset(tag) >= Some(offset) {
            return;
        }
        let all = Rc::make_mut(&mut self.stored_offsets);
        let is_reused = all.extract_if(.., |it| it.tag == tag).any(|it| it.is_reused);
        if all.len() >= max {
            all.remove(all.iter().position(|it| !it.is_reused).unwrap_or(0));
        }
        all.push(StoredOffset { tag: tag.into(), offset, is_reused });
    }
}

/// For a queue that is a stream.
impl Queue<'_> {
    pub fn committed_end(&self) -> u64 {
        self.stream.as_ref().map_or(0, |it| it.committed_end)
    }

    pub fn offset_of(&self, position: usize) -> u64 {
        self.copy(position).rank
    }

    /// The position of the copy that has, or had, this offset.
    pub fn at_offset(&self, offset: u64) -> Option<usize> {
        let has_it = |&position: &usize| self.offset_of(position) == offset;
        (0..self.copies().len()).rev().find(has_it)
    }

    /// The positions of the messages that a reader can get, from `offset` on.
    pub fn readable_from(&self, offset: u64) -> impl Iterator<Item = usize> {
        self.ready_from(offset).take_while(|&at| self.offset_of(at) < self.committed_end())
    }

    /// The offset of the oldest committed message, or if there is none, that of the next.
    pub fn first_offset(&self) -> u64 {
        self.readable_from(0)
            .next()
            .map_or(self.committed_end(), |position| self.offset_of(position))
    }

    /// The offset of the first committed message that arrived at this time or later, or the
    /// committed end.
    pub fn offset_at_time(&self, clock_ms: i128) -> u64 {
        let found =
            self.readable_from(0).find(|&at| i128::from(self.copy(at).entered_ms) >= clock_ms);
        found.map_or(self.committed_end(), |position| self.offset_of(position))
    }

    /// The positions of the messages that retention demands to be gone by `clock_ms`.
    pub fn beyond_retention(&self, clock_ms: u64) -> Vec<usize> {
        let mut all = Vec::from_iter(self.readable_from(0));
        let mut count = all.len();
        let mut bytes: usize = all.iter().map(|&at| self.copy(at).body_bytes).sum();
        let max_age_ms = self.arguments.max_age_ms();
        let first_kept = all.iter().position(|&position| {
            let copy = self.copy(position);
            let must_go = count > 1 && self.arguments.is_too_much(count, bytes)
                || max_age_ms.is_some_and(|ms| copy.entered_ms + ms <= clock_ms);
            (count, bytes) = (count - 1, bytes - copy.body_bytes);
            !must_go
        });
        all.truncate(first_kept.unwrap_or(all.len()));
        all
    }

    pub(super) fn trim_to(&mut self, offset: u64) {
        self.stream.iter_mut().for_each(|it| it.start = offset);
        while let Some(head) = self.head().filter(|&it| self.offset_of(it) < offset) {
            self.set_state(head, State::Gone("dropped by retention"));
        }
    }
}
