//! One thread's system calls, and the few files that it keeps open.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, FileName};
use lru::LruCache;
use rustix::fs::OFlags;
use rustix::io::{pwritev, retry_on_intr};
use tracing::warn;

use super::read::{drop_cache, read_at};
use super::{DataDirectory, damaged_files};

pub(super) const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// A file is opened for writing only to write it, so a read-only directory can be checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    Read,
    Write,
}

struct OpenFile {
    file: File,
    has_unsynced_writes: bool,
}

pub(super) struct Files {
    directory: Arc<DataDirectory>,
    open: LruCache<(FileName, Access), OpenFile>,
    /// A full disk has been logged, and nothing written since.
    is_full: bool,
    /// The damaged files that have been kept.
    kept: HashSet<FileName>,
}

impl Files {
    pub fn new(directory: Arc<DataDirectory>) -> Self {
        Self { directory, open: LruCache::new(MAX_OPEN), is_full: false, kept: HashSet::new() }
    }

    /// Takes the request, so that its buffers are free by the time the core gets the reply.
    pub fn carry_out(&mut self, request: DiskRequest) -> DiskReply {
        match self.attempt(&request) {
            Ok(reply) => reply,
            Err(error) if is_full(&error) => {
                if !std::mem::replace(&mut self.is_full, true) {
                    warn!("cannot {request} in {}: {error}", self.directory);
                }
                DiskReply::Full
            }
            Err(error) => DiskReply::Failed(error.to_string()),
        }
    }

    fn attempt(&mut self, request: &DiskRequest) -> io::Result<DiskReply> {
        match *request {
            DiskRequest::List => return self.directory.list().map(DiskReply::Files),
            DiskRequest::MeasureSpace => {
                return self.directory.free_bytes().map(DiskReply::FreeBytes);
            }
            DiskRequest::Read { file, offset, len } => return self.read(file, offset, len),
            DiskRequest::Reread { file, offset, len } => {
                drop_cache(&self.get(file, Access::Read)?.file);
                return self.read(file, offset, len);
            }
            DiskRequest::SetAside(file) => self.set_aside(file)?,
            DiskRequest::Create(file) => {
                self.close(file);
                self.directory.folder.create(&file.to_string())?;
            }
            DiskRequest::Write { file, offset, ref parts } => {
                let open = self.get(file, Access::Write)?;
                open.has_unsynced_writes = true;
                write_all_at(&open.file, offset, parts)?;
                self.is_full = false;
            }
            DiskRequest::Truncate { file, len } => {
                let open = self.get(file, Access::Write)?;
                open.has_unsynced_writes = true;
                open.file.set_len(len)?;
            }
            DiskRequest::Sync(file) => {
                let open = self.get(file, Access::Write)?;
                open.file.sync_data()?;
                open.has_unsynced_writes = false;
            }
            DiskRequest::Rename { from, to } => {
                self.directory.folder.rename(&from.to_string(), &to.to_string())?;
                self.close(from);
                self.close(to);
            }
            DiskRequest::Delete(file) => {
                self.close(file);
                self.directory.folder.remove(&file.to_string())?;
            }
            DiskRequest::SyncDirectory => self.directory.folder.sync()?,
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(DiskReply::Done)
    }

    fn read(&mut self, file: FileName, offset: u64, len: usize) -> io::Result<DiskReply> {
        let read = read_at(&self.get(file, Access::Read)?.file, offset, len)?;
        if !read.has_bad_blocks {
            return Ok(DiskReply::Data(read.bytes));
        }
        // A device that is gone fails every read. That must stop the broker, not cost its messages.
        match self.directory.lock.probe_device() {
            Err(error) if !is_full(&error) && error.kind() != ErrorKind::PermissionDenied => {
                Err(io::Error::other(format!("the disk fails reads and writes alike: {error}")))
            }
            _ => Ok(DiskReply::Unreadable(read.bytes)),
        }
    }

    fn set_aside(&mut self, file: FileName) -> io::Result<()> {
        if !self.kept.contains(&file)
            && let Some(name) = damaged_files::keep_one(&self.directory.folder, file)?
        {
            warn!("kept the damaged file as {name} in {}; delete it when done", self.directory);
        }
        self.kept.insert(file);
        Ok(())
    }

    pub fn close(&mut self, file: FileName) {
        self.open.pop(&(file, Access::Read));
        self.open.pop(&(file, Access::Write));
    }

    fn get(&mut self, name: FileName, access: Access) -> io::Result<&mut OpenFile> {
        if !self.open.contains(&(name, access)) && self.open.len() == MAX_OPEN.get() {
            self.close_oldest()?;
        }
        self.open.try_get_or_insert_mut((name, access), || {
            let flags = if access == Access::Write { OFlags::RDWR } else { OFlags::RDONLY };
            let file = self.directory.folder.open(&name.to_string(), flags)?;
            Ok(OpenFile { file, has_unsynced_writes: false })
        })
    }

    /// The kernel may forget that it failed to write back a file that nobody has open, and a later
    /// sync would then succeed. So no file is closed unsynced.
    fn close_oldest(&mut self) -> io::Result<()> {
        match self.open.pop_lru() {
            Some(((name, _), open)) if open.has_unsynced_writes => {
                // Whatever its cause, a failed sync must not look like something to try again.
                let fatal = |error| io::Error::other(format!("cannot sync {name} first: {error}"));
                open.file.sync_data().map_err(fatal)
            }
            _ => Ok(()),
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn write_all_at(file: &File, mut offset: u64, parts: &[Bytes]) -> io::Result<()> {
    let parts = parts.iter().filter(|part| !part.is_empty());
    let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        // rustix passes on no more slices than the kernel takes.
        let count = retry_on_intr(|| pwritev(file, rest, offset))?;
        if count == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut rest, count);
        offset += count as u64;
    }
    Ok(())
}
