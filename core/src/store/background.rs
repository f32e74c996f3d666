//! All changes to the data directory other than the journal's batches: pages, checkpoints, new
//! files and deletes. They run in one order, on which the safety of a checkpoint depends.

use alloc::vec::Vec;

use super::pipeline::{Pipeline, Step};
use crate::blob::Extent;
use crate::host::{DiskRequest, FileKind, FileName};

#[derive(Debug, Clone, Copy)]
pub(super) enum Milestone {
    /// The names of the files that recovery found are durable.
    NamesSynced,
    /// These pages of one file, and all between them, are written.
    PagesWritten {
        first: Extent,
        last: Extent,
    },
    JournalCreated,
    CheckpointInstalled,
    FilesDeleted,
}

#[derive(Debug)]
pub(super) struct Background {
    pub pipeline: Pipeline<Milestone>,
    last_file_number: u64,
}

impl Background {
    pub fn new(last_file_number: u64) -> Self {
        Self { pipeline: Pipeline::new(), last_file_number }
    }

    /// All kinds of file take their numbers from one sequence.
    pub fn next_file_number(&mut self) -> u64 {
        self.last_file_number += 1;
        self.last_file_number
    }

    pub fn push(&mut self, step: Step<Milestone>) {
        self.pipeline.push(step);
    }

    /// A checkpoint is gone for good before the files that it needs. If a crash brought it back
    /// without them, it could be taken in place of a newer one's mirror.
    pub fn delete(&mut self, mut files: Vec<FileName>) {
        let is_checkpoint = |file: &mut FileName| file.kind == FileKind::Checkpoint;
        let checkpoints: Vec<_> =
            files.extract_if(.., is_checkpoint).map(DiskRequest::Delete).collect();
        if !checkpoints.is_empty() {
            self.push(Step::new(checkpoints).reaching(Milestone::FilesDeleted));
            self.push(Step::new([DiskRequest::SyncDirectory]));
        }
        if !files.is_empty() {
            let requests: Vec<_> = files.into_iter().map(DiskRequest::Delete).collect();
            self.push(Step::new(requests).reaching(Milestone::FilesDeleted));
        }
    }
}
