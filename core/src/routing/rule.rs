//! The part of a binding that is matched against messages.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::wire::{OwnedTable, Table};

/// A binding's key and arguments. With the source and the destination, they identify the binding.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rule {
    pub key: Box<[u8]>,
    /// Sorted by name, so that the order in which a client wrote them does not matter.
    pub arguments: OwnedTable,
}

impl Rule {
    pub fn new(key: &[u8], arguments: Table) -> Self {
        let mut entries: Vec<_> = arguments.iter().collect();
        entries.sort_by_key(|&(name, _)| name);
        Self { key: key.into(), arguments: entries.into_iter().collect() }
    }
}
