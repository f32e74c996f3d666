//! One machine's data directory.
//!
//! The fault model: changes to one file happen in order, and all else in any order, a node's reads too. A kill
//! keeps what was done, and some of what was asked for. A power cut keeps what was synced; each other
//! write is kept, dropped or torn, and each other create, rename and delete is kept or dropped on its
//! own. A sync of the directory covers only what was done when it was asked for. A full disk cuts a
//! write short. A failed sync loses its writes for good, while reads go on showing them.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::{DiskReply, DiskRequest, FileKind, FileName, RequestId};
use leveret_sim_file::File;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::words;

const PLENTY_BYTES: u64 = 1 << 40;
/// How many bytes in a row become unreadable. Files are small here, and so are their sectors.
const SECTOR_BYTES: usize = 24;

type Inode = u64;

words! {
    DamageKind {
        Flip "flip",
        Unreadable "unreadable",
        /// This and the next happen while the node is down.
        CutShort "cut-short",
        Missing "missing",
    }
}

words! {
    Target {
        /// Any of the broker's files.
        Data "data",
        Pages "pages",
        Log "log",
    }
}

/// A name that goes, and one that comes.
struct NameChange {
    number: u64,
    from: Option<FileName>,
    to: Option<(FileName, Inode)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Node,
    /// That of a single node. Its host must keep the reads of a file in order too.
    Broker,
}

impl Asker {
    /// The file among whose requests this one is ordered.
    fn ordered_file(self, request: &DiskRequest) -> Option<FileName> {
        let is_read = matches!(request, DiskRequest::Read { .. } | DiskRequest::Reread { .. });
        request.file().filter(|_| self == Self::Broker || !is_read)
    }
}

pub struct Pending {
    pub id: RequestId,
    pub request: DiskRequest,
    /// The number of the last change of names that was done when this was asked for.
    names_done: u64,
}

pub struct Disk {
    pub hung_until_ms: u64,
    /// Until when requests take longer, and by up to how much.
    pub slow: (u64, u64),
    /// Until when the disk is small, and its size.
    pub full: (u64, u64),
    /// How many more requests succeed before one fails.
    pub error_after: Option<u32>,
    sync_ms: u64,
    files: BTreeMap<Inode, File>,
    names: BTreeMap<FileName, Inode>,
    durable_names: BTreeMap<FileName, Inode>,
    unsynced_names: Vec<NameChange>,
    /// Counts inodes, changes of names and requests.
    count: u64,
    /// By when each is due, and then in order.
    pending: BTreeMap<(u64, u64), Pending>,
    /// The files with writes that a failed sync has lost.
    unsound: BTreeSet<Inode>,
    rng: ChaCha8Rng,
}

