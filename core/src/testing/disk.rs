//! A disk in memory.
//!
//! It carries out requests in order. It can hold back syncs, run out of space and fail a sync. A
//! power cut undoes every write that was not synced, and every create, rename and delete since the
//! directory was synced.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use crate::{DiskReply, DiskRequest, FileKind, FileName, RequestId};

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Disk {
    /// Every file that ever existed. The two directories hold indices into it.
    files: Vec<File>,
    directory: BTreeMap<FileName, usize>,
    synced_directory: BTreeMap<FileName, usize>,
    waiting: VecDeque<(RequestId, DiskRequest)>,
    /// The next sync of a file waits, and so does every request behind it.
    pub holds_syncs: bool,
    pub fails_syncs: bool,
    /// Writes fail for lack of space, although space is reported as free.
    pub refuses_writes: bool,
    /// The free space to report, if not plenty.
    pub free_bytes: Option<u64>,
    /// Every request that has been carried out.
    pub history: Vec<DiskRequest>,
}

impl Disk {
    pub(super) fn submit(&mut self, id: RequestId, request: DiskRequest) {
        self.waiting.push_back((id, request));
    }

    pub(super) fn next_reply(&mut self) -> Option<(RequestId, DiskReply)> {
        let is_held = |request: &_| self.holds_syncs && matches!(request, DiskRequest::Sync(_));
        let (id, request) = self.waiting.pop_front_if(|(_, request)| !is_held(request))?;
        let reply = self.carry_out(&request);
        self.history.push(request);
        Some((id, reply))
    }

    /// Of what was appended to each file since its sync, the first `kept_bytes` survive.
    pub(super) fn cut_power(&mut self, kept_bytes: usize) {
        self.waiting.clear();
        self.holds_syncs = false;
        self.directory = self.synced_directory.clone();
        for File { bytes, synced } in &mut self.files {
            synced.extend(bytes.iter().skip(synced.len()).take(kept_bytes));
            bytes.clone_from(synced);
        }
    }

    /// The files of one kind, oldest first.
    pub fn names(&self, kind: FileKind) -> Vec<FileName> {
        self.directory.keys().copied().filter(|name| name.kind() == kind).collect()
    }

    pub fn bytes(&self, name: FileName) -> &[u8] {
        &self.files[self.directory[&name]].bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.directory.keys().map(|&name| self.bytes(name).len()).sum()
    }

    pub fn journal_syncs(&self) -> usize {
        let is_one =
            |it: &&_| matches!(it, DiskRequest::Sync(it) if it.kind() == FileKind::Journal);
        self.history.iter().filter(is_one).count()
    }

    /// Changes one byte of `text`, wherever it is first found in the files of this kind.
    pub fn corrupt(&mut self, kind: FileKind, text: &str) {
        let position =
            |bytes: &[u8]| bytes.windows(text.len()).position(|it| it == text.as_bytes());
        let found =
            self.names(kind).into_iter().find_map(|it| Some((it, position(self.bytes(it))?)));
        let (name, at) = found.expect("a file holds the text");
        let file = self.file(name);
        file.bytes[at] ^= 1;
        file.synced.clone_from(&file.bytes);
    }

    fn file(&mut self, name: FileName) -> &mut File {
        &mut self.files[self.directory[&name]]
    }

    fn carry_out(&mut self, request: &DiskRequest) -> DiskReply {
        match *request {
            DiskRequest::List => {
                let sizes = self.directory.keys().map(|&it| (it, self.bytes(it).len() as u64));
                return DiskReply::Files(sizes.collect());
            }
            DiskRequest::MeasureSpace => {
                return DiskReply::FreeBytes(self.free_bytes.unwrap_or(1 << 40));
            }
            DiskRequest::Read { file, offset, len } | DiskRequest::Reread { file, offset, len } => {
                let rest = self.bytes(file).get(offset as usize..).unwrap_or_default();
                return DiskReply::Data(rest[..len.min(rest.len())].to_vec().into());
            }
            DiskRequest::Write { .. } if self.refuses_writes => return DiskReply::Full,
            DiskRequest::Write { file, offset, ref parts } => {
                let (bytes, data) = (&mut self.file(file).bytes, parts.concat());
                let range = offset as usize..offset as usize + data.len();
                bytes.resize(bytes.len().max(range.end), 0);
                bytes[range].copy_from_slice(&data);
            }
            DiskRequest::Sync(_) if self.fails_syncs => return DiskReply::Failed("EIO".into()),
            DiskRequest::Sync(name) => {
                let File { bytes, synced } = self.file(name);
                synced.clone_from(bytes);
            }
            DiskRequest::Create(name) => {
                self.directory.insert(name, self.files.len());
                self.files.push(File::default());
            }
            DiskRequest::Truncate { file, len } => self.file(file).bytes.truncate(len as usize),
            DiskRequest::Rename { from, to } => {
                let index = self.directory.remove(&from).expect("a renamed file exists");
                self.directory.insert(to, index);
            }
            DiskRequest::Delete(name) => _ = self.directory.remove(&name),
            DiskRequest::SyncDirectory => self.synced_directory = self.directory.clone(),
            DiskRequest::SetAside(_) => {}
        }
        DiskReply::Done
    }
}
