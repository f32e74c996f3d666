//! Getting the payloads of a run of entries, from memory or from a segment.

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, FileKind, FileName};

use super::{Damage, Entries};
use crate::context::Context;
use crate::disk::Job;
use crate::state::Change;

/// Nothing counts as damaged after one read.
pub(super) const MAX_READS: u32 = 4;

pub(crate) enum Payloads {
    Cached(Vec<Bytes>),
    /// The job has been started, and its reply is for this.
    Loading(Load),
}

#[derive(Debug)]
pub(crate) struct Load {
    job: Job,
    file: FileName,
    offset: u64,
    len: usize,
    /// Each entry that has a payload, with where that lies in what is read.
    pieces: Vec<(Change, usize)>,
    reads: u32,
}

impl Entries {
    /// The end of the longest run from `first` to at most `last` that one call of `payloads` can get.
    /// It has at most `max_bytes`, unless it is one entry.
    pub fn run_end(&self, first: u64, last: u64, max_bytes: u64) -> u64 {
        let is_cached = first > self.evicted_index();
        let joins = |&index: &u64| {
            let is_beside = || {
                index <= self.evicted_index()
                    && self.place(index).segment == self.place(first).segment
            };
            (is_cached || is_beside()) && self.bytes_between(first - 1, index) <= max_bytes
        };
        (first + 1..=last).take_while(joins).last().unwrap_or(first)
    }

    pub fn payloads(&self, first: u64, last: u64, job: Job, cx: &mut Context) -> Payloads {
        let mut indexes =
            (first..=last).filter(|&it| self.get(it).change.payload_bytes() > 0).peekable();
        let Some(&first) = indexes.peek().filter(|&&it| it <= self.evicted_index()) else {
            return Payloads::Cached(indexes.flat_map(|it| self.get(it).payload.clone()).collect());
        };
        let start = self.place(first);
        let piece =
            |it| (self.get(it).change.clone(), (self.place(it).offset - start.offset) as usize);
        let pieces: Vec<_> = indexes.map(piece).collect();
        let len = pieces.last().map_or(0, |(change, at)| at + change.payload_bytes() as usize);
        let (file, offset) = (FileKind::Log.file(start.segment), start.offset);
        cx.start(job, [DiskRequest::Read { file, offset, len }]);
        Payloads::Loading(Load { job, file, offset, len, pieces, reads: 1 })
    }
}

impl Load {
    /// `None` means that it reads again.
    pub fn handle_reply(
        &mut self,
        reply: DiskReply,
        cx: &mut Context,
    ) -> Result<Option<Vec<Bytes>>, Damage> {
        let Self { job, file, offset, len, .. } = *self;
        if let DiskReply::Data(bytes) = reply
            && bytes.len() == len
            && let Some(payloads) = self
                .pieces
                .iter()
                .map(|(change, at)| change.take_payload(&mut bytes.slice(at..)))
                .collect()
        {
            return Ok(Some(payloads));
        } else if self.reads == MAX_READS {
            return Err(Damage { file: Some(file), cause: "an entry cannot be read back" });
        }
        self.reads += 1;
        cx.start(job, [DiskRequest::Reread { file, offset, len }]);
        Ok(None)
    }
}
