//! The listing of the data directory, and what follows from names and sizes alone.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::host::FileKind::{Checkpoint, Copy, Draft, Journal, Log, Pages};
use crate::host::{Damage, Failure, FileName};
use crate::store::file_header::HEADER_BYTES;

pub(super) const MAX_FILE_NUMBER: u64 = 1 << 62;

/// The size of each file.
#[derive(Debug, Default)]
pub(super) struct Directory(BTreeMap<FileName, u64>);

pub(super) fn missing(file: FileName) -> Damage {
    Damage { file, offset: 0, cause: "the file is missing" }
}

impl Directory {
    pub fn new(files: Vec<(FileName, u64)>) -> Result<Self, Failure> {
        let directory = Self(files.into_iter().collect());
        if directory.files().any(|file| matches!(file.kind, Log | Copy)) {
            return Err(Failure::ClusterMember);
        }
        // New files get higher numbers, and the host does not list a file whose number is out of
        // range. Even a repair must refuse, or it would replace the files with invisible ones.
        if let Some(file) = directory.files().find(|file| file.number >= MAX_FILE_NUMBER) {
            let cause = "its number is too high for a broker's file, so move it away";
            return Err(Failure::Corrupt(Damage { file, offset: 0, cause }));
        }
        Ok(directory)
    }

    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.0.keys().copied()
    }

    pub fn contains(&self, file: FileName) -> bool {
        self.0.contains_key(&file)
    }

    pub fn size_bytes(&self, file: FileName) -> Option<u64> {
        self.0.get(&file).copied()
    }

    pub fn newest_checkpoint(&self) -> Option<FileName> {
        self.0.keys().copied().rfind(|file| file.kind == Checkpoint)
    }

    /// For a directory without a checkpoint: the damage, if some file shows that there was one.
    ///
    /// Until its first checkpoint is installed, a directory holds only drafts, each with an unused
    /// journal and a mirror at most.
    pub fn lost_checkpoint(&self) -> Option<Damage> {
        let needs_one = |it: &FileName| it.kind == Pages || !self.contains(Draft.file(it.number));
        let file = self.used_journal_after(0).or_else(|| self.files().find(needs_one))?;
        Some(match file.kind {
            Pages => Damage { file, offset: 0, cause: "no checkpoint says what it holds" },
            _ => missing(Checkpoint.file(file.number)),
        })
    }

    /// The next journal that holds more than its header. No batch is written to a journal until
    /// the journal before it is complete.
    pub fn used_journal_after(&self, number: u64) -> Option<FileName> {
        let mut later = self.0.range(Journal.file(number + 1)..=Journal.file(u64::MAX));
        later.find(|&(_, &size_bytes)| size_bytes > HEADER_BYTES as u64).map(|(&file, _)| file)
    }

    /// Whether a crash may have cut the last write to `file` short.
    pub fn may_be_torn(&self, file: FileName) -> bool {
        file.kind == Journal && self.used_journal_after(file.number).is_none()
    }
}
