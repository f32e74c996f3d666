//! Making sure of one file: verifying it, or else copying it from a member that has it intact.

use bytes::Bytes;
use leveret_core::DiskRequest::{Create, Delete, Rename, Sync, SyncDirectory, Write};
use leveret_core::{DiskReply, FileKind, FileName};
use rand::RngExt;

use crate::checksum::Checksum;
use crate::context::Context;
use crate::disk::Job;
use crate::membership::NodeId;
use crate::peers::{Fetch, Lane, Message, NoChunk, Peers};
use crate::{LinkId, StoredFile};

/// A peer whose disk hangs does not answer.
const FETCH_TIMEOUT_MS: u64 = 5_000;

/// A copy gets its real name only once it is verified and synced.
fn copy_name() -> FileName {
    FileKind::Copy.file(0)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Intact,
    CopiedFrom(NodeId),
    /// A later entry deletes the file.
    Deleted,
    /// Some member that is down or behind may have it.
    Unavailable,
    /// Every member has been asked.
    Lacking,
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Verifying,
    Writing { source: NodeId },
    Fetching { source: NodeId, link: LinkId, token: u64, until_ms: u64 },
    Finishing(Outcome),
}

#[derive(Debug)]
pub(super) struct Transfer {
    pub file: StoredFile,
    /// Those not asked yet. The last is next.
    sources: Vec<NodeId>,
    failure: Outcome,
    /// The first whole copy is kept even if it is damaged.
    takes_any: bool,
    checksum: Checksum,
    stage: Stage,
}

pub(super) struct Wanted {
    pub file: StoredFile,
    pub sources: Vec<NodeId>,
    pub is_present: bool,
    /// Earlier tries found no intact copy, and a damaged one is better than none.
    pub takes_any: bool,
}

impl Transfer {
    pub fn start(wanted: Wanted, peers: &Peers, cx: &mut Context) -> Result<Self, Outcome> {
        let Wanted { file, sources, is_present, takes_any } = wanted;
        let checksum = Checksum::new(file.name, file.len, cx.config.chunk_bytes);
        let (failure, stage) = (Outcome::Lacking, Stage::Verifying);
        let mut transfer =
            Self { file, sources, failure, takes_any: takes_any && !is_present, checksum, stage };
        let outcome =
            if is_present { transfer.verify(peers, cx) } else { transfer.try_next(peers, cx) };
        outcome.map_or(Ok(transfer), Err)
    }

    fn verify(&mut self, peers: &Peers, cx: &mut Context) -> Option<Outcome> {
        match self.checksum.value() {
            None => cx.start(Job::Transfer, [self.checksum.reread()]),
            Some(value) if value == self.file.checksum => {
                self.stage = Stage::Finishing(Outcome::Intact);
                cx.start(Job::Transfer, [Sync(self.file.name)]);
            }
            Some(_) => return self.try_next(peers, cx),
        }
        None
    }

    fn try_next(&mut self, peers: &Peers, cx: &mut Context) -> Option<Outcome> {
        while let Some(source) = self.sources.pop() {
            if peers.link_to(source, Lane::Bulk).is_some() {
                self.checksum = Checksum::new(self.file.name, self.file.len, cx.config.chunk_bytes);
                self.stage = Stage::Writing { source };
                cx.start(Job::Transfer, [Create(copy_name())]);
                return None;
            }
            self.failure = Outcome::Unavailable;
        }
        self.abandon(self.failure, cx)
    }

    /// Ends without the file, and leaves no part of a copy behind.
    fn abandon(&mut self, outcome: Outcome, cx: &mut Context) -> Option<Outcome> {
        if let Stage::Verifying = self.stage {
            return Some(outcome);
        }
        self.stage = Stage::Finishing(outcome);
        cx.start(Job::Transfer, [Delete(copy_name())]);
        None
    }

    fn give_up_source(&mut self, peers: &Peers, cx: &mut Context) -> Option<Outcome> {
        self.failure = Outcome::Unavailable;
        self.try_next(peers, cx)
    }

    fn fetch(&mut self, source: NodeId, peers: &Peers, cx: &mut Context) -> Option<Outcome> {
        let Some(link) = peers.link_to(source, Lane::Bulk) else {
            return self.give_up_source(peers, cx);
        };
        match self.checksum.value() {
            None => {
                let (token, offset, len) =
                    (cx.random.random(), self.checksum.offset(), self.checksum.next_len());
                let fetch = Fetch { token, file_id: self.file.id, offset, len };
                peers.send_on(link, &Message::Fetch(fetch), Vec::new(), cx);
                self.stage =
                    Stage::Fetching { source, link, token, until_ms: cx.now_ms + FETCH_TIMEOUT_MS };
            }
            Some(value) if value == self.file.checksum || self.takes_any => {
                self.stage = Stage::Finishing(Outcome::CopiedFrom(source));
                // No entry repeats this rename, so a power cut must not bring the damaged file back.
                let rename = Rename { from: copy_name(), to: self.file.name };
                cx.start(Job::Transfer, [Sync(copy_name()), rename, SyncDirectory]);
            }
            Some(_) => {
                peers.send_on(link, &Message::Suspect(self.file.id), Vec::new(), cx);
                return self.try_next(peers, cx);
            }
        }
        None
    }

    pub fn handle_reply(
        &mut self,
        reply: DiskReply,
        peers: &Peers,
        cx: &mut Context,
    ) -> Option<Outcome> {
        match self.stage {
            Stage::Verifying if self.checksum.add_reply(&reply) => self.verify(peers, cx),
            Stage::Verifying => self.try_next(peers, cx),
            Stage::Writing { source } => self.fetch(source, peers, cx),
            Stage::Finishing(outcome) => Some(outcome),
            Stage::Fetching { .. } => unreachable!("no job is under way"),
        }
    }

    pub fn handle_chunk(
        &mut self,
        answered: u64,
        chunk: Result<Bytes, NoChunk>,
        peers: &Peers,
        cx: &mut Context,
    ) -> Option<Outcome> {
        let Stage::Fetching { source, token, .. } = self.stage else { return None };
        let offset = self.checksum.offset();
        match chunk {
            _ if answered != token => None,
            Ok(bytes) if self.checksum.add(&bytes) => {
                self.stage = Stage::Writing { source };
                cx.start(Job::Transfer, [Write { file: copy_name(), offset, parts: vec![bytes] }]);
                None
            }
            Ok(_) | Err(NoChunk::Lacking) => self.try_next(peers, cx),
            Err(NoChunk::NotYet) => self.give_up_source(peers, cx),
            Err(NoChunk::Deleted) => self.abandon(Outcome::Deleted, cx),
        }
    }

    pub fn tick(&mut self, peers: &Peers, cx: &mut Context) -> Option<Outcome> {
        match self.stage {
            Stage::Fetching { link, until_ms, .. }
                if until_ms <= cx.now_ms || !peers.is_open(link) =>
            {
                self.give_up_source(peers, cx)
            }
            _ => None,
        }
    }
}
