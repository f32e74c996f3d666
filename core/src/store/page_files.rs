//! The files that hold pages: appending to the newest, and choosing which to delete or compact.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::ops::RangeInclusive;

use bytes::Bytes;

use super::background::{Background, Milestone};
use super::file_header::{HEADER_BYTES, Salt, encode_header};
use super::page_read::encode_index;
use super::pipeline::Step;
use crate::blob::{Blob, Extent};
use crate::host::{DiskRequest, FileKind, FileName};

/// A file under this share of the full size is merged into the open one.
const SMALL_FILE_DIVISOR: u64 = 16;
/// What an unwritten page costs in maps, requests and the allocator, roughly.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// Two files are open, so that the copies of a list never share one.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stream {
    Main,
    Mirror,
}

/// Keeps a file from being deleted while it lives.
#[derive(Debug, Clone)]
pub(crate) struct FileHold {
    _count: Rc<()>,
}

#[derive(Debug, Default)]
struct PageFile {
    size_bytes: u64,
    is_synced: bool,
    /// The bytes that queues have come to need since the last snapshot began.
    newer_bytes: u64,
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
    /// For each [`Stream`].
    open: [Option<u64>; 2],
    /// The first file that was opened since messages last came or went. From there on none is compacted:
    /// compaction leaves dead lists behind, and could go on for ever with those.
    first_idle_file: Option<u64>,
    holds: BTreeMap<u64, Weak<()>>,
    /// Blobs that have an extent and may not be on disk yet. Reads are served from here.
    unwritten: BTreeMap<Extent, Blob>,
    unwritten_bytes: usize,
    /// Those of `unwritten` that have not been handed to the pipeline, with their indexes.
    unsent: Vec<(Extent, Bytes)>,
    max_file_bytes: u64,
    salt: Salt,
}

/// What to do with the files at a checkpoint.
#[derive(Debug, Default)]
pub(super) struct Cleanup {
    /// Those that the checkpoint names.
    pub needed: Vec<FileName>,
    pub to_sync: Vec<FileName>,
    pub to_delete: Vec<FileName>,
    pub to_compact: BTreeSet<u64>,
    /// The next checkpoint may find a file to delete or compact.
    pub wants_another_checkpoint: bool,
}

