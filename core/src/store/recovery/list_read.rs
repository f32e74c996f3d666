//! Reading a stored list in the middle of a batch, because a record is about a message in it.

use bytes::Bytes;

use super::batch_applier::StoredBatch;
use super::directory::Directory;
use crate::blob::Extent;
use crate::host::{DiskRequest, FileKind};
use crate::memory::Meter;
use crate::store::{PageFailures, PageRead};

#[derive(Debug)]
pub(super) struct ListRead {
    /// The batch to go on with, from the record at its `start`.
    pub batch: StoredBatch,
    pub extent: Extent,
    failures: Option<PageFailures>,
}

impl ListRead {
    pub fn new(batch: StoredBatch, extent: Extent) -> Self {
        Self { batch, extent, failures: None }
    }

    /// `None` if the file is missing or ends before the list does.
    pub fn request(&self, directory: &Directory) -> Option<DiskRequest> {
        let (file, offset) = (FileKind::Pages.file(self.extent.file), self.extent.offset);
        let len = self.extent.len as usize;
        (self.extent.span().end <= directory.size_bytes(file)?).then_some(match self.failures {
            None => DiskRequest::Read { file, offset, len },
            Some(_) => DiskRequest::Reread { file, offset, len },
        })
    }

    pub fn verify(&self, bytes: Bytes, is_unreadable: bool) -> PageRead {
        PageRead::verify(self.extent, bytes, false, is_unreadable, &Meter::default())
    }

    /// How long to wait before another try, unless `read` is the last.
    pub fn retry_delay_ms(&mut self, read: &PageRead) -> Option<u64> {
        let PageRead::Bad(bad) = read else { return None };
        self.failures.get_or_insert_default().note(bad)
    }
}
