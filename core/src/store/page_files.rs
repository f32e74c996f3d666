//! The files that hold pages: appending to the newest, and choosing which to delete or compact.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::background::{Background, Milestone};
use super::file_header::{HEADER_BYTES, Salt, encode_header};
use super::page_read::encode_index;
use super::pipeline::Step;
use crate::blob::{Blob, Extent};
use crate::host::{DiskRequest, FileKind, FileName};

/// A file under this share of the full size is merged into the open one.
const SMALL_FILE_DIVISOR: u64 = 16;

#[derive(Debug, Default)]
struct PageFile {
    size_bytes: u64,
    is_synced: bool,
    /// At the last checkpoint the file was small or mostly unused. It is compacted only if that
    /// holds twice in a row, because consumers may empty it before the next checkpoint.
    is_wasteful: bool,
    /// Its pages are being copied to another file, so no new reference to it may be made.
    is_compacting: bool,
    /// The offsets of the pages that are known to be damaged.
    damaged: BTreeSet<u64>,
}

#[derive(Debug)]
pub(super) struct PageFiles {
    files: BTreeMap<u64, PageFile>,
    open: Option<u64>,
    /// Blobs that have an extent and may not be on disk yet. Reads are served from here.
    unwritten: BTreeMap<Extent, Blob>,
    unwritten_bytes: usize,
    /// Those of `unwritten` that have not been handed to the pipeline, in order, with their indexes.
    unsent: Vec<(Extent, Bytes)>,
    max_file_bytes: u64,
    salt: Salt,
}

/// What to do with the files at a checkpoint.
#[derive(Debug, Default)]
pub(super) struct Cleanup {
    pub to_sync: Vec<FileName>,
    pub to_delete: Vec<FileName>,
    pub to_compact: BTreeSet<u64>,
    /// The next checkpoint may find a file to compact.
    pub wants_another_checkpoint: bool,
}

impl PageFiles {
    pub fn new(sizes: impl Iterator<Item = (u64, u64)>, max_file_bytes: u64, salt: Salt) -> Self {
        let file = |size_bytes| PageFile { size_bytes, is_synced: true, ..PageFile::default() };
        Self {
            files: sizes.map(|(number, size_bytes)| (number, file(size_bytes))).collect(),
            open: None,
            unwritten: BTreeMap::new(),
            unwritten_bytes: 0,
            unsent: Vec::new(),
            max_file_bytes,
            salt,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    pub fn unwritten(&self, extent: Extent) -> Option<&Blob> {
        self.unwritten.get(&extent)
    }

    pub fn may_reference(&self, extent: Extent) -> bool {
        let file = self.files.get(&extent.file);
        file.is_some_and(|file| !file.is_compacting && !file.damaged.contains(&extent.offset))
    }

    /// 0 for a file that is missing.
    pub fn size_bytes(&self, number: u64) -> u64 {
        self.files.get(&number).map_or(0, |file| file.size_bytes)
    }

    /// Prevents new references to a damaged extent.
    pub fn note_damage(&mut self, extent: Extent) {
        if let Some(file) = self.files.get_mut(&extent.file) {
            file.damaged.insert(extent.offset);
        }
        // Append no more to the file: it is kept for inspection, and its sectors may be bad.
        self.open.take_if(|open| *open == extent.file);
    }

    pub fn append(&mut self, blob: &Blob, index: Vec<u8>, background: &mut Background) -> Extent {
        let number = match self.open {
            Some(number) if self.files[&number].size_bytes < self.max_file_bytes => number,
            _ => self.open_file(background),
        };
        let file = self.files.get_mut(&number).expect("the open file exists");
        let len = u32::try_from(blob.bytes().len()).expect("a blob is under 4 GiB");
        let checksum = crc32fast::hash(blob.bytes());
        let index = encode_index(index, checksum);
        let index_len = u16::try_from(index.len()).expect("a page has few enough messages");
        let offset = file.size_bytes + u64::from(index_len);
        let extent = Extent { file: number, offset, len, checksum, index_len };
        file.size_bytes += extent.stored_bytes();
        file.is_synced = false;
        blob.set_written(extent);
        self.unwritten.insert(extent, blob.clone());
        self.unwritten_bytes += blob.bytes().len();
        self.unsent.push((extent, index));
        extent
    }

    fn open_file(&mut self, background: &mut Background) -> u64 {
        let number = background.next_file_number();
        self.send(background);
        let file = FileKind::Pages.file(number);
        let parts = [encode_header(file, self.salt)].into();
        background.push(Step::new([DiskRequest::Create(file)]));
        background.push(Step::new([DiskRequest::Write { file, offset: 0, parts }]));
        self.files
            .insert(number, PageFile { size_bytes: HEADER_BYTES as u64, ..PageFile::default() });
        *self.open.insert(number)
    }

    /// Hands what has been appended to the pipeline, as one write.
    pub fn send(&mut self, background: &mut Background) {
        let unsent = mem::take(&mut self.unsent);
        let (Some(&(first, _)), Some(&(last, _))) = (unsent.first(), unsent.last()) else { return };
        let parts = unsent
            .into_iter()
            .flat_map(|(extent, index)| {
                [index.clone(), self.unwritten[&extent].bytes().clone(), index]
            })
            .filter(|part| !part.is_empty())
            .collect();
        let (file, offset) = (FileKind::Pages.file(first.file), first.span().start);
        let write = Step::new([DiskRequest::Write { file, offset, parts }]);
        background.push(write.reaching(Milestone::PagesWritten(last)));
    }

    pub fn note_written_up_to(&mut self, last: Extent) {
        for (extent, _) in self.unwritten.extract_if(..=last, |_, _| true) {
            self.unwritten_bytes -= extent.len as usize;
        }
    }

    /// Decides on each file by `live`, the bytes in it that queues still need. Compaction copies
    /// one file, or several that fill no more than one, and never more than `room_bytes`.
    pub fn plan_cleanup(&mut self, live: &BTreeMap<u64, u64>, room_bytes: u64) -> Cleanup {
        let (mut cleanup, mut copied_bytes) = (Cleanup::default(), 0);
        let has_several = live.len() > 1;
        self.files.retain(|&number, file| {
            let name = FileKind::Pages.file(number);
            let Some(&live_bytes) = live.get(&number) else {
                cleanup.to_delete.push(name);
                return false;
            };
            if !mem::replace(&mut file.is_synced, true) {
                cleanup.to_sync.push(name);
            }
            let is_small = file.size_bytes < self.max_file_bytes / SMALL_FILE_DIVISOR;
            let is_wasteful = match is_small {
                true => has_several && self.open != Some(number),
                false => live_bytes * 2 < file.size_bytes - HEADER_BYTES as u64,
            };
            let was_wasteful = mem::replace(&mut file.is_wasteful, is_wasteful);
            let limit_bytes =
                room_bytes.min(if copied_bytes == 0 { u64::MAX } else { self.max_file_bytes });
            if was_wasteful && is_wasteful && copied_bytes + live_bytes <= limit_bytes {
                copied_bytes += live_bytes;
                file.is_compacting = true;
                cleanup.to_compact.insert(number);
            }
            // Compaction needs no such flag: it changes queues, which schedules the next checkpoint.
            cleanup.wants_another_checkpoint |= is_wasteful && !was_wasteful;
            true
        });
        self.open =
            self.open.filter(|it| self.files.get(it).is_some_and(|file| !file.is_compacting));
        cleanup
    }
}
