//! A stream's messages, by offset and by time, and which of them retention drops.
//!
//! They are copies that stay ready until then. A copy's rank is its offset.

use super::queue::{Queue, State};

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

    /// Returns the positions of the messages that are dropped.
    pub(super) fn trim_to(&mut self, offset: u64) -> Vec<usize> {
        self.stream.iter_mut().for_each(|it| it.start = offset);
        let all = Vec::from_iter(self.ready_from(0).take_while(|&it| self.offset_of(it) < offset));
        all.iter().for_each(|&it| self.set_state(it, State::Gone("dropped by retention")));
        all
    }
}
