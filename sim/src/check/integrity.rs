//! The broker fails, or reports corruption, only with cause. It does not change a directory that it
//! refuses or only checks, and it reports exactly what corruption costs.

use std::collections::BTreeSet;

use leveret_core::{DiskRequest, Event, Failure, FileKind, FileName, StartMode};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::{Death, DiskFailure, DiskOperation, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "integrity";

#[derive(Default)]
pub(super) struct Integrity {
    is_damaged: bool,
    /// The last start was refused.
    is_refused: bool,
    /// A repair has finished, and there has been no damage since.
    is_repaired: bool,
    process: Process,
}

/// What has happened to one broker.
#[derive(Default)]
struct Process {
    mode: Option<StartMode>,
    has_met_error: bool,
    /// One of those errors cannot be overcome by trying again.
    has_met_fatal_error: bool,
    /// The files of which a read has failed, or brought wrong bytes.
    misread_files: BTreeSet<FileName>,
    /// The damaged files of pages that it has yet to set aside.
    to_set_aside: BTreeSet<FileName>,
    has_written: bool,
    has_reported: bool,
    /// It has truncated this file, and not synced it since.
    unsynced_truncate: Option<FileName>,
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
                    model.queue(queue).name
                );
            }
            _ => {}
        }
        Ok(())
    }
}

impl Process {
    fn follow_damage(&mut self, done: &DiskOperation) -> Verdict {
        use DiskRequest::{Create, Delete, Read, Rename, Reread, SetAside, Write};
        let request = &done.request;
        let is_full = done.error == Some(DiskFailure::Full);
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
                broken!(NAME, "An intact page is not treated as damaged", "it asked to {request}");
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
        let process = &mut self.process;
        match what {
            What::Booted(mode) => *process = Process { mode: Some(*mode), ..Process::default() },
            What::Damaged(_) => (self.is_damaged, self.is_repaired) = (true, false),
            What::Died(Death::PowerCut) => self.is_refused = false,
            What::Disk(done) => {
                use DiskRequest::{Create, Delete, Rename, SetAside, Sync, Truncate, Write};
                let request = &done.request;
                process.has_met_error |= done.error.is_some();
                process.follow_damage(done)?;
                process.has_written |= matches!(
                    request,
                    Create(_)
                        | Write { .. }
                        | Truncate { .. }
                        | Rename { .. }
                        | Delete(_)
                        | SetAside(_)
                );
                // A repair has done its work once its checkpoint is in place, even if it is killed
                // then.
                let is_installed = matches!(request, Rename { .. }) && done.error.is_none();
                self.is_refused &= !(is_installed && process.mode == Some(StartMode::Repair));
                // Skipping this sync loses data only after two torn writes that fit together. That
                // is too rare to wait for, so the order of requests is checked instead.
                match *request {
                    Truncate { file, .. } => process.unsynced_truncate = Some(file),
                    Sync(file) => {
                        _ = process.unsynced_truncate.take_if(|truncated| *truncated == file)
                    }
                    Write { file, .. }
                        if process.unsynced_truncate == Some(file) && !process.has_met_error =>
                    {
                        broken!(
                            NAME,
                            "A torn tail is gone for good before it is written over",
                            "it asked to {request}"
                        );
                    }
                    _ => {}
                }
                if done.error == Some(DiskFailure::NoSuchFile) {
                    broken!(NAME, "The broker uses only files that exist", "it tried to {request}");
                } else if process.has_written && process.mode == Some(StartMode::Check) {
                    broken!(NAME, "A check changes nothing", "it asked to {request}");
                }
            }
            What::Log(event)
                if matches!(**event, Event::Corruption(_) | Event::MessagesLost { .. }) =>
            {
                process.has_reported = true;
                if let Event::Corruption(damage) = &**event
                    && process.mode == Some(StartMode::Serve)
                {
                    process.to_set_aside.insert(damage.file);
                    // It takes no read to find that a file is too short.
                    let is_cut_short = damage.cause.contains("beyond the end");
                    process.misread_files.extend(is_cut_short.then_some(damage.file));
                }
                return self.require_damage(event);
            }
            What::Failed(failure) => match &**failure {
                Failure::Disk { .. } if process.has_met_fatal_error => {}
                Failure::Corrupt(_) if process.has_written => {
                    broken!(NAME, "A refused directory is left as it was", "it was written to");
                }
                Failure::Corrupt(damage) => {
                    self.is_refused = true;
                    return self.require_damage(damage);
                }
                _ => broken!(NAME, "The broker gives up only with cause", "it said: {failure}"),
            },
            What::Stopped if process.mode != Some(StartMode::Serve) => {
                if self.is_refused && !process.has_reported {
                    broken!(NAME, "A check or a repair finds what a start refused", "one did not");
                }
                self.is_repaired |= process.mode == Some(StartMode::Repair) && process.has_reported;
                self.is_refused &= process.mode == Some(StartMode::Check);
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
