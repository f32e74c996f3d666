//! The broker gives up, or speaks of corruption, only with cause. What it refuses or only checks,
//! it leaves alone, and what corruption costs, it reports exactly.

use std::collections::BTreeSet;

use leveret_core::{DiskRequest, Event, Failure, FileKind, FileName, StartMode};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::{Death, Request, What};
use crate::violation::{Verdict, broken};
use crate::world::NO_SUCH_FILE;

const NAME: &str = "integrity";

#[derive(Default)]
pub(super) struct Integrity {
    is_damaged: bool,
    /// The last start was refused.
    is_refused: bool,
    /// A repair has finished, and the medium has done no harm since.
    is_repaired: bool,
    life: Life,
}

/// What one broker has been through.
#[derive(Default)]
struct Life {
    mode: Option<StartMode>,
    has_met_error: bool,
    /// Among those errors is one that no second try can make good.
    has_met_fatal_error: bool,
    /// The files of which a read has failed, or brought wrong bytes.
    misread_files: BTreeSet<FileName>,
    /// The damaged files of pages that it has yet to set aside.
    to_set_aside: BTreeSet<FileName>,
    has_written: bool,
    has_reported: bool,
    /// It has truncated this file, and not synced it since.
    unsynced_cut: Option<FileName>,
}

impl Checker<'_> for Integrity {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(what) => return self.follow(what),
            Seen::Loss { queue, touched, count } if touched as u64 != count => {
                broken!(
                    NAME,
                    "Corruption costs only the messages that it touches, and says how many",
                    "{:?} is said to have lost {count} for a page that held {touched}",
                    model.queues[queue].name
                );
            }
            _ => {}
        }
        Ok(())
    }
}

impl Life {
    fn follow_damage(&mut self, done: &Request) -> Verdict {
        use DiskRequest::{Create, Delete, Read, Rename, Reread, SetAside, Write};
        let request = &done.request;
        let is_full = done.error.as_deref() == Some("no space left");
        let may_retry = match request {
            Read { .. } | Reread { .. } => !is_full,
            // A clean stop does not wait for room in the journal.
            Write { file, .. } => is_full && file.kind() != FileKind::Journal,
            Create(_) | Rename { .. } | Delete(_) | SetAside(_) => is_full,
            _ => false,
        };
        self.has_met_fatal_error |= done.error.is_some() && !may_retry;
        match *request {
            Read { file, .. } | Reread { file, .. } if done.is_wrong || done.error.is_some() => {
                self.misread_files.insert(file);
            }
            Reread { file, .. } | SetAside(file)
                if file.kind() == FileKind::Pages && !self.misread_files.contains(&file) =>
            {
                broken!(NAME, "A sound page is not treated as damaged", "it asked to {request}");
            }
            SetAside(file) if done.error.is_none() => _ = self.to_set_aside.remove(&file),
            Delete(file) if self.to_set_aside.contains(&file) => {
                broken!(NAME, "A damaged file is set aside before it goes", "{file} was not");
            }
            _ => {}
        }
        Ok(())
    }
}

impl Integrity {
    fn follow(&mut self, what: &What) -> Verdict {
        let life = &mut self.life;
        match what {
            What::Booted(mode) => *life = Life { mode: Some(*mode), ..Life::default() },
            What::Harm(_) => (self.is_damaged, self.is_repaired) = (true, false),
            What::Died(Death::PowerCut) => self.is_refused = false,
            What::Disk(done) => {
                use DiskRequest::{Create, Delete, Rename, SetAside, Sync, Truncate, Write};
                let request = &done.request;
                life.has_met_error |= done.error.is_some();
                life.follow_damage(done)?;
                life.has_written |= matches!(
                    request,
                    Create(_)
                        | Write { .. }
                        | Truncate { .. }
                        | Rename { .. }
                        | Delete(_)
                        | SetAside(_)
                );
                // A repair has done its work once its checkpoint is in place, even if it is killed then.
                let is_installed = matches!(request, Rename { .. }) && done.error.is_none();
                self.is_refused &= !(is_installed && life.mode == Some(StartMode::Repair));
                // The harm of this needs two torn writes that fit together, which is too rare to wait for.
                match *request {
                    Truncate { file, .. } => life.unsynced_cut = Some(file),
                    Sync(file) => _ = life.unsynced_cut.take_if(|cut| *cut == file),
                    Write { file, .. }
                        if life.unsynced_cut == Some(file) && !life.has_met_error =>
                    {
                        broken!(
                            NAME,
                            "A torn tail is gone for good before it is written over",
                            "it asked to {request}"
                        );
                    }
                    _ => {}
                }
                if done.error.as_deref() == Some(NO_SUCH_FILE) {
                    broken!(NAME, "The broker uses only files that exist", "it tried to {request}");
                } else if life.has_written && life.mode == Some(StartMode::Check) {
                    broken!(NAME, "A check changes nothing", "it asked to {request}");
                }
            }
            What::Log(event)
                if matches!(**event, Event::Corruption(_) | Event::MessagesLost { .. }) =>
            {
                life.has_reported = true;
                if let Event::Corruption(damage) = &**event
                    && life.mode == Some(StartMode::Serve)
                {
                    life.to_set_aside.insert(damage.file);
                }
                return self.require_damage(event);
            }
            What::Failed(failure) => match &**failure {
                Failure::Disk { .. } if life.has_met_fatal_error => {}
                Failure::Corrupt(_) if life.has_written => {
                    broken!(NAME, "A refused directory is left as it was", "it was written to");
                }
                Failure::Corrupt(damage) => {
                    self.is_refused = true;
                    return self.require_damage(damage);
                }
                _ => broken!(NAME, "The broker gives up only with cause", "it said: {failure}"),
            },
            What::Stopped if life.mode != Some(StartMode::Serve) => {
                if self.is_refused && !life.has_reported {
                    broken!(NAME, "A check or a repair finds what a start refused", "one did not");
                }
                self.is_repaired |= life.mode == Some(StartMode::Repair) && life.has_reported;
                self.is_refused &= life.mode == Some(StartMode::Check);
            }
            What::Ready => self.is_refused = false,
            _ => {}
        }
        Ok(())
    }

    fn require_damage(&self, report: &dyn std::fmt::Display) -> Verdict {
        if !self.is_damaged {
            broken!(NAME, "Only damage is called corruption", "with none done: {report}");
        } else if self.is_repaired {
            broken!(NAME, "A repair leaves no corruption behind", "after one: {report}");
        }
        Ok(())
    }
}
