//! Applying committed entries to the broker's files.
//!
//! The files are synced only now and then, since the log has their bytes. After a crash they may hold any
//! part of what was done since, and those entries are applied again. That is harmless, because a file only
//! grows. An entry for a file that is missing is skipped: either a later entry deletes the file, or a
//! [check](Applier::check) finds it missing.
//!
//! An entry that removes or replaces a file waits until the log on disk says that it is committed. Otherwise
//! a restart could leave the node with a state whose files it cannot give to a member that copies them, and
//! that member may be the one that it needs to commit the entry again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use bytes::Bytes;
use leveret_core::DiskRequest::{
    self, Create, Delete, List, Rename, Sync, SyncDirectory, Truncate, Write,
};
use leveret_core::{DiskReply, FileKind, FileName};

use super::clock::Clock;
use crate::StoredFile;
use crate::context::Context;
use crate::disk::Job;
use crate::log::{Damage, Entries, Load, Payloads};
use crate::peers::Peers;
use crate::state::{Change, Files, State};

#[derive(Debug)]
enum Work {
    /// These two hold the index of the last entry.
    Loading(u64, Load),
    Changing(u64),
    Syncing,
    Listing,
    Deleting,
}

/// What a reply has completed.
pub(crate) enum Done {
    Synced,
    /// With the files that are missing or short.
    Checked(Vec<StoredFile>),
}

#[derive(Debug)]
pub(crate) struct Applier {
    state: State,
    work: Option<Work>,
    /// The files that are really there.
    present: BTreeSet<FileName>,
    unsynced: BTreeSet<FileName>,
    /// Those that have been copied or verified since `state`, as they are now.
    replaced: BTreeMap<FileName, StoredFile>,
    /// The files have not been compared with `state` since they may have come to differ.
    needs_check: bool,
    pub(super) clock: Clock,
}

pub(crate) fn is_broker_file(file: FileName) -> bool {
    !matches!(file.kind(), FileKind::Log | FileKind::Copy)
}