impl PageFiles {
    pub fn new(sizes: impl Iterator<Item = (u64, u64)>, max_file_bytes: u64, salt: Salt) -> Self {
        let file = |size_bytes| PageFile { size_bytes, is_synced: true, ..PageFile::default() };
        Self {
            files: sizes.map(|(number, size_bytes)| (number, file(size_bytes))).collect(),
            open: [None; 2],
            first_idle_file: None,
            holds: BTreeMap::new(),
            unwritten: BTreeMap::new(),
            unwritten_bytes: 0,
            unsent: Vec::new(),
            max_file_bytes,
            salt,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = FileName> {
        self.files.keys().map(|&number| FileKind::Pages.file(number))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    /// As [`unwritten_bytes`](Self::unwritten_bytes), with what it takes to keep track of them.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.unwritten_bytes + self.unwritten.len() * WRITE_OVERHEAD_BYTES
    }

    /// The blob that `extent` is, or is a part of, and the offset of that part.
    pub fn unwritten(&self, extent: Extent) -> Option<(&Blob, usize)> {
        let last = Extent { len: u32::MAX, ..extent };
        let (whole, blob) = self.unwritten.range(..=last).next_back()?;
        let start =
            extent.offset.checked_sub(whole.offset).filter(|_| whole.file == extent.file)?;
        (start + u64::from(extent.len) <= whole.len.into()).then_some((blob, start as usize))
    }

    pub fn may_reference(&self, extent: Extent) -> bool {
        let file = self.files.get(&extent.file);
        file.is_some_and(|file| !file.is_compacting && !file.damaged.contains(&extent.offset))
    }

    /// Keeps a file through the checkpoint under way, which does not know of this need.
    pub fn note_newer_reference(&mut self, extent: Extent) {
        if let Some(file) = self.files.get_mut(&extent.file) {
            file.newer_bytes = file.newer_bytes.saturating_add(extent.stored_bytes());
        }
    }

    #[inline]
    pub fn note_use(&mut self) {
        self.first_idle_file = None;
    }

    pub fn note_snapshot_begun(&mut self) {
        self.files.values_mut().for_each(|file| file.newer_bytes = 0);
    }

    pub fn hold(&mut self, file: u64) -> FileHold {
        let count = self.holds.get(&file).and_then(Weak::upgrade).unwrap_or_default();
        self.holds.insert(file, Rc::downgrade(&count));
        FileHold { _count: count }
    }

    /// Says whether the last hold on some file has ended since the last call.
    pub fn take_ended_holds(&mut self) -> bool {
        !self.holds.is_empty()
            && self.holds.extract_if(.., |_, count| count.strong_count() == 0).count() > 0
    }

    /// 0 for a file that is missing.
    pub fn size_bytes(&self, number: u64) -> u64 {
        self.files.get(&number).map_or(0, |file| file.size_bytes)
    }

    /// Prevents new references to a damaged extent. Says whether the damage is news.
    pub fn note_damage(&mut self, extent: Extent) -> bool {
        // Append no more to the file: it is kept for inspection, and its sectors may be bad.
        self.open.iter_mut().for_each(|open| _ = open.take_if(|open| *open == extent.file));
        self.files.get_mut(&extent.file).is_none_or(|file| file.damaged.insert(extent.offset))
    }

    pub fn append(
        &mut self,
        stream: Stream,
        blob: &Blob,
        index: Vec<u8>,
        background: &mut Background,
    ) -> Extent {
        let number = match self.open[stream as usize] {
            Some(number) if self.files[&number].size_bytes < self.max_file_bytes => number,
            _ => self.open_file(stream, background),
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
        self.unwritten_bytes += memory_bytes(extent);
        self.unsent.push((extent, index));
        extent
    }

    fn open_file(&mut self, stream: Stream, background: &mut Background) -> u64 {
        let number = background.next_file_number();
        self.first_idle_file.get_or_insert(number);
        self.send(background);
        let file = FileKind::Pages.file(number);
        let parts = [encode_header(file, self.salt)].into();
        background.push(Step::new([DiskRequest::Create(file)]));
        background.push(Step::new([DiskRequest::Write { file, offset: 0, parts }]));
        self.files
            .insert(number, PageFile { size_bytes: HEADER_BYTES as u64, ..PageFile::default() });
        *self.open[stream as usize].insert(number)
    }

    /// Hands what has been appended to the pipeline, as one write for each file.
    pub fn send(&mut self, background: &mut Background) {
        let mut unsent = mem::take(&mut self.unsent);
        unsent.sort_by_key(|(extent, _)| extent.file);
        for run in unsent.chunk_by(|(a, _), (b, _)| a.file == b.file) {
            let (first, last) = (run[0].0, run[run.len() - 1].0);
            let parts = run
                .iter()
                .flat_map(|(extent, index)| [index, self.unwritten[extent].bytes(), index])
                .filter(|part| !part.is_empty());
            let (file, offset) = (FileKind::Pages.file(first.file), first.span().start);
            let write = DiskRequest::Write { file, offset, parts: parts.cloned().collect() };
            background.push(Step::new([write]).reaching(Milestone::PagesWritten { first, last }));
        }
    }

    pub fn note_written(&mut self, extents: RangeInclusive<Extent>) {
        for (extent, _) in self.unwritten.extract_if(extents, |_, _| true) {
            self.unwritten_bytes -= memory_bytes(extent);
        }
    }

    /// Decides on each file by `live`, the bytes in it that the snapshot's queues need. Compaction
    /// copies one file, or several that fill no more than one, and never more than `room_bytes`.
    ///
    /// Bytes that queues share count once for each, so compaction never makes more than it frees.
    pub fn plan_cleanup(&mut self, live: &BTreeMap<u64, u64>, room_bytes: u64) -> Cleanup {
        let (mut cleanup, mut copied_bytes) = (Cleanup::default(), 0);
        let has_several = live.len() > 1;
        self.files.retain(|&number, file| {
            let name = FileKind::Pages.file(number);
            let Some(&live_bytes) = live.get(&number) else {
                let stays = file.newer_bytes > 0 || self.holds.contains_key(&number);
                cleanup.wants_another_checkpoint |= file.newer_bytes > 0;
                cleanup.to_delete.extend((!stays).then_some(name));
                return stays;
            };
            cleanup.needed.push(name);
            if !mem::replace(&mut file.is_synced, true) {
                cleanup.to_sync.push(name);
            }
            let live_bytes = live_bytes.saturating_add(file.newer_bytes);
            let is_small = file.size_bytes < self.max_file_bytes / SMALL_FILE_DIVISOR;
            let is_wasteful = match is_small {
                _ if self.first_idle_file.is_some_and(|first| number >= first) => false,
                true => {
                    has_several
                        && !self.open.contains(&Some(number))
                        && live_bytes <= file.size_bytes
                }
                false => live_bytes < file.size_bytes.saturating_sub(HEADER_BYTES as u64) / 2,
            };
            let was_wasteful = mem::replace(&mut file.is_wasteful, is_wasteful);
            let limit_bytes =
                room_bytes.min(if copied_bytes == 0 { u64::MAX } else { self.max_file_bytes });
            if was_wasteful
                && is_wasteful
                && !file.is_compacting
                && copied_bytes + live_bytes <= limit_bytes
            {
                copied_bytes += live_bytes;
                file.is_compacting = true;
                cleanup.to_compact.insert(number);
            }
            // Compaction needs no such flag: it changes queues, which schedules the next checkpoint.
            cleanup.wants_another_checkpoint |= is_wasteful && !was_wasteful;
            true
        });
        self.open = self.open.map(|open| {
            open.filter(|it| self.files.get(it).is_some_and(|file| !file.is_compacting))
        });
        cleanup
    }
}

fn memory_bytes(extent: Extent) -> usize {
    extent.len as usize + usize::from(extent.index_len)
}
