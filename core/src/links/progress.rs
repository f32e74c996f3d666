//! How far a shovel has come in a stream, or towards its `delete-after`. It is stored with the shovel, so a
//! restart goes on from there.

use super::bookmark::Bookmark;
use super::context::LinkContext;
use super::plan::{DeleteAfter, Plan};
use super::window::Batch;
use crate::access::Settings;
use crate::host::manage::{LinkProgress, SHOVEL, SettingKey, StreamEntry};
use crate::log::LogIndex;

#[derive(Debug)]
pub(super) struct Progress {
    key: SettingKey,
    made: LinkProgress,
    is_stored: bool,
    delete_after: DeleteAfter,
    /// At how many moved messages it ends. With `queue-length` each connection to the source sets that.
    limit: Option<u64>,
}

impl Progress {
    pub fn load(plan: &Plan, settings: &Settings) -> Self {
        let key = SettingKey::parameter(&plan.name.vhost, SHOVEL, &plan.name.subject);
        let source = plan.shovel().and_then(|it| it.progress_source);
        let stored = settings.parameter(&key).and_then(|it| it.link.as_ref()?.progress.clone());
        let fresh = LinkProgress { source: source.unwrap_or(0), ..LinkProgress::default() };
        let delete_after = plan.delete_after();
        Self {
            made: stored.filter(|it| Some(it.source) == source).unwrap_or(fresh),
            key,
            is_stored: source.is_some(),
            delete_after,
            limit: if let DeleteAfter::Count(count) = delete_after { Some(count) } else { None },
        }
    }

    pub fn remaining(&self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.made.moved))
    }

    pub fn is_complete(&self) -> bool {
        self.remaining() == Some(0)
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        let checksum = self.made.last_checksum;
        Some(Bookmark {
            offset: self.made.next_offset?.saturating_sub(checksum.is_some().into()),
            checksum,
        })
    }

    /// All of a new stream is later than what has been moved, wherever the shovel was told to begin.
    pub fn start_over(&mut self, lx: &mut LinkContext) {
        (self.made.next_offset, self.made.last_checksum) = (Some(0), None);
        self.made.moved_ahead.clear();
        self.store(lx);
    }

    /// `offset` is that of the first message in flight. If the link started from "next", that is where it
    /// must start again.
    pub fn note_source(&mut self, backlog: Option<u64>, offset: Option<u64>, lx: &mut LinkContext) {
        if self.delete_after == DeleteAfter::QueueLength {
            self.limit = self.limit.or(backlog.map(|it| it + self.made.moved));
        }
        if self.made.next_offset.is_none() && offset.is_some() {
            self.made.next_offset = offset;
            self.store(lx);
        }
    }

    pub fn note_source_lost(&mut self) {
        if self.delete_after == DeleteAfter::QueueLength {
            self.limit = None;
        }
    }

    /// Returns the index at which a restart will know of it.
    pub fn add(&mut self, batch: &Batch, lx: &mut LinkContext) -> LogIndex {
        self.made.moved += batch.moved;
        if let Some(last) = batch.last_in_stream {
            (self.made.next_offset, self.made.last_checksum) =
                (Some(last.offset + 1), Some(last.checksum));
            self.made.moved_ahead.retain(|it| it.offset > last.offset);
        }
        self.store(lx)
    }

    /// In the order of their offsets.
    pub fn moved_ahead(&self) -> &[StreamEntry] {
        &self.made.moved_ahead
    }

    /// For those that are acked at a stop, behind one that the target has refused. A stream gives them again
    /// all the same, and they count then.
    pub fn add_stragglers(
        &mut self,
        all: impl Iterator<Item = Option<StreamEntry>>,
        lx: &mut LinkContext,
    ) {
        let before = self.made.clone();
        for entry in all {
            self.made.moved += u64::from(entry.is_none());
            self.made.moved_ahead.extend(entry);
        }
        self.made.moved_ahead.sort_unstable();
        self.made.moved_ahead.dedup();
        if self.made != before {
            self.store(lx);
        }
    }

    fn store(&self, lx: &mut LinkContext) -> LogIndex {
        if !self.is_stored {
            return LogIndex::default();
        }
        // A count starts when it is set.
        let moved =
            if matches!(self.delete_after, DeleteAfter::Count(_)) { self.made.moved } else { 0 };
        lx.cx.engine.watch().store_progress(&self.key, LinkProgress { moved, ..self.made.clone() });
        lx.cx.engine.commit()
    }

    /// The shovel has been deleted, and another may take its name.
    pub fn detach(&mut self) {
        self.is_stored = false;
    }

    pub fn delete_shovel(&mut self, lx: &mut LinkContext) {
        self.detach();
        lx.cx.engine.edit().delete_setting(&self.key);
        lx.cx.engine.commit();
    }
}
