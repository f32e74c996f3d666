//! What a stream has beyond a queue: its range of offsets, and those that it stores for readers.

use std::rc::Rc;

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
