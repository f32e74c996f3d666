//! The disk that a broker sees. A change becomes an entry, and is answered when that is committed, so a
//! sync has nothing left to do. Reads go to this node's files.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, FileName, RequestId};

use super::Parts;
use super::journal_clock::JournalClock;
use crate::checksum::Checksum;
use crate::disk::Job;
use crate::state::{Change, Files};
use crate::{Action, Run};

/// After so many, the broker gets the last answer as it is.
const MAX_REREADS: u32 = 4;

#[derive(Debug)]
struct Request {
    id: RequestId,
    request: DiskRequest,
    wall_ms: u64,
    /// The last entry that had been proposed when it came.
    index: u64,
    stage: Stage,
    rereads: u32,
}

#[derive(Debug)]
enum Stage {
    New,
    /// A read has gone wrong, and is repeated.
    Failed,
    /// These two hold the count of repairs before that. The file is verified after the read, since it
    /// may be damaged again at any time, even while it is being copied.
    Rereading(u64),
    Verifying(u64, DiskReply),
    /// A truncation needs the checksum of what remains.
    Measuring(Checksum),
}

enum Step {
    Wait,
    Disk(DiskRequest),
    Propose(Change, Vec<Bytes>),
    AfterCommit,
    Reply(DiskReply),
}

#[derive(Debug)]
pub(super) struct BrokerDisk {
    pub run: Run,
    /// As they will be once all that is proposed is applied.
    files: Files,
    /// The first and the last entry that it has proposed.
    first_index: Option<u64>,
    proposed_index: u64,
    pub clock: JournalClock,
    waiting: VecDeque<Request>,
    on_disk: BTreeMap<RequestId, Request>,
    /// Each with the index whose commit answers it.
    uncommitted: VecDeque<(u64, RequestId)>,
}

impl Request {
    fn is_read(&self) -> bool {
        matches!(self.request, DiskRequest::Read { .. } | DiskRequest::Reread { .. })
    }
}

impl BrokerDisk {
    pub fn new(run: Run, files: Files, clock: JournalClock) -> Self {
        let (first_index, waiting, on_disk, uncommitted) = Default::default();
        Self { run, files, first_index, proposed_index: 0, clock, waiting, on_disk, uncommitted }
    }

    /// Whether any change of this broker's is among the entries up to `index`.
    pub fn has_written_by(&self, index: u64) -> bool {
        self.first_index.is_some_and(|it| it <= index)
    }

