//! The broker knows how much of the disk is free, and lets no message in while that is at its
//! limit.

use leveret_core::manage::Answer;
use leveret_core::{DiskRequest, FileKind};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::{DiskOperation, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "disk-space";

/// How long the broker may take to measure the disk again.
const GRACE_MS: u64 = 2_100;

#[derive(Default)]
pub(super) struct DiskSpace {
    measured_bytes: u64,
    /// The broker has been idle since that measurement, so no earlier write is still pending.
    has_been_idle: bool,
    has_failed_write: bool,
    /// What has been written to the journal since that idle moment, and when the first of it was.
    spent_bytes: u64,
    spent_since_ms: Option<u64>,
}

impl Checker<'_> for DiskSpace {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Some(storage) = &model.config().storage else { return Ok(()) };
        let free_bytes = self.measured_bytes.saturating_sub(self.spent_bytes);
        match *seen {
            Seen::Event(&What::FreeSpace(measured_bytes)) => {
                let has_failed_write = self.has_failed_write;
                *self = Self { measured_bytes, has_failed_write, ..Self::default() };
            }
            Seen::Event(What::Died(_)) => {
                *self = Self { measured_bytes: self.measured_bytes, ..Self::default() }
            }
            Seen::Event(What::Disk(done)) => self.follow(done, model.now_ms()),
            Seen::Idle(_) => {
                self.has_been_idle |= !self.has_failed_write;
                if let Some(ms) = self.spent_since_ms.filter(|ms| ms + GRACE_MS < model.now_ms()) {
                    broken!(NAME, "A disk that is written to is measured", "not since {ms} ms");
                }
            }
            Seen::Admitted { conn, .. } if model.connection(conn).has_hung_up => {}
            Seen::Admitted { conn, size_bytes }
                if free_bytes < storage.free_limit_bytes + size_bytes as u64 =>
            {
                broken!(
                    NAME,
                    "Publishers wait rather than use the last of the disk",
                    "{} sent {size_bytes} bytes with {free_bytes} free",
                    model.recording().label(conn, 0)
                );
            }
            Seen::AdminAnswer { answer: Ok(Answer::Overview(actual)), .. } => {
                // No run writes this much between two measurements.
                let plausible = free_bytes.saturating_sub(1 << 30)..=free_bytes;
                if let Some(bytes) = actual.disk_free_bytes.filter(|it| !plausible.contains(it)) {
                    let promise = "Reported free space is what was measured, less what was written";
                    broken!(NAME, promise, "it is {bytes} bytes, against {free_bytes}");
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl DiskSpace {
    fn follow(&mut self, done: &DiskOperation, now_ms: u64) {
        let DiskRequest::Write { file, offset, parts } = &done.request else { return };
        // A journal's header is not counted.
        if file.kind() != FileKind::Journal || *offset == 0 {
            return;
        }
        self.has_failed_write = done.error.is_some();
        if self.has_been_idle && !self.has_failed_write {
            self.spent_bytes += parts.iter().map(|part| part.len() as u64).sum::<u64>();
            self.spent_since_ms.get_or_insert(now_ms);
        }
    }
}
