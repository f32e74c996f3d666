//! A confirm follows the sync that covers its message, whether or not a crash comes to prove it.
//! While one batch of the journal is unsynced, the next keeps filling.

use leveret_core::wire::Method;
use leveret_core::{DiskRequest, FileKind, FileName, QueueEvent};

use super::{Checker, Output, Seen, about};
use crate::model::Model;
use crate::recording::{JournalEnd, What};
use crate::violation::{Verdict, broken};

/// Where the first batch of a journal begins.
const HEADER_BYTES: u64 = 64;

#[derive(Default)]
pub(super) struct Syncs {
    written: JournalEnd,
    synced: JournalEnd,
    /// Where the journal ends, and whether this broker has written the batch that ends there.
    end: Option<(JournalEnd, bool)>,
}

impl Checker<'_> for Syncs {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Booted(_) | What::Crashed) => self.end = None,
            Seen::Event(&What::Journal(end)) => {
                let is_cut = self.end.is_some() && end.1 > HEADER_BYTES;
                // A checkpoint ends its journal whenever it is ready.
                if let Some((last, true)) = self.end.replace((end, is_cut))
                    && last.0 == end.0
                    && self.synced < last
                {
                    let promise = "No batch ends while the one before is unsynced";
                    broken!("syncs", promise, "one did while {last:?} was unsynced");
                }
            }
            Seen::Event(What::Disk(done)) if done.error.is_none() => match &done.request {
                // The header of the next journal is written while this one is still in use.
                DiskRequest::Write { file, offset: offset @ 1.., parts }
                    if file.kind() == FileKind::Journal =>
                {
                    let size_bytes: usize = parts.iter().map(|part| part.len()).sum();
                    self.written = (number(*file), offset + size_bytes as u64);
                }
                DiskRequest::Sync(file)
                    if (file.kind(), number(*file)) == (FileKind::Journal, self.written.0) =>
                {
                    self.synced = self.written;
                }
                _ => {}
            },
            Seen::QueueEvent { queue, event: QueueEvent::Commit(end) }
                if model.journal.snapshot_at(self.synced).and_then(|it| it.stream_end(queue))
                    < Some(end) =>
            {
                let name = &model.queue(queue).name;
                broken!(
                    "syncs",
                    "A stream shows only what is synced",
                    "{name:?} showed all below {end}"
                );
            }
            Seen::Output(&Output { channel: Some(channel), item, .. }) => {
                let Some(Method::BasicAck(ack)) = item.method() else { return Ok(()) };
                let confirmed =
                    model.channel(channel).publisher.to_confirm.get(..ack.delivery_tag as usize);
                let safe =
                    model.journal.snapshot_at(self.synced).map_or(0, |snapshot| snapshot.messages);
                let mut recent =
                    confirmed.into_iter().flatten().rev().take_while(|&&id| id >= safe);
                if let Some(&id) =
                    recent.clone().find(|&&id| model.message(id).stored_original >= Some(safe))
                {
                    let promise = "A duplicate's confirm follows the sync of its original";
                    return about(("syncs", promise), model, id, "was confirmed before");
                }
                if let Some(&id) = recent.find(|&&id| model.message(id).is_stored) {
                    return about(
                        ("syncs", "A confirm follows the sync of its message"),
                        model,
                        id,
                        "was confirmed before",
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// A file's name begins with its number.
fn number(file: FileName) -> u64 {
    file.to_string().split('.').next().and_then(|it| it.parse().ok()).expect("a number")
}
