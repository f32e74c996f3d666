//! The virtual data directory.
//!
//! The fault model: requests on one file happen in order, and others in any order. A kill keeps
//! all that was done. A power cut keeps what was synced; each other write is kept, dropped or
//! torn, and each other create, rename and delete is kept or dropped on its own. A full disk cuts
//! a write short. Any request may fail, and a failed sync loses its writes for good while reads go
//! on showing them. The medium may flip a bit, lose a write, or put it in the wrong place. Some
//! bytes may fail every read, and a single read may bring a flipped bit.
//! While no broker runs, a file may go missing or lose its end.

mod pages;
pub(crate) mod script;

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_core::{DiskReply, DiskRequest, FileKind, FileName};
use leveret_sim_file::File;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::countdown::Countdown;
use crate::recording::Undamaged;
use crate::scenario::op::{Damage, DamageKind, DiskError};

/// The free space of a disk that no step has limited.
const PLENTY_BYTES: u64 = 1 << 40;

/// How many bytes in a row become unreadable. Files are small here, and so are their sectors.
const SECTOR_BYTES: usize = 24;

/// An index into [`Disk::files`].
type Inode = usize;
/// A name that goes, and one that comes.
type NameChange = (Option<FileName>, Option<(FileName, Inode)>);

/// What came of a request.
pub(crate) struct DiskOutcome {
    pub reply: DiskReply,
    /// Damage that the request has done or revealed, without an error.
    pub new_damage: Option<String>,
    /// A read brought other bytes than were written.
    pub is_wrong: bool,
    pub is_file_missing: bool,
    /// After a read of a damaged page, the messages in it that the damage touches.
    touched: Option<Vec<u8>>,
}

impl DiskOutcome {
    fn of(reply: DiskReply) -> Self {
        Self { reply, new_damage: None, is_wrong: false, is_file_missing: false, touched: None }
    }
}

