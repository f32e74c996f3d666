//! The Raft log: its entries in memory, and its segments on disk.

mod damage;
mod entries;
mod format;
mod load;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use damage::Damage;
pub(crate) use entries::{Entries, Entry};
pub(crate) use format::{Identity, Vote};
pub(crate) use load::{Load, Payloads};
pub(crate) use reader::{Found, Reader};
pub(crate) use writer::{Log, Writer};
