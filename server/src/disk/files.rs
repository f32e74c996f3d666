//! One thread's system calls, and the few files that it keeps open.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice};
use std::num::NonZeroUsize;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, FileName};
use lru::LruCache;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, pwritev, retry_on_intr};
use tracing::warn;

use super::DataDirectory;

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
}

impl Files {
    pub fn new(directory: Arc<DataDirectory>) -> Self {
        Self { directory, open: LruCache::new(MAX_OPEN), is_full: false }
    }

    /// Takes the request, so that its buffers are free by the time the core hears that they are.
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
            DiskRequest::Read { file, offset, len } => {
                let open = self.get(file, Access::Read)?;
                return read_at(&open.file, offset, len).map(DiskReply::Data);
            }
            DiskRequest::Create(file) => {
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(0o600);
                options.open(self.directory.path_of(file))?;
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
                fs::rename(self.directory.path_of(from), self.directory.path_of(to))?;
                self.close(from);
                self.close(to);
            }
            DiskRequest::Delete(file) => {
                self.close(file);
                fs::remove_file(self.directory.path_of(file))?;
            }
            DiskRequest::SyncDirectory => self.directory.sync()?,
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(DiskReply::Done)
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
            let path = self.directory.path_of(name);
            let file = File::options().read(true).write(access == Access::Write).open(path)?;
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

/// Reads `len` bytes, or up to the end of the file.
fn read_at(file: &File, offset: u64, len: usize) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let offset = offset + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), offset))? == 0 {
            break;
        }
    }
    bytes.truncate(len);
    Ok(bytes.into_boxed_slice().into())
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
