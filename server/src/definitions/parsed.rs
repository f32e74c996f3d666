//! A file of definitions, once it has been read.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::Secret;
use leveret_core::manage::Definition;

use super::read;
use super::remarks::Remarks;

/// What a file of definitions holds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parsed {
    pub(super) definitions: Vec<Definition>,
    /// A sentence for each thing that Leveret cannot take.
    pub(super) skipped: Remarks,
    /// A sentence for each thing that it takes in another form, or with another effect.
    pub(super) notes: Remarks,
    /// Whether a broker wrote it.
    pub(super) is_export: bool,
    pub(super) is_from_lavinmq: bool,
    /// By vhost.
    pub(super) vhost_flags: BTreeMap<String, read::VhostFlags>,
    /// By user. Their hashes have a new salt each time that the file is read.
    pub(super) plain_passwords: BTreeMap<String, Secret>,
    /// The users whose hash is of a kind that Leveret lacks.
    pub(super) unreadable_passwords: BTreeSet<String>,
}
