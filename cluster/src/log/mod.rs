//! The Raft log: its entries in memory, and its segments on disk.

mod entries;
mod format;
mod load;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt;

pub(crate) use entries::{Entries, Entry};
pub(crate) use format::{Identity, Vote};
use leveret_core::FileName;
pub(crate) use load::{Load, Payloads};
pub(crate) use reader::{Found, Reader};
pub(crate) use writer::Writer;

use crate::state::State;

/// A log that is ready for use.
#[derive(Debug)]
pub(crate) struct Log {
    pub entries: Entries,
    pub writer: Writer,
    /// The state up to which the broker's files are synced.
    pub synced: State,
}

/// The log lacks something that this node has promised to keep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Damage {
    pub file: Option<FileName>,
    pub cause: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file {
            Some(file) => write!(f, "in {file}, {}", self.cause),
            None => f.write_str(self.cause),
        }
    }
}
