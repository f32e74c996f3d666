//! Files by their names within an open directory, wherever that is moved to.
//!
//! When root works in another user's directory, as in `sudo leveret repair`, new files go to that
//! user. That user can also plant links there, so root then follows none.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy)]
struct Owner {
    user: u32,
    group: u32,
}

#[derive(Debug)]
pub(super) struct Folder {
    handle: File,
    /// Set if this process is root and the directory is another user's.
    owner: Option<Owner>,
}

impl Folder {
    pub fn at(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let metadata = handle.metadata()?;
        let owner = Owner { user: metadata.uid(), group: metadata.gid() };
        let is_for_another = rustix::process::geteuid().is_root() && owner.user != 0;
        Ok(Self { handle, owner: is_for_another.then_some(owner) })
    }

    pub fn handle(&self) -> &File {
        &self.handle
    }

    /// Every name that is text.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.handle)? {
            names.extend(entry?.file_name().to_str().ok().map(String::from));
        }
        Ok(names)
    }

    pub fn size_bytes(&self, name: &str) -> io::Result<u64> {
        Ok(rustix::fs::statat(&self.handle, name, AtFlags::empty())?.st_size.unsigned_abs())
    }

    /// Opens a regular file that exists.
    pub fn open(&self, name: &str, mut flags: OFlags) -> io::Result<File> {
        if self.owner.is_some() {
            flags |= OFlags::NOFOLLOW;
        }
        // Opening a pipe would otherwise wait for its other end.
        let file = match self.open_any(name, flags | OFlags::NONBLOCK, Mode::empty()) {
            Err(Errno::LOOP) => return Err(io::Error::other(format!("{name} is a symbolic link"))),
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other(format!("{name} is not a regular file")));
        }
        let is_foreign = self.owner.is_some_and(|owner| owner.user != metadata.uid());
        if is_foreign && metadata.nlink() > 1 && flags.contains(OFlags::RDWR) {
            return Err(io::Error::other(format!("{name} is a hard link to another user's file")));
        }
        Ok(file)
    }

    /// Makes a file that only its owner can read. It fails on any name that is taken, even by a link.
    pub fn create_new(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = self.open_any(name, flags, Mode::RUSR | Mode::WUSR)?;
        self.give_to_owner(&file)?;
        Ok(file)
    }

    /// Makes an empty file, in place of whatever has its name.
    pub fn create(&self, name: &str) -> io::Result<File> {
        match self.create_new(name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.remove(name)?;
                self.create_new(name)
            }
            created => created,
        }
    }

    pub fn create_folder(&self, name: &str) -> io::Result<Self> {
        rustix::fs::mkdirat(&self.handle, name, Mode::RWXU)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let handle = self.open_any(name, flags, Mode::empty())?;
        self.give_to_owner(&handle)?;
        Ok(Self { handle, owner: self.owner })
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    /// Gives a file a second name, in `folder`.
    pub fn link(&self, name: &str, folder: &Self, new_name: &str) -> io::Result<()> {
        Ok(rustix::fs::linkat(&self.handle, name, &folder.handle, new_name, AtFlags::empty())?)
    }

    pub fn is_same_file(&self, name: &str, other: &str) -> io::Result<bool> {
        let inode = |name| {
            rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW).map(|it| it.st_ino)
        };
        Ok(inode(name)? == inode(other)?)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn open_any(&self, name: &str, flags: OFlags, mode: Mode) -> Result<File, Errno> {
        rustix::fs::openat(&self.handle, name, flags | OFlags::CLOEXEC, mode).map(File::from)
    }

    fn give_to_owner(&self, file: &File) -> io::Result<()> {
        let Some(Owner { user, group }) = self.owner else { return Ok(()) };
        match fchown(file, Some(user), Some(group)) {
            // Root in a container or on NFS may not be able to, and then stays the only user.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::Unsupported
                ) =>
            {
                Ok(())
            }
            result => result,
        }
    }
}
