//! A lean disk in memory, which keeps each byte once and forgets deleted files.
//!
//! The fault model: requests on one file happen in order, and others in any order. A kill keeps all
//! that was done. A power cut keeps what was synced and any prefix of what was appended since, and
//! either all or none of the changes to the directory since its sync. Journals can hang.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use leveret_core::{Bytes, DiskReply, DiskRequest, FileKind, FileName, RequestId};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(super) const PLENTY_BYTES: u64 = 1 << 40;

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced_bytes: usize,
}

type Directory = BTreeMap<FileName, Rc<RefCell<File>>>;

pub(super) struct Disk {
    pub free_bytes: u64,
    /// No request on a journal is answered.
    pub is_hung: bool,
    /// How many checkpoints have been installed.
    pub checkpoints: u64,
    latency_ms: u64,
    names: Directory,
    synced_names: Directory,
    /// By the time at which each is due, and then in the order asked.
    waiting: BTreeMap<(u64, u64), (RequestId, DiskRequest)>,
    submitted: u64,
    busy_until_ms: BTreeMap<FileName, u64>,
    rng: ChaCha8Rng,
}

impl Disk {
    pub fn new(latency_ms: u64, seed: u64) -> Self {
        Self {
            free_bytes: PLENTY_BYTES,
            is_hung: false,
            checkpoints: 0,
            latency_ms,
            names: Directory::new(),
            synced_names: Directory::new(),
            waiting: BTreeMap::new(),
            submitted: 0,
            busy_until_ms: BTreeMap::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    pub fn used_bytes(&self, counts: impl Fn(FileKind) -> bool) -> u64 {
        let files = self.names.iter().filter(|(name, _)| counts(name.kind()));
        files.map(|(_, file)| file.borrow().bytes.len() as u64).sum()
    }

    pub fn submit(&mut self, id: RequestId, request: DiskRequest, now_ms: u64) {
        let mut due_ms = now_ms + self.rng.random_range(0..=self.latency_ms);
        if let Some(file) = request.file() {
            let busy_until_ms = self.busy_until_ms.entry(file).or_default();
            due_ms = due_ms.max(*busy_until_ms);
            *busy_until_ms = due_ms;
        }
        self.submitted += 1;
        self.waiting.insert((due_ms, self.submitted), (id, request));
    }

    fn next_key(&self) -> Option<(u64, u64)> {
        let hangs = |it: &DiskRequest| {
            self.is_hung && it.file().is_some_and(|file| file.kind() == FileKind::Journal)
        };
        self.waiting.iter().find(|(_, (_, request))| !hangs(request)).map(|(&key, _)| key)
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.next_key().map(|(due_ms, _)| due_ms)
    }

    pub fn pending(&self) -> usize {
        self.waiting.len()
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<(RequestId, DiskRequest)> {
        let key = self.next_key().filter(|&(due_ms, _)| due_ms <= now_ms)?;
        self.waiting.remove(&key)
    }

    /// Takes a request that will never be carried out, since its broker has ended.
    pub fn pop_abandoned(&mut self) -> Option<DiskRequest> {
        self.waiting.pop_first().map(|(_, (_, request))| request)
    }

    /// Makes the change that `request` asks for, if any.
    pub fn apply(&mut self, request: &DiskRequest) {
        let file = request.file().and_then(|name| self.names.get(&name)).cloned();
        match (request, file) {
            (&DiskRequest::Create(name), _) => _ = self.names.insert(name, Rc::default()),
            (DiskRequest::Write { offset, parts, .. }, Some(file)) => {
                let (bytes, mut at) = (&mut file.borrow_mut().bytes, *offset as usize);
                bytes.resize(bytes.len().max(at), 0);
                for part in parts {
                    let (over, beyond) = part.split_at(part.len().min(bytes.len() - at));
                    bytes[at..at + over.len()].copy_from_slice(over);
                    bytes.extend_from_slice(beyond);
                    at += part.len();
                }
            }
            (&DiskRequest::Truncate { len, .. }, Some(file)) => {
                let File { bytes, synced_bytes } = &mut *file.borrow_mut();
                bytes.truncate(len as usize);
                *synced_bytes = bytes.len().min(*synced_bytes);
            }
            (DiskRequest::Sync(_), Some(file)) => {
                let File { bytes, synced_bytes } = &mut *file.borrow_mut();
                *synced_bytes = bytes.len();
            }
            (DiskRequest::Rename { from, to }, Some(file)) => {
                self.names.remove(from);
                self.names.insert(*to, file);
                self.checkpoints += u64::from(to.kind() == FileKind::Checkpoint);
            }
            (DiskRequest::Delete(name), _) => _ = self.names.remove(name),
            (DiskRequest::SyncDirectory, _) => self.synced_names.clone_from(&self.names),
            _ => {}
        }
    }

    /// The reply to a request that has been applied. It allocates nothing else.
    pub fn reply(&self, request: &DiskRequest) -> DiskReply {
        match (request, request.file().map(|name| self.names.get(&name))) {
            (DiskRequest::List, _) => {
                let files = self.names.iter();
                DiskReply::Files(
                    files.map(|(&name, it)| (name, it.borrow().bytes.len() as u64)).collect(),
                )
            }
            (DiskRequest::MeasureSpace, _) => DiskReply::FreeBytes(self.free_bytes),
            (DiskRequest::Delete(_), _) => DiskReply::Done,
            (DiskRequest::Rename { to, .. }, _) if self.names.contains_key(to) => DiskReply::Done,
            (_, Some(None)) => DiskReply::Failed("no such file".into()),
            (
                &DiskRequest::Read { offset, len, .. } | &DiskRequest::Reread { offset, len, .. },
                Some(Some(file)),
            ) => {
                let file = file.borrow();
                let rest = file.bytes.get(offset as usize..).unwrap_or_default();
                DiskReply::Data(Bytes::copy_from_slice(&rest[..len.min(rest.len())]))
            }
            _ => DiskReply::Done,
        }
    }

    pub fn cut_power(&mut self) {
        if self.rng.random() {
            self.names.clone_from(&self.synced_names);
        }
        self.synced_names.clone_from(&self.names);
        for file in self.names.values() {
            let File { bytes, synced_bytes } = &mut *file.borrow_mut();
            *synced_bytes = self.rng.random_range(*synced_bytes..=bytes.len());
            bytes.truncate(*synced_bytes);
        }
    }
}