impl Disk {
    pub fn new(sync_ms: u32, seed: u64) -> Self {
        Self {
            hung_until_ms: 0,
            slow: (0, 0),
            full: (0, 0),
            error_after: None,
            sync_ms: sync_ms.into(),
            files: BTreeMap::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            count: 0,
            pending: BTreeMap::new(),
            unsound: BTreeSet::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    pub fn files(&self) -> impl DoubleEndedIterator<Item = (FileName, &File)> {
        self.names.iter().map(|(&name, inode)| (name, &self.files[inode]))
    }

    /// What the harshest power cut would leave now, damage aside.
    pub fn durable_files(&self) -> impl DoubleEndedIterator<Item = (FileName, &[u8])> {
        self.durable_names.iter().map(|(&name, inode)| (name, self.files[inode].durable()))
    }

    /// A sound disk that holds just those.
    pub fn durable_copy(&self) -> Self {
        let mut copy = Self::new(0, 0);
        for (name, bytes) in self.durable_files() {
            copy.create(name).write(0, bytes);
        }
        copy
    }

    pub fn used_bytes(&self) -> u64 {
        self.files().map(|(_, file)| file.len() as u64).sum()
    }

    pub fn is_damaged(&self) -> bool {
        self.names.values().any(|it| self.files[it].is_corrupt() || self.unsound.contains(it))
    }

    /// When the last of the faults that pass will have passed.
    pub fn faulty_until_ms(&self) -> u64 {
        self.hung_until_ms.max(self.slow.0 + self.slow.1).max(self.full.0)
    }

    /// Returns when the request is due.
    pub fn submit(&mut self, now_ms: u64, id: RequestId, request: DiskRequest, by: Asker) -> u64 {
        let most_ms = match request {
            DiskRequest::Sync(_) | DiskRequest::SyncDirectory => self.sync_ms,
            _ => self.sync_ms / 2,
        };
        let most_ms = if self.rng.random_ratio(1, 16) { most_ms.max(1) * 8 } else { most_ms };
        let most_ms = most_ms + if now_ms < self.slow.0 { self.slow.1 } else { 0 };
        let own_ms = now_ms + self.rng.random_range(0..=most_ms);
        let file = by.ordered_file(&request);
        let mut others = self.pending.iter().rev().take_while(|(key, _)| key.0 > own_ms);
        let before = others.find(|(_, it)| file.is_some() && by.ordered_file(&it.request) == file);
        let due_ms = before.map_or(own_ms, |(key, _)| key.0);
        self.count += 1;
        self.pending.insert((due_ms, self.count), Pending { id, request, names_done: self.count });
        due_ms
    }

    pub fn complete_one(&mut self, now_ms: u64) -> Option<(Pending, DiskReply)> {
        let first = self.pending.first_entry();
        let done =
            first.filter(|it| it.key().0 <= now_ms && self.hung_until_ms <= now_ms)?.remove();
        let fails = self.error_after == Some(0);
        self.error_after = self.error_after.and_then(|it| it.checked_sub(1));
        let reply = match fails {
            true => self.fail(&done.request),
            false => self.perform(now_ms, &done.request, done.names_done),
        };
        Some((done, reply))
    }

    /// For a process that has the disk to itself, and waits for each request.
    pub fn perform_now(&mut self, request: &DiskRequest) -> DiskReply {
        self.perform(u64::MAX, request, u64::MAX)
    }

    /// The process has ended. Some of what it asked for is still done.
    pub fn abandon_requests(&mut self, now_ms: u64) {
        let mut skipped = BTreeSet::new();
        for Pending { request, names_done, .. } in std::mem::take(&mut self.pending).into_values() {
            if now_ms < self.hung_until_ms || skipped.contains(&request.file()) || self.rng.random()
            {
                skipped.insert(request.file());
            } else {
                self.perform(now_ms, &request, names_done);
            }
        }
    }

    fn fail(&mut self, request: &DiskRequest) -> DiskReply {
        let inode = request.file().and_then(|name| self.names.get(&name));
        match (request, inode.and_then(|it| self.files.get_mut(it))) {
            (DiskRequest::Sync(_), Some(file)) => {
                file.fail_sync();
                self.unsound.extend(inode);
            }
            (DiskRequest::Write { offset, parts, .. }, Some(file)) => {
                let bytes = parts.concat();
                file.write_part(*offset as usize, &bytes, self.rng.random_range(0..=bytes.len()));
            }
            (
                &DiskRequest::Read { offset, len, .. } | &DiskRequest::Reread { offset, len, .. },
                Some(file),
            ) => {
                let len = file.written(offset as usize..offset as usize + len).len();
                return DiskReply::Unreadable(vec![0; len].into());
            }
            _ => {}
        }
        DiskReply::Failed("input/output error".into())
    }

    fn perform(&mut self, now_ms: u64, request: &DiskRequest, names_done: u64) -> DiskReply {
        let free_bytes = match now_ms < self.full.0 {
            true => self.full.1.saturating_sub(self.used_bytes()),
            false => PLENTY_BYTES,
        };
        let inode = request.file().and_then(|name| self.names.get(&name).copied());
        match (request, inode.and_then(|it| self.files.get_mut(&it))) {
            (DiskRequest::List, _) => {
                let sizes = self.files().rev().map(|(name, file)| (name, file.len() as u64));
                return DiskReply::Files(sizes.collect());
            }
            (DiskRequest::MeasureSpace, _) => return DiskReply::FreeBytes(free_bytes),
            (DiskRequest::SyncDirectory, _) => self.sync_names(names_done, || true),
            (DiskRequest::Create(_), _) if free_bytes == 0 => return DiskReply::Full,
            (&DiskRequest::Create(name), _) => _ = self.create(name),
            (_, None) => return DiskReply::Failed("no such file".into()),
            (DiskRequest::Write { offset, parts, .. }, Some(file)) => {
                let (offset, bytes) = (*offset as usize, parts.concat());
                let room_bytes = (file.len() + free_bytes as usize).saturating_sub(offset);
                file.write_part(offset, &bytes, bytes.len().min(room_bytes));
                if room_bytes < bytes.len() {
                    return DiskReply::Full;
                }
            }
            (&DiskRequest::Truncate { len, .. }, Some(file)) => file.truncate(len as usize),
            (DiskRequest::Sync(_), Some(file)) => file.sync(),
            (DiskRequest::SetAside(_), _) => {}
            (
                &DiskRequest::Read { offset, len, .. } | &DiskRequest::Reread { offset, len, .. },
                Some(file),
            ) => {
                let range = offset as usize..offset as usize + len;
                let is_unreadable = file.is_unreadable(range.clone());
                let reply = if is_unreadable { DiskReply::Unreadable } else { DiskReply::Data };
                return reply(file.read(range).into());
            }
            (&DiskRequest::Rename { from, to }, _) => self.rename(Some(from), Some(to).zip(inode)),
            (&DiskRequest::Delete(name), _) => self.rename(Some(name), None),
            (other, _) => unreachable!("the virtual disk does not know {other:?}"),
        }
        DiskReply::Done
    }

    fn create(&mut self, name: FileName) -> &mut File {
        let inode = self.count;
        self.rename(None, Some((name, inode)));
        self.files.entry(inode).or_default()
    }

    fn rename(&mut self, from: Option<FileName>, to: Option<(FileName, Inode)>) {
        from.map(|name| self.names.remove(&name));
        self.names.extend(to);
        self.count += 1;
        self.unsynced_names.push(NameChange { number: self.count, from, to });
    }

    fn sync_names(&mut self, up_to: u64, mut is_kept: impl FnMut() -> bool) {
        for NameChange { from, to, .. } in
            self.unsynced_names.extract_if(.., |it| it.number <= up_to)
        {
            if is_kept() {
                from.map(|name| self.durable_names.remove(&name));
                self.durable_names.extend(to);
            }
        }
    }

    /// With a `luck` of 0, all that was not synced is lost. Any other value seeds what stays.
    pub fn cut_power(&mut self, luck: u32) {
        let mut rng = (luck > 0).then(|| ChaCha8Rng::seed_from_u64(luck.into()));
        self.sync_names(u64::MAX, || rng.as_mut().is_some_and(|rng| rng.random()));
        // A rename that is kept without an earlier one leaves two names, and only the later stays.
        let by_inode: BTreeMap<_, _> = self.durable_names.iter().map(|(&a, &b)| (b, a)).collect();
        self.durable_names = by_inode.iter().map(|(&inode, &name)| (name, inode)).collect();
        self.names.clone_from(&self.durable_names);
        self.files.retain(|inode, _| by_inode.contains_key(inode));
        self.files.values_mut().for_each(|file| file.cut_power(rng.as_mut()));
    }

    /// Cuts so many bytes off the newest file of the log.
    pub fn lose_end(&mut self, bytes: usize) {
        let newest = self.names.iter().rfind(|it| it.0.kind() == FileKind::Log);
        if let Some(file) = newest.and_then(|it| self.files.get_mut(it.1)) {
            file.truncate(file.len().saturating_sub(bytes));
            file.sync();
        }
    }

    /// Says what it did. The end of the log is spared, since damage there passes for a torn write.
    pub fn damage(&mut self, kind: DamageKind, file: Target, nth: u32, at: u32) -> Option<String> {
        let logs = || self.durable_files().filter(|it| it.0.kind() == FileKind::Log);
        let is_used = |name| self.names.get(name).is_some_and(|it| self.files[it].is_used());
        let logs: Vec<_> = logs().map(|it| it.0).collect();
        let last_log = logs.iter().rfind(|&it| is_used(it)).copied();
        let spares_end = matches!(kind, DamageKind::Flip | DamageKind::Unreadable);
        let files = self.names.iter().filter(|&(&name, _)| match name.kind() {
            FileKind::Log => {
                file == Target::Log
                    && (Some(name) < last_log || (Some(name) == last_log && spares_end))
            }
            FileKind::Pages => file != Target::Log,
            _ => file == Target::Data,
        });
        let files: Vec<_> = files.map(|(&name, &inode)| (name, inode)).collect();
        let (name, inode) = files[(nth as usize).checked_rem(files.len())?];
        let file = self.files.get_mut(&inode)?;
        let len = if Some(name) == last_log { file.last_synced_offset() } else { file.len() };
        let offset = (at as usize).checked_rem(len)?;
        match kind {
            DamageKind::Flip => {
                file.corrupt(offset, &[file.written(offset..offset + 1)[0] ^ 1 << (at % 7)]);
            }
            DamageKind::Unreadable => file.make_unreadable(offset..len.min(offset + SECTOR_BYTES)),
            DamageKind::CutShort => {
                file.truncate(offset);
                file.sync();
            }
            DamageKind::Missing => {
                self.rename(Some(name), None);
                self.sync_names(u64::MAX, || true);
            }
        }
        Some(format!("{name} is damaged: {}, at offset {offset} of {len}", kind.word()))
    }
}
