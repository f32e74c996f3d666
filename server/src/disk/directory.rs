//! A data directory that this process alone is using.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use leveret_core::{Failure, FileName};

const PRIVATE: u32 = 0o700;

/// The lock is on the directory itself, so taking it writes nothing and a crash leaves none behind.
#[derive(Debug)]
pub(crate) struct DataDirectory {
    path: PathBuf,
    handle: File,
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
        Self::open(path)
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let path = path::absolute(path)?;
        let context = || format!("cannot open the data directory {path:?}");
        let is_directory = fs::metadata(&path).with_context(context)?.is_dir();
        ensure!(is_directory, "{path:?} is not a directory; name one with --data-dir");
        let handle = File::open(&path).with_context(context)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle }),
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

    pub(super) fn path_of(&self, file: FileName) -> PathBuf {
        self.path.join(file.to_string())
    }

    /// The core's files, with their sizes.
    pub fn list(&self) -> io::Result<Vec<(FileName, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            if let Some(file) = entry?.file_name().to_str().and_then(FileName::parse) {
                files.push((file, fs::metadata(self.path_of(file))?.len()));
            }
        }
        Ok(files)
    }

    /// The space that an ordinary user may still take.
    pub(super) fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.handle)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    /// Links every file into a new subdirectory, which it returns. That takes no space, and keeps
    /// the files as they are as long as they are only deleted and never written.
    pub fn keep_aside(&self) -> io::Result<PathBuf> {
        let mut candidates = (1..).map(|number| self.path.join(format!("before-repair-{number}")));
        let aside = candidates.find(|path| !path.exists()).expect("numbers do not run out");
        DirBuilder::new().mode(PRIVATE).create(&aside)?;
        for (file, _) in self.list()? {
            fs::hard_link(self.path_of(file), aside.join(file.to_string()))?;
        }
        File::open(&aside)?.sync_all()?;
        self.sync()?;
        Ok(aside)
    }

    /// What went wrong here, and what to do about it.
    pub fn explain(&self, failure: &Failure) -> anyhow::Error {
        let advice = match failure {
            Failure::Corrupt(_) => &format!(
                "Nothing was changed. Restore a backup, or save all that is intact with \
                 `leveret repair --data-dir {self}`"
            ),
            Failure::NewerFormat { .. } => "Nothing was changed. Run the release that wrote it",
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
