//! Which files make a backup, and keeping them for as long as the host copies them.
//!
//! A backup is what a power cut would leave: the last checkpoint, the pages that it names, and the
//! journals up to the last commit. None of those bytes changes, so only deletes must wait.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::host::manage::BackupFile;
use crate::host::{FileKind, FileName};
use crate::marks::Mark;

#[derive(Debug, Default)]
pub(super) struct Backups {
    /// The files that each backup under way is made of.
    running: BTreeMap<u64, BTreeSet<FileName>>,
    /// Those that nothing else needs any more.
    obsolete: Vec<FileName>,
}

impl Backups {
    pub fn len(&self) -> usize {
        self.running.len()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.running.contains_key(&id)
    }

    /// `recoverable` is all that a start would read, and the journal is committed up to `end`. Returns
    /// `None` if the checkpoint has no mirror.
    ///
    /// Only the mirror is kept, and can serve for both copies. An old checkpoint that outlived the journals
    /// after it could mislead a repair.
    pub fn begin(
        &mut self,
        id: u64,
        recoverable: &BTreeSet<FileName>,
        (journal, end): (FileName, u64),
    ) -> Option<Vec<BackupFile>> {
        let mirror = *recoverable.iter().find(|it| it.kind == FileKind::Mirror)?;
        let files = recoverable.iter().filter(|&&it| it.kind != FileKind::Journal || it <= journal);
        let files = Vec::from_iter(files.map(|&name| BackupFile {
            name,
            source: if name.kind == FileKind::Checkpoint { mirror } else { name },
            len: (name == journal).then_some(end),
        }));
        self.running.insert(id, files.iter().map(|it| it.source).collect());
        Some(files)
    }

    /// Returns the files that may be deleted now.
    pub fn end(&mut self, id: u64) -> Vec<FileName> {
        self.running.remove(&id);
        let obsolete = core::mem::take(&mut self.obsolete);
        self.spare(obsolete)
    }

    /// Takes those that a backup needs out of files that are about to be deleted.
    pub fn spare(&mut self, mut files: Vec<FileName>) -> Vec<FileName> {
        let is_needed = |file: &mut FileName| self.running.values().any(|it| it.contains(file));
        for file in files.extract_if(.., is_needed) {
            Mark::DeleteHeldForBackup.hit();
            self.obsolete.push(file);
        }
        files
    }
}
