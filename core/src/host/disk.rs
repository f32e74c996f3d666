//! Disk requests and their replies.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What a file in the data directory is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// Changes since a checkpoint. Confirms wait for these files, so give them a thread.
    Journal,
    /// Messages.
    Pages,
    /// All that was durable at one moment.
    Checkpoint,
    /// A checkpoint that is still being written.
    Draft,
    /// A second copy of a checkpoint, for a repair.
    Mirror,
    /// A part of the Raft log. Only a member of a cluster has these, and its broker never sees them.
    Log,
    /// A file that a member is copying from another.
    Copy,
}

impl FileKind {
    const ALL: [Self; 7] = [
        Self::Journal,
        Self::Pages,
        Self::Checkpoint,
        Self::Draft,
        Self::Mirror,
        Self::Log,
        Self::Copy,
    ];

    fn extension(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Pages => "pages",
            Self::Checkpoint => "checkpoint",
            Self::Draft => "draft",
            Self::Mirror => "mirror",
            Self::Log => "raft",
            Self::Copy => "copy",
        }
    }

    #[doc(hidden)]
    pub fn file(self, number: u64) -> FileName {
        FileName { kind: self, number }
    }
}

/// A file in the data directory. `Display` gives its name there, such as `00000007.journal`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileName {
    pub(crate) kind: FileKind,
    pub(crate) number: u64,
}

impl FileName {
    /// The file that `name` stands for, or `None` if the name is not one of the core's.
    pub fn parse(name: &str) -> Option<Self> {
        let (number, extension) = name.split_once('.')?;
        let kind = FileKind::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        let file = kind.file(number.parse::<i64>().ok()?.try_into().ok()?);
        (alloc::format!("{file}") == name).then_some(file)
    }

    /// What the file is for.
    pub fn kind(self) -> FileKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn number(self) -> u64 {
        self.number
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08}.{}", self.number, self.kind.extension())
    }
}

impl Serialize for FileName {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for FileName {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(<&str>::deserialize(from)?)
            .ok_or_else(|| serde::de::Error::custom("not the name of a data file"))
    }
}

/// One operation in the data directory. Operations on one file must happen in the order asked;
/// others may happen in any order. Each is answered with [`DiskReply::Done`] unless it says
/// otherwise.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DiskRequest {
    /// Answer with [`DiskReply::Files`].
    List,
    /// Answer with [`DiskReply::FreeBytes`].
    MeasureSpace,
    /// Make an empty file, or empty an existing one.
    Create(FileName),
    /// Write all of `parts`, end to end, from `offset`. After a failure any of it may be written.
    Write { file: FileName, offset: u64, parts: Vec<Bytes> },
    /// Cut the file off after `len` bytes.
    Truncate { file: FileName, len: u64 },
    /// Make the file's contents and size survive a power cut, as `fdatasync` does.
    Sync(FileName),
    /// Answer with [`DiskReply::Data`], which is shorter than `len` only at the end of the file,
    /// or with [`DiskReply::Unreadable`].
    Read { file: FileName, offset: u64, len: usize },
    /// As `Read`, after one went wrong. The bytes should come from the medium and not from a cache.
    Reread { file: FileName, offset: u64, len: usize },
    /// Keep this damaged file for a person to look at, under a name that [`FileName::parse`] does
    /// not accept. The file itself stays in use. It may be asked for more than once.
    SetAside(FileName),
    /// Rename atomically.
    Rename { from: FileName, to: FileName },
    /// Remove a file.
    Delete(FileName),
    /// Make every finished create, rename and delete survive a power cut.
    SyncDirectory,
}

impl DiskRequest {
    /// The file within which this request is ordered.
    pub fn file(&self) -> Option<FileName> {
        match *self {
            Self::List | Self::MeasureSpace | Self::SyncDirectory => None,
            Self::Create(file)
            | Self::Write { file, .. }
            | Self::Truncate { file, .. }
            | Self::Sync(file)
            | Self::Read { file, .. }
            | Self::Reread { file, .. }
            | Self::SetAside(file)
            | Self::Rename { from: file, .. }
            | Self::Delete(file) => Some(file),
        }
    }
}

impl fmt::Display for DiskRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List => f.write_str("list the directory"),
            Self::MeasureSpace => f.write_str("measure the free space"),
            Self::Create(file) => write!(f, "create {file}"),
            Self::Write { file, offset, parts } => {
                let len: usize = parts.iter().map(Bytes::len).sum();
                write!(f, "write {len} bytes to {file} at offset {offset}")
            }
            Self::Truncate { file, len } => write!(f, "truncate {file} to {len} bytes"),
            Self::Sync(file) => write!(f, "sync {file}"),
            Self::Read { file, offset, len } => {
                write!(f, "read {len} bytes of {file} at offset {offset}")
            }
            Self::Reread { file, offset, len } => {
                write!(f, "read {len} bytes of {file} at offset {offset} again")
            }
            Self::SetAside(file) => write!(f, "set {file} aside"),
            Self::Rename { from, to } => write!(f, "rename {from} to {to}"),
            Self::Delete(file) => write!(f, "delete {file}"),
            Self::SyncDirectory => f.write_str("sync the directory"),
        }
    }
}

/// The result of a [`DiskRequest`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DiskReply {
    /// It worked.
    Done,
    /// Each file whose name [`FileName::parse`] accepts, with its size in bytes, in any order.
    Files(Vec<(FileName, u64)>),
    /// How much more the broker may write to this file system.
    FreeBytes(u64),
    /// What was read. The core keeps the buffer, so it should have no spare capacity.
    Data(Bytes),
    /// It failed for lack of space or quota. The core tries again, unless it was a sync.
    Full,
    /// It failed for this other reason. The broker stops.
    Failed(String),
    /// As `Data`, but the medium could not deliver some of the bytes, which are zeros here. The
    /// core tries again, and then treats them as damaged.
    Unreadable(Bytes),
}
