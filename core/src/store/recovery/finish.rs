//! The end of recovery: building the [`Store`], with the writes that must precede all others.

use alloc::vec::Vec;

use super::Recovery;
use super::batch_applier::StoredBatch;
use super::directory::MAX_FILE_NUMBER;
use crate::host::DiskRequest::{Delete, Sync, SyncDirectory, Truncate, Write};
use crate::host::{Action, Event, FileKind, FileName, StartMode};
use crate::memory::Meter;
use crate::store::background::{Background, Milestone};
use crate::store::batch::Location;
use crate::store::checkpoint::Checkpoints;
use crate::store::file_header::VERSION;
use crate::store::journal::Journal;
use crate::store::page_files::PageFiles;
use crate::store::pipeline::Step;
use crate::store::{Parts, Store};

impl Recovery {
    pub fn finish(mut self, meter: &Meter, memory_limit_bytes: usize) -> Store {
        let is_restart = self.config.mode == StartMode::Serve && !self.is_new();
        // An upgrade writes to no old file, so until its checkpoint is installed nothing has changed.
        let continues_journal = is_restart && self.version == VERSION;
        if is_restart && !continues_journal {
            self.applier.events.push_back(Event::Upgrading { from: self.version, to: VERSION });
        }
        self.disk.actions.extend(self.applier.events.drain(..).map(Action::Log));

        let mut current = self.files_read.clone();
        current.retain(|&file| self.directory.contains(file));
        let mut unused: Vec<_> = self.directory.files().filter(|&it| !self.needs(it)).collect();
        // Other starts delete nothing before their first checkpoint. If one is interrupted, the next
        // must find the same files.
        if !is_restart {
            current.append(&mut unused);
        }

        let no_journal = Location { salt: self.salt, file: FileKind::Journal.file(0), offset: 0 };
        let mut journal = Journal::new(
            self.end.unwrap_or(no_journal),
            self.starts.log_indexes,
            self.applier.totals(),
            meter,
        );
        if continues_journal {
            self.make_tail_durable(&mut journal);
        }
        let page_files = self.page_files();
        let parts = Parts {
            journal,
            background: self.first_background_steps(&current, unused),
            checkpoints: Checkpoints::new(
                current,
                page_files.names(),
                !continues_journal,
                &self.config,
                memory_limit_bytes,
                self.salt,
            ),
            page_files,
            disk: self.disk.with_other_senders(),
        };
        let mut store = Store::new(parts, self.config, meter);
        self.damaged_lists.into_iter().for_each(|extent| _ = store.set_aside(extent));
        store
    }

    fn needs(&self, file: FileName) -> bool {
        match file.kind {
            // Damage may have destroyed the record that stored lists need a file.
            FileKind::Pages => {
                self.config.mode != StartMode::Serve
                    || self.applier.page_files().contains(&file.number)
            }
            _ => self.files_read.contains(&file),
        }
    }

    fn page_files(&self) -> PageFiles {
        let files =
            self.directory.files().filter(|&it| it.kind == FileKind::Pages && self.needs(it));
        let sizes = files.filter_map(|it| Some((it.number, self.directory.size_bytes(it)?)));
        PageFiles::new(sizes, self.config.page_file_bytes, self.salt)
    }

    fn make_tail_durable(&mut self, journal: &mut Journal) {
        // The last batch may be in the page cache alone, and must be durable before anything is
        // built on it. If its sync failed, the kernel has marked it clean, so it is written again.
        if let Some(StoredBatch { file, offset, bytes, .. }) = self.last_batch.take() {
            let write = Write { file, offset, parts: [bytes].into() };
            journal.pipeline.push(Step::new([write, Sync(file)]));
        }
        // A torn tail is truncated before anything is written over it. A second torn write could
        // otherwise complete the batch that this recovery has discarded.
        if let Some(Location { file, offset, .. }) = self.end
            && self.directory.size_bytes(file).is_some_and(|size_bytes| offset < size_bytes)
        {
            journal.pipeline.push(Step::new([Truncate { file, len: offset }, Sync(file)]));
        }
    }

    /// `current` starts with the checkpoint, unless `unused` is empty.
    fn first_background_steps(
        &self,
        current: &[FileName],
        mut unused: Vec<FileName>,
    ) -> Background {
        // A new file must not get the number of a missing one.
        let referred_to = self.applier.page_files().range(..MAX_FILE_NUMBER / 2).copied();
        let numbers = self.directory.files().map(|file| file.number).chain(referred_to);
        let mut background = Background::new(numbers.max().unwrap_or(self.starts.file_numbers));
        // The mirror of an unfinished checkpoint must be deleted before the journal continues, or a
        // repair could take it for the newest state.
        let is_unfinished =
            |file: &mut FileName| file.kind == FileKind::Mirror && file.number > current[0].number;
        let deletes: Vec<_> = unused.extract_if(.., is_unfinished).map(Delete).collect();
        if !deletes.is_empty() {
            background.push(Step::new(deletes));
        }
        // After a kill, the name of the checkpoint that was read may not be durable yet.
        background.push(Step::new([SyncDirectory]).reaching(Milestone::NamesSynced));
        background.delete(unused);
        background
    }
}
