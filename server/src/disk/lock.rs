//! Keeping other processes out of a data directory.
//!
//! Two things are locked. The directory itself is what the first release locks. Its lock is local to
//! one machine, so a regular file is locked too, which NFS passes on to its server.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::time::SystemTime;

use rustix::fs::{AtFlags, OFlags, fstat, statat, unlinkat};

use super::folder::Folder;

const NAME: &str = "lock";

/// What a process means to do in the directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It creates nothing, so the directory may be read-only.
    Read,
    Write,
}

#[derive(Debug)]
pub(super) struct Lock {
    /// A reader does without if there is none, since then no writer is at work.
    file: Option<File>,
    purpose: Purpose,
    /// This process made the file, and so removes it.
    is_own: bool,
}

impl Lock {
    pub fn take(folder: &Folder, purpose: Purpose) -> Result<Self, TryLockError> {
        folder.handle().try_lock()?;
        loop {
            let lock = Self::open(folder, purpose).map_err(TryLockError::Error)?;
            let Some(file) = &lock.file else { return Ok(lock) };
            match purpose {
                Purpose::Read => file.try_lock_shared()?,
                Purpose::Write => file.try_lock()?,
            }
            // Its last holder may have removed it since it was opened.
            if is_named(folder, file).map_err(TryLockError::Error)? {
                return Ok(lock);
            }
        }
    }

    fn open(folder: &Folder, purpose: Purpose) -> io::Result<Self> {
        let access = if purpose == Purpose::Read { OFlags::RDONLY } else { OFlags::RDWR };
        loop {
            let (file, is_own) = match folder.open(NAME, access | OFlags::NOFOLLOW) {
                Ok(file) => (Some(file), false),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if purpose == Purpose::Read => (None, false),
                Err(_) => match folder.create_new(NAME) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                    created => (Some(created?), true),
                },
            };
            return Ok(Self { file, purpose, is_own });
        }
    }

    /// Writes and syncs a timestamp, which shows whether the device works at all.
    pub fn probe_device(&self) -> io::Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| self.purpose == Purpose::Write) else {
            return Ok(());
        };
        file.set_modified(SystemTime::now())?;
        file.sync_all()
    }

    /// Leaves the directory with the files that it had. The lock is held until this is dropped.
    pub fn remove_file(&self, folder: &Folder) {
        if self.is_own && self.file.iter().any(|file| is_named(folder, file).unwrap_or(false)) {
            // A file that stays keeps nobody out.
            _ = unlinkat(folder.handle(), NAME, AtFlags::empty());
        }
    }
}

fn is_named(folder: &Folder, file: &File) -> io::Result<bool> {
    match statat(folder.handle(), NAME, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(named) => Ok(named.st_ino == fstat(file)?.st_ino),
        Err(rustix::io::Errno::NOENT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
