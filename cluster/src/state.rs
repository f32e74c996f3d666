//! The entries of the log, and the state that they build.

use std::collections::BTreeMap;

use bytes::Bytes;
use crc32fast::Hasher;
use leveret_core::FileName;
use serde::{Deserialize, Serialize};

use crate::StoredFile;
use crate::membership::Membership;

/// What an entry does. The order of the variants is part of the log's format and of the protocol.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Raft's first entry of a term.
    Nothing,
    Create(FileName),
    /// The bytes, its *payload*, travel and are stored beside it. `wall_ms` is the broker's wall clock.
    Append {
        file: FileName,
        len: u64,
        checksum: u32,
        wall_ms: u64,
    },
    /// Only the journal of a directory that a single node has left can need this. The file gets a new id.
    Truncate {
        file: FileName,
        len: u64,
        checksum: u32,
    },
    Rename {
        from: FileName,
        to: FileName,
    },
    Delete(FileName),
    Members(Box<Membership>),
    /// The cluster's first broker is ready.
    Started,
    /// The leader's broker has stopped, so the next need not wait for the end of its lease.
    Resign,
}

impl Change {
    pub fn payload_bytes(&self) -> u64 {
        if let Self::Append { len, .. } = self { *len } else { 0 }
    }

    pub fn has_payload(&self, bytes: &[u8]) -> bool {
        match *self {
            Self::Append { len, checksum, .. } => {
                bytes.len() as u64 == len && crc32fast::hash(bytes) == checksum
            }
            _ => bytes.is_empty(),
        }
    }

    /// Takes its payload from the front of `data`. `None` if that is short or damaged.
    pub fn take_payload(&self, data: &mut Bytes) -> Option<Bytes> {
        let len = usize::try_from(self.payload_bytes()).ok().filter(|&len| len <= data.len())?;
        Some(data.split_to(len)).filter(|payload| self.has_payload(payload))
    }
}

/// The broker's files.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Files(BTreeMap<FileName, StoredFile>);

impl Files {
    pub fn iter(&self) -> impl Iterator<Item = StoredFile> {
        self.0.values().copied()
    }

    pub fn by_name(&self, name: FileName) -> Option<StoredFile> {
        self.0.get(&name).copied()
    }

    pub fn by_id(&self, id: u64) -> Option<StoredFile> {
        self.iter().find(|it| it.id == id)
    }

    pub fn insert(&mut self, file: StoredFile) {
        self.0.insert(file.name, file);
    }

    /// A file's id is the index of the entry that made it.
    pub fn apply(&mut self, index: u64, change: &Change) {
        match *change {
            Change::Create(name) => {
                self.insert(StoredFile { name, id: index, len: 0, checksum: 0 })
            }
            Change::Truncate { file: name, len, checksum } => {
                self.insert(StoredFile { name, id: index, len, checksum })
            }
            Change::Append { file, len, checksum, .. } => {
                let file = self.0.get_mut(&file).expect("a leader appends to files that exist");
                let mut whole = Hasher::new_with_initial_len(file.checksum, file.len);
                whole.combine(&Hasher::new_with_initial_len(checksum, len));
                (file.len, file.checksum) = (file.len + len, whole.finalize());
            }
            Change::Rename { from, to } => {
                let file = self.0.remove(&from).expect("a leader renames files that exist");
                self.insert(StoredFile { name: to, ..file });
            }
            Change::Delete(file) => _ = self.0.remove(&file),
            Change::Nothing | Change::Members(_) | Change::Started | Change::Resign => {}
        }
    }
}

/// All that the entries up to `index` have done. With the bytes of the files, it is Raft's snapshot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub index: u64,
    pub term: u64,
    pub membership: Membership,
    pub files: Files,
    pub has_started: bool,
}

impl State {
    pub fn apply(&mut self, term: u64, change: &Change) {
        (self.index, self.term) = (self.index + 1, term);
        match change {
            Change::Members(membership) => self.membership = (**membership).clone(),
            Change::Started => self.has_started = true,
            change => self.files.apply(self.index, change),
        }
    }
}