    pub fn add(&mut self, id: RequestId, request: DiskRequest, wall_ms: u64) {
        let stage =
            if let DiskRequest::Reread { .. } = request { Stage::Failed } else { Stage::New };
        let index = self.proposed_index;
        self.waiting.push_back(Request { id, request, wall_ms, index, stage, rereads: 0 });
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn handle_reply(&mut self, id: RequestId, reply: DiskReply, parts: &mut Parts) {
        let mut request = self.on_disk.remove(&id).expect("the request is under way");
        let is_short = match (&request.request, &reply) {
            (DiskRequest::Read { len, .. }, DiskReply::Data(bytes)) => bytes.len() < *len,
            _ => false,
        };
        let is_read = request.is_read();
        match &mut request.stage {
            // The broker would stop at such a read, and not try again.
            stage @ Stage::New
                if is_read && (is_short || matches!(reply, DiskReply::Failed(_))) =>
            {
                *stage = Stage::Failed
            }
            &mut Stage::Rereading(repairs) => {
                let file = request.request.file().and_then(|it| self.files.by_name(it));
                file.into_iter().for_each(|it| parts.replica.suspect(it.id));
                request.stage = Stage::Verifying(repairs, reply);
            }
            Stage::Measuring(checksum) => {
                if !checksum.add_reply(&reply) {
                    return self.reply(
                        id,
                        DiskReply::Failed("the file cannot be read".into()),
                        parts,
                    );
                }
            }
            _ => return self.reply(id, reply, parts),
        }
        self.waiting.push_front(request);
    }

    fn reply(&self, id: RequestId, reply: DiskReply, parts: &mut Parts) {
        parts.cx.act(Action::Reply { run: self.run, id, reply });
    }

    pub fn advance(&mut self, parts: &mut Parts) {
        if !self.waiting.is_empty() {
            self.start_waiting(parts);
        }
        let committed = parts.consensus.durable_index();
        while let Some((_, id)) = self.uncommitted.pop_front_if(|it| it.0 <= committed) {
            self.reply(id, DiskReply::Done, parts);
        }
    }

    /// The requests for one file take effect in order, except that appends and other reads pass a read.
    fn start_waiting(&mut self, parts: &mut Parts) {
        let (mut being_read, mut blocked) = (BTreeSet::new(), BTreeSet::new());
        let note_unfinished =
            |it: &Request, read: &mut BTreeSet<FileName>, blocked: &mut BTreeSet<FileName>| {
                if it.is_read() { read } else { blocked }.extend(it.request.file());
            };
        self.on_disk.values().for_each(|it| note_unfinished(it, &mut being_read, &mut blocked));
        for mut request in mem::take(&mut self.waiting) {
            let may_pass = request.is_read()
                || matches!(request.request, DiskRequest::Write { .. } | DiskRequest::Sync(_));
            let is_held =
                |file| blocked.contains(&file) || (!may_pass && being_read.contains(&file));
            let step = if request.request.file().is_some_and(is_held) {
                Step::Wait
            } else {
                self.step(&mut request, parts)
            };
            match step {
                Step::Wait => {
                    note_unfinished(&request, &mut being_read, &mut blocked);
                    self.waiting.push_back(request);
                }
                Step::Disk(local) => {
                    note_unfinished(&request, &mut being_read, &mut blocked);
                    parts.cx.start(Job::Broker { run: self.run, id: request.id }, [local]);
                    self.on_disk.insert(request.id, request);
                }
                Step::Propose(change, payload) => {
                    self.proposed_index =
                        parts.consensus.propose(change.clone(), payload, parts.cx.now_ms);
                    self.first_index.get_or_insert(self.proposed_index);
                    self.files.apply(self.proposed_index, &change);
                    self.uncommitted.push_back((self.proposed_index, request.id));
                }
                Step::AfterCommit => self.uncommitted.push_back((self.proposed_index, request.id)),
                Step::Reply(reply) => self.reply(request.id, reply, parts),
            }
        }
    }

    fn step(&mut self, request: &mut Request, parts: &mut Parts) -> Step {
        let (applied, now_ms) = (parts.replica.state(), parts.cx.now_ms);
        let file = match (&request.request, request.request.file().map(|it| self.files.by_name(it)))
        {
            (DiskRequest::List, _) if applied.index < request.index => return Step::Wait,
            (DiskRequest::List, _) => {
                return Step::Reply(DiskReply::Files(
                    applied.files.iter().map(|it| (it.name, it.len)).collect(),
                ));
            }
            (DiskRequest::MeasureSpace, _) => {
                return free_bytes(parts).map_or(Step::Wait, Step::Reply);
            }
            (&DiskRequest::Create(name), _) => {
                return Step::Propose(Change::Create(name), Vec::new());
            }
            (_, None) => return Step::Reply(DiskReply::Done),
            (_, Some(None)) => {
                return Step::Reply(DiskReply::Failed("there is no such file".into()));
            }
            (_, Some(Some(file))) => file,
        };
        let has_applied = |end| {
            applied.files.by_name(file.name).is_some_and(|it| it.id == file.id && end <= it.len)
        };
        match request.request {
            // A recovery writes the last batch again, in case that was in the page cache alone.
            DiskRequest::Write { offset, ref parts, .. } if offset + size(parts) <= file.len => {
                Step::AfterCommit
            }
            DiskRequest::Write { offset, ref parts, .. } => {
                assert_eq!(offset, file.len, "a broker only appends");
                let wall_ms = self.clock.note_append(file, &self.files, request.wall_ms, now_ms);
                append(file.name, parts, wall_ms)
            }
            DiskRequest::Sync(_) => Step::AfterCommit,
            DiskRequest::Rename { from, to } => {
                Step::Propose(Change::Rename { from, to }, Vec::new())
            }
            DiskRequest::Delete(name) => Step::Propose(Change::Delete(name), Vec::new()),
            DiskRequest::SetAside(name) => Step::Disk(DiskRequest::SetAside(name)),
            DiskRequest::Read { offset, ref mut len, .. }
            | DiskRequest::Reread { offset, ref mut len, .. } => {
                // The file on disk may be longer, after a crash or a copy.
                *len = (*len as u64).min(file.len.saturating_sub(offset)) as usize;
                let (name, len) = (file.name, *len);
                match request.stage {
                    _ if len == 0 => Step::Reply(DiskReply::Data(Bytes::new())),
                    _ if !has_applied(offset + len as u64) => Step::Wait,
                    Stage::New => Step::Disk(DiskRequest::Read { file: name, offset, len }),
                    _ if parts.replica.is_suspect(file.id) => Step::Wait,
                    Stage::Verifying(repairs, ref reply)
                        if request.rereads == MAX_REREADS
                            || (repairs == parts.replica.repair_count()
                                && matches!(reply, DiskReply::Data(it) if it.len() == len)) =>
                    {
                        Step::Reply(reply.clone())
                    }
                    _ => {
                        request.rereads += 1;
                        request.stage = Stage::Rereading(parts.replica.repair_count());
                        Step::Disk(DiskRequest::Reread { file: name, offset, len })
                    }
                }
            }
            DiskRequest::Truncate { len, .. } if !has_applied(len) => Step::Wait,
            DiskRequest::Truncate { len, .. } => {
                let checksum = match mem::replace(&mut request.stage, Stage::New) {
                    Stage::Measuring(checksum) => checksum,
                    _ => Checksum::new(file.name, len, parts.cx.config.chunk_bytes),
                };
                let step = checksum.value().map_or(Step::Disk(checksum.read()), |checksum| {
                    Step::Propose(Change::Truncate { file: file.name, len, checksum }, Vec::new())
                });
                request.stage = Stage::Measuring(checksum);
                step
            }
            ref other => unreachable!("a cluster does not know how to {other}"),
        }
    }
}

fn size(parts: &[Bytes]) -> u64 {
    parts.iter().map(|it| it.len() as u64).sum()
}

fn append(file: FileName, parts: &[Bytes], wall_ms: u64) -> Step {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    Step::Propose(
        Change::Append { file, len: size(parts), checksum: hasher.finalize(), wall_ms },
        parts.to_vec(),
    )
}

/// The least that any voter has, since full followers would stop even acks. The log needs room too.
fn free_bytes(Parts { consensus, peers, cx, .. }: &Parts) -> Option<DiskReply> {
    let voters = consensus.membership().voters().filter(|&id| id != consensus.id());
    let least = voters.filter_map(|id| peers.hello(id)?.free_bytes).fold(cx.free_bytes?, u64::min);
    Some(DiskReply::FreeBytes(least.saturating_sub(cx.config.sync_bytes)))
}
