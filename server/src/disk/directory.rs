//! A data directory that this process alone is using.

use std::fmt;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{anyhow, bail};
use leveret_core::{Failure, FileName};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::damaged_files;
use super::folder::Folder;
use super::lock::{Lock, Purpose};

const PRIVATE: u32 = 0o700;
/// This file is there while a restore fills the directory.
const INCOMPLETE: &str = "incomplete-restore";
/// The free space of a file system that does not tell. Any signed 64-bit number can hold it.
const UNKNOWN_FREE_BYTES: u64 = 1 << 62;

/// All work goes through the handle that is locked, so a broker keeps to its own files when the
/// directory is moved and another takes its path.
#[derive(Debug)]
pub(crate) struct DataDirectory {
    /// Where it was when it was opened.
    path: PathBuf,
    pub(super) folder: Folder,
    pub(super) lock: Lock,
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        self.lock.remove_file(&self.folder);
    }
}

impl DataDirectory {
    /// Opens the directory, after making it and its parents if they are missing.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        create_durably(&path::absolute(path)?).map_err(|error| {
            anyhow!(
                "cannot create the data directory {path:?}: {error}; \
                 choose another with --data-dir, or do without with --in-memory"
            )
        })?;
        Self::open(path, Purpose::Write)
    }

    /// As [`create`](Self::create), but what root makes in another user's directory is that user's.
    #[cfg(feature = "cli")]
    pub fn create_for_owner(path: &Path) -> anyhow::Result<Self> {
        let path = path::absolute(path)?;
        let missing = Vec::from_iter(path.ancestors().take_while(|it| !it.exists()));
        for (parent, name) in
            missing.iter().rev().filter_map(|it| it.parent().zip(it.file_name()?.to_str()))
        {
            let create = |it: Folder| it.create_folder(name).and_then(|_| it.handle().sync_all());
            Folder::at(parent)
                .and_then(create)
                .map_err(|error| anyhow!("cannot create {path:?}: {error}"))?;
        }
        Self::create(&path)
    }

    pub fn open(path: &Path, purpose: Purpose) -> anyhow::Result<Self> {
        let path = path::absolute(path)?;
        let folder = match Folder::at(&path) {
            Ok(folder) => folder,
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                bail!("{path:?} is not a directory; name one with --data-dir")
            }
            Err(error) => bail!("cannot open the data directory {path:?}: {error}"),
        };
        match Lock::take(&folder, purpose) {
            Ok(lock) if folder.size_bytes(INCOMPLETE).is_ok() => {
                lock.remove_file(&folder);
                bail!(
                    "a restore into {path:?} was interrupted; empty the directory, and restore again"
                )
            }
            Ok(lock) => Ok(Self { path, folder, lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "the data directory {path:?} is in use by another process; \
                 stop that one, or choose another directory with --data-dir"
            ),
            Err(TryLockError::Error(error)) => {
                bail!("cannot lock the data directory {path:?}: {error}")
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The core's files, with their sizes.
    pub fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut files = Vec::new();
        for name in self.folder.names()? {
            if let Some(file) = FileName::parse(&name) {
                files.push((file, self.folder.size_bytes(&name)?));
            }
        }
        Ok(files)
    }

    /// For reading.
    pub fn open_file(&self, file: FileName) -> io::Result<File> {
        self.folder.open(&file.to_string(), OFlags::RDONLY)
    }

    /// Fails if it exists.
    #[cfg(feature = "cli")]
    pub fn create_file(&self, name: &str) -> io::Result<File> {
        self.folder.create_new(name)
    }

    #[cfg(feature = "cli")]
    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        self.folder.remove(name)
    }

    /// All of a file that the host keeps beside the core's.
    #[cfg(feature = "http")]
    pub fn read_own(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.folder.open(name, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Writes such a file, for its owner alone to read. A power cut leaves the old or the new.
    #[cfg(feature = "http")]
    pub fn replace_own(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let temporary = format!("{name}.new");
        let mut file = self.folder.create(&temporary)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        self.folder.rename(&temporary, name)?;
        self.folder.sync()
    }

    /// While it is, no process opens the directory. That holds through a power cut, and the names of
    /// the files from before are durable first.
    #[cfg(feature = "cli")]
    pub fn set_incomplete(&self, is_incomplete: bool) -> io::Result<()> {
        self.folder.handle().sync_all()?;
        match is_incomplete {
            true => drop(self.folder.create_new(INCOMPLETE)?),
            false => self.folder.remove(INCOMPLETE)?,
        }
        self.folder.handle().sync_all()
    }

    /// The space that an ordinary user may still take. Where that is unknown, publishers wait only
    /// once a write has found the disk full.
    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        match rustix::fs::fstatvfs(self.folder.handle()) {
            Ok(stats) if stats.f_blocks > 0 => Ok(stats.f_bavail.saturating_mul(stats.f_frsize)),
            Ok(_) | Err(Errno::NOSYS) => Ok(UNKNOWN_FREE_BYTES),
            Err(error) => Err(error.into()),
        }
    }

    /// Keeps every file as it is in a new subdirectory, which it returns.
    pub fn back_up_files(&self) -> io::Result<PathBuf> {
        let files: Vec<_> = self.list()?.into_iter().map(|(file, _)| file).collect();
        Ok(self.path.join(damaged_files::keep_all(&self.folder, &files)?))
    }

    /// What went wrong here, and what to do about it.
    pub fn explain(&self, failure: &Failure) -> anyhow::Error {
        let advice = match failure {
            Failure::Corrupt(_) => &format!(
                "Nothing was changed. Restore a backup, or save all that is intact with \
                 `leveret repair --data-dir {self}`"
            ),
            Failure::NewerFormat { .. } => "Nothing was changed. Run the release that wrote it",
            Failure::ClusterMember => &format!(
                "Nothing was changed. Start it with its cluster flags or, if the majority is lost \
                 for good, make it a single node's with `leveret cluster recover --data-dir {self}`"
            ),
            _ => "Put the disk right, then start again: recovery keeps all that was confirmed",
        };
        anyhow!("data directory {self}: {failure}. {advice}")
    }
}

impl fmt::Display for DataDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.path)
    }
}

/// A directory whose own name is lost in a power cut takes every confirmed message with it.
fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    create_durably(parent)?;
    match DirBuilder::new().mode(PRIVATE).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(parent)?.sync_all(),
    }
}
