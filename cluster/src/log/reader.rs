//! Reading the log at a start.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use leveret_core::DiskRequest::{
    self, Delete, List, Read, Reread, Sync, SyncDirectory, Truncate, Write,
};
use leveret_core::{DiskReply, FileKind, FileName};

use super::entries::Place;
use super::format::{Decoded, End, Record, decode};
use super::load::MAX_READS;
use super::writer::Segment;
use super::{Damage, Entries, Entry, Identity, Log, Vote, Writer};
use crate::Failure;
use crate::context::Context;
use crate::disk::Job;
use crate::state::State;

#[derive(Debug)]
pub(crate) enum Found {
    Log(Box<Log>),
    /// There is no segment, or only one whose first write was torn.
    Nothing,
    Damage(Damage),
}

#[derive(Debug)]
enum Stage {
    Listing,
    Reading {
        reads: u32,
    },
    /// What was read may be in the page cache alone, and must be durable before it is relied on.
    Syncing(Box<Log>),
}

#[derive(Debug)]
pub(crate) struct Reader {
    stage: Stage,
    /// The whole directory.
    pub listing: Vec<(FileName, u64)>,
    unread: VecDeque<(FileName, u64)>,
    segments: Vec<(FileName, Decoded)>,
    last_batch: Bytes,
}

impl Reader {
    pub fn start(cx: &mut Context) -> Self {
        cx.start(Job::Start, [List]);
        let (listing, unread, segments, last_batch) = Default::default();
        Self { stage: Stage::Listing, listing, unread, segments, last_batch }
    }

    fn log_files(&self) -> impl Iterator<Item = (FileName, u64)> {
        self.listing.iter().copied().filter(|(file, _)| file.kind() == FileKind::Log)
    }

    pub fn handle_reply(
        &mut self,
        reply: DiskReply,
        cx: &mut Context,
    ) -> Result<Option<Found>, Failure> {
        match (mem::replace(&mut self.stage, Stage::Reading { reads: 1 }), reply) {
            (Stage::Listing, DiskReply::Files(mut files)) => {
                files.sort_unstable();
                self.listing = files;
                self.unread = self.log_files().collect();
            }
            (Stage::Reading { reads }, reply) => {
                let (file, len) = self.unread[0];
                let bytes = match reply {
                    DiskReply::Data(bytes) if bytes.len() as u64 == len => Some(bytes),
                    _ => None,
                };
                let unreadable =
                    Decoded { records: Vec::new(), last_batch: 0..0, end: End::Damaged };
                let decoded = bytes.as_ref().map_or(unreadable, |bytes| decode(file, bytes));
                if let End::NewerFormat(version) = decoded.end {
                    return Err(Failure::NewerFormat { file, version });
                } else if decoded.end != End::Clean && reads < MAX_READS {
                    self.stage = Stage::Reading { reads: reads + 1 };
                    cx.start(Job::Start, [Reread { file, offset: 0, len: len as usize }]);
                    return Ok(None);
                }
                if let Some(bytes) = bytes.filter(|_| !decoded.records.is_empty()) {
                    self.last_batch = Bytes::copy_from_slice(&bytes[decoded.last_batch.clone()]);
                }
                self.unread.pop_front();
                self.segments.push((file, decoded));
            }
            (Stage::Syncing(log), _) => return Ok(Some(Found::Log(log))),
            (Stage::Listing, reply) => panic!("the host answered a list with {reply:?}"),
        }
        if let Some(&(file, len)) = self.unread.front() {
            cx.start(Job::Start, [Read { file, offset: 0, len: len as usize }]);
            return Ok(None);
        }
        Ok(self.finish(cx).unwrap_or_else(|damage| Some(Found::Damage(damage))))
    }