impl Applier {
    pub fn new(state: State, listing: &[(FileName, u64)]) -> Self {
        Self {
            clock: Clock::new(&state),
            state,
            work: None,
            present: listing.iter().map(|it| it.0).filter(|&it| is_broker_file(it)).collect(),
            unsynced: BTreeSet::new(),
            replaced: BTreeMap::new(),
            needs_check: true,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn is_busy(&self) -> bool {
        self.work.is_some()
    }

    pub fn needs_check(&self) -> bool {
        self.needs_check
    }

    pub fn request_check(&mut self) {
        self.needs_check = true;
    }

    pub fn learn_clock(&mut self, peers: &Peers, now_ms: u64) {
        self.clock.learn(&self.state, peers.clock_reports(), now_ms);
    }

    pub fn renew_clock_report(&mut self, entries: &Entries, now_ms: u64) {
        self.clock.renew_report(&self.state, entries, now_ms);
    }

    pub fn is_present(&self, name: FileName) -> bool {
        self.present.contains(&name)
    }

    /// Whether the file is known to be here, without reading it.
    pub fn has(&self, file: StoredFile) -> bool {
        let known = self.replaced.get(&file.name).copied().or(self.state.files.by_name(file.name));
        self.is_present(file.name) && known == Some(file)
    }

    /// The file is intact and synced.
    pub fn note_intact(&mut self, file: StoredFile) {
        self.present.insert(file.name);
        self.replaced.insert(file.name, file);
    }

    pub fn adopt(&mut self, state: State) {
        assert!(!self.is_busy());
        self.replaced.clear();
        self.clock.adopt(&state);
        (self.state, self.needs_check) = (state, true);
    }

    /// Applies entries up to `last`, until one needs the disk. Returns the index of one that has to wait for
    /// a later `stored_commit`.
    pub fn apply(
        &mut self,
        entries: &Entries,
        last: u64,
        stored_commit: u64,
        cx: &mut Context,
    ) -> Option<u64> {
        while self.state.index < last && !self.is_busy() {
            let first = self.state.index + 1;
            let requests = match entries.get(first).change {
                ref change if stored_commit < first && self.displaces_file(change) => {
                    return Some(first);
                }
                Change::Append { file, .. } if self.is_present(file) => {
                    self.append(file, entries, last, cx);
                    break;
                }
                Change::Create(file) => vec![Create(file)],
                Change::Truncate { file, len, .. } if self.is_present(file) => {
                    vec![Truncate { file, len }]
                }
                // If only the new name outlasted a power cut, the entries for the old would be skipped.
                Change::Rename { from, to } if self.is_present(from) => {
                    vec![Sync(from), Rename { from, to }]
                }
                Change::Delete(file) if self.is_present(file) => vec![Delete(file)],
                Change::Append { .. } | Change::Truncate { .. } | Change::Rename { .. } => {
                    self.needs_check = true;
                    Vec::new()
                }
                _ => Vec::new(),
            };
            match requests.is_empty() {
                true => self.advance(entries, first),
                false => self.start(Work::Changing(first), requests, cx),
            }
        }
        None
    }

    /// Whether the state has a file that would no longer be found under its name.
    fn displaces_file(&self, change: &Change) -> bool {
        match *change {
            Change::Create(file) => self.state.files.by_name(file).is_some(),
            Change::Truncate { .. } | Change::Rename { .. } | Change::Delete(_) => true,
            _ => false,
        }
    }

    /// Writes a run of appends to one file at once.
    fn append(&mut self, file: FileName, entries: &Entries, last: u64, cx: &mut Context) {
        let first = self.state.index + 1;
        let joins = |&index: &u64| matches!(entries.get(index).change, Change::Append { file: it, .. } if it == file);
        let last = entries.run_end(first, last, cx.config.chunk_bytes);
        let last = (first..=last).take_while(joins).last().unwrap_or(first);
        match entries.payloads(first, last, Job::Apply, cx) {
            Payloads::Cached(parts) => self.write(entries, last, parts, cx),
            Payloads::Loading(load) => self.work = Some(Work::Loading(last, load)),
        }
    }

    fn write(&mut self, entries: &Entries, last: u64, parts: Vec<Bytes>, cx: &mut Context) {
        let Change::Append { file, .. } = entries.get(last).change else {
            unreachable!("a run of appends")
        };
        let offset =
            self.state.files.by_name(file).expect("a leader appends to files that exist").len;
        self.start(Work::Changing(last), [Write { file, offset, parts }], cx);
    }

    fn start(
        &mut self,
        work: Work,
        requests: impl IntoIterator<Item = DiskRequest>,
        cx: &mut Context,
    ) {
        assert!(self.work.replace(work).is_none());
        cx.start(Job::Apply, requests);
    }

    fn advance(&mut self, entries: &Entries, last: u64) {
        for index in self.state.index + 1..=last {
            let entry = entries.get(index);
            match entry.change {
                Change::Create(file) => {
                    self.present.insert(file);
                    self.unsynced.insert(file);
                }
                Change::Append { file, .. } | Change::Truncate { file, .. } => {
                    _ = self.unsynced.insert(file)
                }
                Change::Rename { from, to } if self.present.remove(&from) => {
                    _ = self.present.insert(to)
                }
                Change::Delete(file) => _ = self.present.remove(&file),
                _ => {}
            }
            self.clock.apply(index, entry);
            self.state.apply(entry.term, &entry.change);
        }
        // A file that was copied for a later state may be longer than this one says, or another file.
        self.replaced.clear();
    }

    /// The most that a sync would write.
    pub fn unsynced_bytes(&self) -> u64 {
        self.unsynced.iter().filter_map(|&it| self.state.files.by_name(it)).map(|it| it.len).sum()
    }

    pub fn sync(&mut self, cx: &mut Context) {
        let files =
            mem::take(&mut self.unsynced).into_iter().filter(|it| self.present.contains(it));
        let requests: Vec<_> = files.map(Sync).chain([SyncDirectory]).collect();
        self.start(Work::Syncing, requests, cx);
    }

    /// Compares the names and sizes on disk with the state, and deletes what it does not have.
    pub fn check(&mut self, cx: &mut Context) {
        self.start(Work::Listing, [List], cx);
    }

    pub fn delete_all_but(&mut self, kept: &Files, cx: &mut Context) {
        let files = self.present.iter().copied().filter(|&it| kept.by_name(it).is_none()).collect();
        self.delete(files, cx);
    }

    pub fn delete(&mut self, files: Vec<FileName>, cx: &mut Context) {
        files.iter().for_each(|file| _ = self.present.remove(file));
        if !files.is_empty() {
            self.needs_check |= files.iter().any(|&it| self.state.files.by_name(it).is_some());
            self.start(Work::Deleting, files.into_iter().map(Delete), cx);
        }
    }

    pub fn handle_reply(
        &mut self,
        reply: DiskReply,
        entries: &Entries,
        cx: &mut Context,
    ) -> Result<Option<Done>, Damage> {
        match (self.work.take().expect("a job is under way"), reply) {
            (Work::Loading(last, mut load), reply) => match load.handle_reply(reply, cx)? {
                Some(parts) => self.write(entries, last, parts, cx),
                None => self.work = Some(Work::Loading(last, load)),
            },
            (Work::Changing(last), _) => self.advance(entries, last),
            (Work::Syncing, _) => return Ok(Some(Done::Synced)),
            (Work::Listing, DiskReply::Files(listing)) => {
                return Ok(Some(Done::Checked(self.compare(listing, cx))));
            }
            (Work::Listing, reply) => panic!("the host answered a list with {reply:?}"),
            (Work::Deleting, _) => {}
        }
        Ok(None)
    }

    fn compare(&mut self, listing: Vec<(FileName, u64)>, cx: &mut Context) -> Vec<StoredFile> {
        let sizes: BTreeMap<_, _> =
            listing.into_iter().filter(|it| it.0.kind() != FileKind::Log).collect();
        let (known, unknown) =
            sizes.keys().partition(|&&it| self.state.files.by_name(it).is_some());
        (self.present, self.needs_check) = (known, false);
        self.delete(Vec::from_iter::<BTreeSet<_>>(unknown), cx);
        self.state
            .files
            .iter()
            .filter(|it| sizes.get(&it.name).is_none_or(|&len| len < it.len))
            .collect()
    }
}