#[derive(Debug)]
pub(crate) struct Disk {
    pub latency_ms: u32,
    /// How much longer the next request takes.
    pub hang_ms: u32,
    files: Vec<File>,
    names: BTreeMap<FileName, Inode>,
    durable_names: BTreeMap<FileName, Inode>,
    /// What each name has stood for last. A script may find a file that is deleted here.
    former_names: BTreeMap<FileName, Inode>,
    /// The changes since the last directory sync.
    unsynced_names: Vec<NameChange>,
    capacity_bytes: u64,
    errors: Vec<Countdown<DiskError>>,
    bad_writes: Vec<Countdown<Damage>>,
    bad_mirror_writes: Vec<Countdown<Damage>>,
    bad_pages: Vec<Countdown<Damage>>,
    misreads: Vec<Countdown<Damage>>,
    /// The messages that damage to pages has touched, as far as those have been read.
    damaged_messages: Vec<u8>,
    /// The damage to a whole file that waits for the broker to end.
    damage_on_exit: Option<Damage>,
    /// The kinds of the files that have had such damage.
    damaged_files: Vec<FileKind>,
    /// When the last request on each file is due.
    busy_until_ms: BTreeMap<FileName, u64>,
    rng: ChaCha8Rng,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        Self {
            latency_ms: 0,
            hang_ms: 0,
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            former_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            capacity_bytes: PLENTY_BYTES,
            errors: Vec::new(),
            bad_writes: Vec::new(),
            bad_mirror_writes: Vec::new(),
            bad_pages: Vec::new(),
            misreads: Vec::new(),
            damaged_messages: Vec::new(),
            damage_on_exit: None,
            damaged_files: Vec::new(),
            busy_until_ms: BTreeMap::new(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    fn named(&self) -> impl DoubleEndedIterator<Item = (FileName, &File)> {
        self.names.iter().map(|(&name, &inode)| (name, &self.files[inode]))
    }

    pub fn used_bytes(&self) -> u64 {
        self.named().map(|(_, file)| file.len() as u64).sum()
    }

    pub fn contents(&self, name: FileName) -> Option<Vec<u8>> {
        Some(self.files[*self.names.get(&name)?].read(0..usize::MAX))
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.used_bytes())
    }

    /// Has another program take all the space but this much, or with `None` give it back.
    pub fn leave_free(&mut self, bytes: Option<u64>) {
        self.capacity_bytes = bytes.map_or(PLENTY_BYTES, |it| self.used_bytes().saturating_add(it));
    }

    pub fn plan_error(&mut self, error: DiskError) {
        self.errors.push(Countdown::new(error.after, error));
    }

    /// Damages a file now and says where, or plans the damage for a write, a read or the broker's
    /// end.
    pub fn damage(&mut self, damage: Damage) -> Option<String> {
        let countdown = Countdown::new(damage.nth.into(), damage.clone());
        match damage.kind {
            DamageKind::Flip | DamageKind::Unreadable => {
                let (name, inode) = self.pick(&damage, |_| true)?;
                return self.corrupt_at(name, inode, 0..usize::MAX, &damage);
            }
            DamageKind::BadPage | DamageKind::UnreadablePage => self.bad_pages.push(countdown),
            DamageKind::Misread => self.misreads.push(countdown),
            DamageKind::LostFile | DamageKind::CutShort => self.damage_on_exit = Some(damage),
            DamageKind::LostWrite | DamageKind::MisdirectedWrite if damage.mirror => {
                self.bad_mirror_writes.push(countdown)
            }
            DamageKind::LostWrite | DamageKind::MisdirectedWrite => self.bad_writes.push(countdown),
        }
        None
    }

    fn pick(
        &self,
        damage: &Damage,
        may_be_chosen: impl Fn(FileKind) -> bool,
    ) -> Option<(FileName, Inode)> {
        let counts = |kind| may_be_chosen(kind) && (kind == FileKind::Mirror) == damage.mirror;
        let files = self.names.iter().filter(|(name, _)| counts(name.kind()));
        files.cycle().nth(damage.nth.into()).map(|(&name, &inode)| (name, inode))
    }

    /// Does the damage that has waited for the broker to end. A journal is never cut short, since
    /// that is only a torn tail. Before the first checkpoint there is nothing to lose.
    pub fn damage_after_exit(&mut self) -> Option<String> {
        let damage = self.damage_on_exit.take()?;
        let Damage { kind, at, .. } = damage;
        self.named().find(|(name, _)| name.kind() == FileKind::Checkpoint)?;
        let (name, inode) =
            self.pick(&damage, |file| kind == DamageKind::LostFile || file != FileKind::Journal)?;
        self.damaged_files.push(name.kind());
        if kind == DamageKind::LostFile {
            self.rename(Some(name), None);
            self.sync_directory();
            return Some(format!("{name} goes missing"));
        }
        let file = &mut self.files[inode];
        let len = at as usize % file.len().max(1);
        file.truncate(len);
        file.sync();
        Some(format!("{name} is cut to {len} bytes"))
    }

    fn corrupt_at(
        &mut self,
        name: FileName,
        inode: Inode,
        within: Range<usize>,
        &Damage { kind, at, .. }: &Damage,
    ) -> Option<String> {
        let file = &mut self.files[inode];
        let len = within.end.min(file.len()).saturating_sub(within.start);
        let offset = within.start + (at as usize).checked_rem(len)?;
        if matches!(kind, DamageKind::Unreadable | DamageKind::UnreadablePage) {
            file.make_unreadable(offset..offset + SECTOR_BYTES);
            return Some(format!("{name} becomes unreadable at offset {offset}"));
        }
        file.corrupt(offset, &[file.read(offset..offset + 1)[0] ^ 1 << (at % 7)]);
        Some(format!("a bit of {name} flips at offset {offset}"))
    }

    /// Ends every fault that is still to come. Damage that is done stays.
    pub fn heal(&mut self) {
        (self.latency_ms, self.hang_ms, self.capacity_bytes) = (0, 0, PLENTY_BYTES);
        self.errors.clear();
        self.bad_writes.clear();
        self.bad_mirror_writes.clear();
        self.bad_pages.clear();
        self.misreads.clear();
        self.damage_on_exit = None;
    }

    pub fn is_corrupt(&self) -> bool {
        !self.damaged_files.is_empty() || self.named().any(|(_, file)| file.is_corrupt())
    }

    /// Whether just one file is damaged, which is a checkpoint or its mirror. That must cost
    /// nothing.
    pub fn has_only_lost_a_copy(&self) -> bool {
        let corrupt = self.named().filter(|(_, file)| file.is_corrupt());
        let kinds: Vec<_> =
            corrupt.map(|it| it.0.kind()).chain(self.damaged_files.clone()).collect();
        matches!(kinds[..], [FileKind::Checkpoint | FileKind::Draft | FileKind::Mirror])
    }

    /// Whether the last journal in use ends in damage. No broker can tell that from a torn tail.
    pub fn has_corrupt_tail(&self) -> bool {
        let mut journals = self.named().rev().filter(|(name, _)| name.kind() == FileKind::Journal);
        let decisive = journals.find(|(_, file)| file.is_used() || file.has_corrupt_tail());
        decisive.is_some_and(|(_, file)| file.has_corrupt_tail())
    }

    /// Which messages the damage has missed, as far as the files show that.
    pub fn undamaged(&self) -> Option<Undamaged> {
        let corrupt = || self.named().filter(|(_, file)| file.is_corrupt());
        let mut damaged =
            corrupt().map(|(name, _)| name.kind()).chain(self.damaged_files.iter().copied());
        if self.damaged_files.is_empty()
            && corrupt().all(|(name, _)| name.kind() == FileKind::Journal)
        {
            let batches = corrupt().flat_map(|(_, file)| file.corrupt_writes());
            return Some(Undamaged::AllBut(batches.flatten().copied().collect()));
        }
        let (journal, last) = self
            .named()
            .rfind(|(name, file)| name.kind() == FileKind::Journal && file.is_used())?;
        // Names sort by number. What a checkpoint has replaced only waits to be deleted.
        let is_replaced = self.named().any(|(name, _)| {
            name.kind() == FileKind::Checkpoint && name.to_string() > journal.to_string()
        });
        (!is_replaced && !last.is_corrupt() && damaged.all(|kind| kind != FileKind::Pages))
            .then(|| Undamaged::Only(last.read(0..last.len())))
    }

    /// How long a request takes. One in eight is slow, so that many others overtake it.
    pub fn delay_ms(&mut self, request: &DiskRequest, now_ms: u64) -> u64 {
        let slowness = if self.rng.random_ratio(1, 8) { 10 } else { 1 };
        let due_ms = now_ms + self.rng.random_range(0..=u64::from(self.latency_ms)) * slowness;
        let due_ms = due_ms + u64::from(std::mem::take(&mut self.hang_ms));
        let Some(file) = request.file() else { return due_ms - now_ms };
        let busy_until_ms = self.busy_until_ms.entry(file).or_default();
        *busy_until_ms = due_ms.max(*busy_until_ms);
        *busy_until_ms - now_ms
    }

    /// Also returns what [`DiskOperation::damaged_messages`] must hold.
    ///
    /// [`DiskOperation::damaged_messages`]: crate::recording::DiskOperation::damaged_messages
    pub fn perform(&mut self, request: &DiskRequest) -> (DiskOutcome, Vec<u8>) {
        let done = self.attempt(request);
        let touched = done.touched.as_ref().unwrap_or(&self.damaged_messages).clone();
        if matches!(request, DiskRequest::Reread { .. })
            && !self.damaged_messages.ends_with(&touched)
        {
            self.damaged_messages.extend(&touched);
        }
        (done, touched)
    }

    fn attempt(&mut self, request: &DiskRequest) -> DiskOutcome {
        use DiskRequest::{Read, Reread};
        let mut done = DiskOutcome::of(DiskReply::Done);
        let inode = request.file().and_then(|name| self.names.get(&name).copied());
        if let Some(error) = Countdown::tick(&mut self.errors) {
            match (request, inode) {
                (DiskRequest::Sync(_), Some(inode)) => self.files[inode].fail_sync(),
                (DiskRequest::Write { offset, parts, .. }, Some(inode)) => {
                    let bytes = parts.concat();
                    let kept = self.rng.random_range(0..=bytes.len());
                    self.files[inode].write_part(*offset as usize, &bytes, kept);
                }
                (&Read { offset, len, .. } | &Reread { offset, len, .. }, Some(inode))
                    if !error.full =>
                {
                    let due = self.files[inode].written(offset as usize..offset as usize + len);
                    return DiskOutcome::of(DiskReply::Unreadable(vec![0; due.len()].into()));
                }
                _ => {}
            }
            let failed = DiskReply::Failed("input/output error".into());
            done.reply = if error.full { DiskReply::Full } else { failed };
            return done;
        }
        match (request, inode) {
            (DiskRequest::List, _) => {
                let sizes = self.named().rev().map(|(name, file)| (name, file.len() as u64));
                done.reply = DiskReply::Files(sizes.collect());
            }
            (DiskRequest::MeasureSpace, _) => done.reply = DiskReply::FreeBytes(self.free_bytes()),
            (DiskRequest::SyncDirectory, _) => self.sync_directory(),
            (DiskRequest::Create(_), _) if self.free_bytes() == 0 => done.reply = DiskReply::Full,
            (&DiskRequest::Create(name), _) => {
                self.files.push(File::default());
                self.rename(None, Some((name, self.files.len() - 1)));
            }
            (_, None) => {
                (done.reply, done.is_file_missing) =
                    (DiskReply::Failed("no such file".into()), true)
            }
            (DiskRequest::Write { file, offset, parts }, Some(inode)) => {
                let starts = parts.iter().scan(*offset as usize, |at, part| {
                    Some(std::mem::replace(at, *at + part.len()))
                });
                self.files[inode].part_starts.extend(starts);
                return self.write(*file, inode, *offset as usize, &parts.concat());
            }
            (&DiskRequest::Truncate { len, .. }, Some(inode)) => {
                self.files[inode].truncate(len as usize)
            }
            (DiskRequest::Sync(_), Some(inode)) => self.files[inode].sync(),
            (DiskRequest::SetAside(_), _) => {}
            (&Read { file, offset, len } | &Reread { file, offset, len }, Some(inode)) => {
                return self.read(file, inode, offset as usize..offset as usize + len);
            }
            (&DiskRequest::Rename { from, to }, Some(inode)) => {
                self.rename(Some(from), Some((to, inode)));
            }
            (&DiskRequest::Delete(name), _) => self.rename(Some(name), None),
            (other, _) => unreachable!("the virtual disk does not know {other:?}"),
        }
        done
    }

    fn read(&mut self, name: FileName, inode: Inode, range: Range<usize>) -> DiskOutcome {
        let is_page = name.kind() == FileKind::Pages;
        let new_damage = (is_page.then(|| Countdown::tick(&mut self.bad_pages)).flatten())
            .and_then(|damage| self.corrupt_at(name, inode, range.clone(), &damage));
        let file = &self.files[inode];
        let mut bytes = file.read(range.clone());
        let touched = (is_page && bytes != file.written(range.clone()))
            .then(|| pages::touched_messages(file, range.clone()));
        if let Some(Damage { at, .. }) = Countdown::tick(&mut self.misreads)
            && let Some(index) = (at as usize).checked_rem(bytes.len())
        {
            bytes[index] ^= 1 << (at % 7);
        }
        let may_be_cut_short = is_page && self.damaged_files.contains(&FileKind::Pages);
        let is_wrong = may_be_cut_short || bytes != file.written(range.clone());
        let reply = if file.is_unreadable(range) { DiskReply::Unreadable } else { DiskReply::Data };
        DiskOutcome {
            reply: reply(bytes.into()),
            new_damage,
            is_wrong,
            is_file_missing: false,
            touched,
        }
    }

    fn write(&mut self, name: FileName, inode: Inode, offset: usize, bytes: &[u8]) -> DiskOutcome {
        let room_bytes = self.free_bytes() as usize;
        let file = &mut self.files[inode];
        let fitting = bytes.len().min((file.len() + room_bytes).saturating_sub(offset));
        let is_mirror = name.kind() == FileKind::Mirror;
        let bad = Countdown::tick(if is_mirror {
            &mut self.bad_mirror_writes
        } else {
            &mut self.bad_writes
        })
        .map(|damage| (damage, file.read(offset..offset + fitting)));
        file.write_part(offset, bytes, fitting);
        let new_damage = bad.map(|(damage, mut before)| {
            before.resize(fitting, 0);
            file.corrupt(offset, &before);
            if damage.kind == DamageKind::LostWrite {
                return format!("the write to {name} at offset {offset} is lost");
            }
            let wrong = damage.at as usize % file.len().max(1);
            file.corrupt(wrong, &bytes[..fitting]);
            format!("the write to {name} at offset {offset} lands at {wrong}")
        });
        let reply = if fitting < bytes.len() { DiskReply::Full } else { DiskReply::Done };
        DiskOutcome { new_damage, ..DiskOutcome::of(reply) }
    }

    fn sync_directory(&mut self) {
        self.unsynced_names.clear();
        self.durable_names.clone_from(&self.names);
    }

    fn rename(&mut self, from: Option<FileName>, to: Option<(FileName, Inode)>) {
        self.former_names.extend(from.and_then(|name| self.names.remove_entry(&name)));
        self.names.extend(to);
        self.unsynced_names.push((from, to));
    }

    /// Notes that the process is gone, and its requests with it.
    pub fn forget_requests(&mut self) {
        self.busy_until_ms.clear();
    }

    /// With a `luck` of 0, all that was not synced is lost. Any other value seeds the choice of
    /// what stays.
    pub fn cut_power(&mut self, luck: u8) {
        let mut rng = (luck > 0).then(|| ChaCha8Rng::seed_from_u64(luck.into()));
        for (from, to) in std::mem::take(&mut self.unsynced_names) {
            if rng.as_mut().is_some_and(|rng| rng.random()) {
                from.map(|name| self.durable_names.remove(&name));
                self.durable_names.extend(to);
            }
        }
        self.names.clone_from(&self.durable_names);
        self.names.values().for_each(|&inode| self.files[inode].cut_power(rng.as_mut()));
    }
}