    fn finish(&mut self, cx: &mut Context) -> Result<Option<Found>, Damage> {
        let mut segments = mem::take(&mut self.segments);
        while segments.pop_if(|(_, it)| it.records.is_empty() && it.end != End::Damaged).is_some() {
        }
        let Some((file, last)) = segments.last() else { return Ok(Some(Found::Nothing)) };
        let (file, last_batch) = (*file, last.last_batch.clone());
        if last.end == End::Damaged {
            return Err(Damage { file: Some(file), cause: "a batch fails its checksum" });
        }
        // Old segments are deleted in any order, and the last ones may be enough.
        let breaks = |pair: &[(FileName, Decoded)]| {
            let [(file, decoded), (next, _)] = pair else { unreachable!() };
            decoded.end != End::Clean
                || decoded.records.is_empty()
                || file.number() + 1 != next.number()
        };
        let first = segments.windows(2).rposition(breaks).map_or(0, |it| it + 1);
        let (first_file, broken) =
            (segments[first].0, first.checked_sub(1).map(|it| segments[it].0));
        let mut replay = Replay::default();
        for (file, decoded) in segments.drain(first..) {
            replay.add(file, decoded);
        }
        let cause = "entries that are needed are damaged or missing";
        self.stage =
            Stage::Syncing(Box::new(replay.finish().ok_or(Damage { file: broken, cause })?));

        // If the last batch's sync failed, the kernel has marked it clean, so it is written again.
        let parts = vec![mem::take(&mut self.last_batch)];
        let write = Write { file, offset: last_batch.start as u64, parts };
        let mut requests =
            vec![write, Truncate { file, len: last_batch.end as u64 }, Sync(file), SyncDirectory];
        let unused = self.log_files().filter(|(it, _)| !(first_file..=file).contains(it));
        requests.extend(unused.map(|(it, _)| Delete(it)).chain([DiskRequest::SyncDirectory]));
        cx.start(Job::Start, requests);
        Ok(None)
    }
}

/// What the records so far amount to.
#[derive(Default)]
struct Replay {
    identity: Option<Identity>,
    /// The term before the first entry is unknown until the end.
    entries: Entries,
    segments: VecDeque<Segment>,
    vote: Vote,
    synced: State,
    is_converted: bool,
}

impl Replay {
    fn add(&mut self, file: FileName, decoded: Decoded) {
        let mut segment =
            Segment { len: decoded.last_batch.end as u64, ..Segment::new(file.number()) };
        for (record, offset) in decoded.records {
            match record {
                Record::Start { identity, synced, last_index } => {
                    if self.identity.replace(identity).is_none() {
                        self.entries = Entries::after(last_index, 0);
                    }
                    self.synced = synced;
                }
                Record::Entry { index, term, change } => {
                    if index < self.entries.first_index() {
                        self.entries = Entries::after(index - 1, 0);
                    }
                    self.entries
                        .put(index, Entry { term, change, payload: Vec::new(), arrived_ms: None });
                    self.entries.set_place(index, term, Place { segment: file.number(), offset });
                    segment.count(index);
                }
                Record::Synced(state) => self.synced = state,
                Record::Converted(state) => (self.synced, self.is_converted) = (state, true),
                Record::Copied(state) => {
                    self.entries.reset(&state);
                    self.synced = state;
                }
                Record::Vote(vote) => self.vote = vote,
            }
        }
        self.segments.push_back(segment);
    }

    /// `None` unless the entries reach back to the state that is synced.
    fn finish(self) -> Option<Log> {
        let Self { identity, mut entries, segments, vote, synced, is_converted } = self;
        let first_index = entries.first_index();
        if synced.index + 1 < first_index || entries.last_index() < synced.index {
            return None;
        } else if synced.index + 1 == first_index {
            entries.set_previous_term(synced.term);
        } else {
            entries.compact(first_index);
        }
        entries.start(vote, &synced);
        let writer = Writer::new(identity?, segments, vote, &synced, entries.last_index());
        Some(Log { entries, writer, synced, is_converted })
    }
}
