//! Follows the recorded data directory on a virtual disk, to tell how each reply differs from that
//! disk's.

use std::collections::BTreeMap;

use leveret_core::{Bytes, DiskReply, DiskRequest, FileName, RequestId};

use super::tape::{Death, Delay, Tape, What};
use crate::scenario::op;
use crate::world::disk::Disk;

/// A request that waits this long counts as a disk that hangs.
const HANG_MS: u64 = 250;

/// What each read has brought, by its file, offset and length.
pub(super) type Reads = BTreeMap<(FileName, u64, usize), Bytes>;

pub(super) struct Directory {
    disk: Disk,
    /// The requests without a reply, oldest first, each with the event that led to it.
    waiting: Vec<(RequestId, DiskRequest, usize)>,
    /// The event of the first death since a broker last listed the files, until one has recovered,
    /// and the requests that it left.
    death: Option<usize>,
    orphans: Vec<DiskRequest>,
    /// Whether the first listing had any file. The virtual disk lacks those.
    had_files: Option<bool>,
    reads: Reads,
    has_stray_reply: bool,
}

impl Default for Directory {
    fn default() -> Self {
        let (waiting, death, orphans, had_files, reads, has_stray_reply) = Default::default();
        Self { disk: Disk::new(0), waiting, death, orphans, had_files, reads, has_stray_reply }
    }
}

impl Directory {
    pub fn had_files(&self) -> bool {
        self.had_files == Some(true)
    }

    /// There are some only if there were files.
    pub fn take_reads(&mut self) -> Reads {
        std::mem::take(&mut self.reads)
    }

    pub fn has_stray_reply(&self) -> bool {
        self.has_stray_reply
    }

    pub fn submit(&mut self, id: RequestId, request: DiskRequest, tape: &Tape) {
        self.waiting.push((id, request, tape.events.len().saturating_sub(1)));
    }

    pub fn note_ready(&mut self) {
        self.death = None;
    }

    pub fn note_death(&mut self, event: usize, is_sudden: bool) -> Death {
        let waiting = std::mem::take(&mut self.waiting).into_iter().filter(|_| is_sudden);
        if self.orphans.is_empty() {
            (self.death, self.orphans) = (Some(event), waiting.map(|it| it.1).collect());
        }
        Death { is_sudden, ..Death::default() }
    }

    /// The next broker's listing tells which of a dead one's requests the disk has done.
    pub fn note_listing(&mut self, files: &[(FileName, u64)], tape: &mut Tape) {
        self.had_files.get_or_insert(!files.is_empty());
        let size = |file| files.iter().find(|it| it.0 == file).map(|it| it.1);
        let mut skipped = 0;
        for request in std::mem::take(&mut self.orphans) {
            let is_done = match request {
                DiskRequest::Write { file, offset, .. } => size(file) > Some(offset),
                DiskRequest::Truncate { file, len } => size(file) == Some(len),
                DiskRequest::Create(file) | DiskRequest::Rename { to: file, .. } => {
                    size(file).is_some()
                }
                DiskRequest::Delete(file) => size(file).is_none(),
                _ => false,
            };
            if let Some(death) = self.last_death(tape).filter(|_| is_done) {
                let step = self.disk.script(&request, &DiskReply::Done);
                death.unanswered.push(op::Disk { nth: skipped, unanswered: true, ..step });
            } else {
                skipped += 1;
            }
        }
    }

    fn last_death<'t>(&self, tape: &'t mut Tape) -> Option<&'t mut Death> {
        if let What::Ended(death) = &mut tape.events[self.death?].what { Some(death) } else { None }
    }

    /// The step that gives this reply.
    pub fn answer(
        &mut self,
        id: RequestId,
        reply: &DiskReply,
        at_ms: u64,
        tape: &mut Tape,
    ) -> op::Disk {
        let Some(nth) = self.waiting.iter().position(|it| it.0 == id) else {
            self.has_stray_reply = true;
            return op::Disk::without_contents(reply);
        };
        let (_, request, event) = self.waiting.remove(nth);
        let waited_ms = tape.events.get(event).map_or(0, |it| at_ms - it.at_ms);
        if waited_ms >= HANG_MS && nth == 0 {
            tape.delays.entry(event).or_default().push(Delay::Disk(waited_ms));
        }
        if self.had_files() {
            if let (DiskRequest::Read { file, offset, len }, DiskReply::Data(it)) = (request, reply)
            {
                self.reads.insert((file, offset, len), it.clone());
            }
            return op::Disk::without_contents(reply);
        }
        let step = op::Disk { nth: nth as u32, ..self.disk.script(&request, reply) };
        if let Some(death) = self.last_death(tape) {
            death.has_lost_writes |= step.changes_contents();
        }
        step
    }
}
