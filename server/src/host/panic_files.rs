//! The files in which panics leave their flight recordings.

use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use leveret_core::recording::flight::Saved;
use rustix::fs::Access;

const KEPT_PANICS: u32 = 4;

pub(super) struct PanicFiles {
    directory: PathBuf,
    /// The free space that a file must leave, so that the next start does not block publishers.
    reserve_bytes: u64,
}

impl PanicFiles {
    /// Checks the directory now, since a panic is too late to find that it cannot be written.
    pub fn new(directory: &Path, reserve_bytes: u64) -> io::Result<Self> {
        let directory = path::absolute(directory)?;
        // With the dot, a path that is no directory fails too.
        rustix::fs::access(directory.join("."), Access::WRITE_OK).map_err(|error| {
            io::Error::other(format!(
                "a panic could not leave its flight recording in {directory:?}: {error}; \
                 name another directory with --flight-recorder-dir"
            ))
        })?;
        Ok(Self { directory, reserve_bytes })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The first panic of a series explains the rest, so only the last name is ever used again.
    pub fn write(&self, saved: Saved) -> io::Result<PathBuf> {
        let space = rustix::fs::statvfs(&self.directory)?;
        let needed_bytes = self.reserve_bytes.saturating_add(saved.file_bytes() as u64);
        if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < needed_bytes {
            return Err(io::Error::other(format!("that needs {needed_bytes} bytes of free space")));
        }
        // A temporary file has mode 0600.
        let mut file = tempfile::NamedTempFile::with_prefix_in(".leveret-panic-", &self.directory)?;
        saved.into_pieces().try_for_each(|piece| file.write_all(&piece))?;
        file.as_file().sync_all()?;
        for path in (1..KEPT_PANICS).map(|number| self.path(number)) {
            match file.persist_noclobber(&path) {
                Ok(_) => return Ok(path),
                Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => {
                    file = refusal.file;
                }
                Err(refusal) => return Err(refusal.error),
            }
        }
        file.persist(self.path(KEPT_PANICS))?;
        Ok(self.path(KEPT_PANICS))
    }

    fn path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("leveret-panic-{number}.rec"))
    }
}
