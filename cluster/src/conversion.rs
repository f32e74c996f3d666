//! Turning a survivor's directory into a single node's, after a majority has been lost.

use leveret_core::DiskRequest::{self, Delete, List, Sync, SyncDirectory, Truncate};
use leveret_core::{DiskReply, FileKind, FileName, RequestId};

use crate::context::Context;
use crate::disk::Job;
use crate::log::{Found, Log, Reader};
use crate::replica::{Applier, Done};
use crate::{Action, Config, Failure};

#[derive(Debug)]
enum Stage {
    Reading(Reader),
    Applying(Box<Applier>, Box<Log>),
    Listing(Box<Applier>, Box<Log>),
    /// The log notes the conversion, before these requests delete it.
    Recording(Vec<DiskRequest>),
    Deleting,
    Ended,
}

/// Applies a member's whole log to its files, and deletes the log. It needs only a disk from its host, and
/// may be interrupted and run again.
///
/// Entries that the member does not know to be committed are applied too, since they may have been
/// confirmed. Those that never reached it are lost.
#[derive(Debug)]
pub struct Conversion {
    stage: Stage,
    cx: Context,
}

impl Default for Conversion {
    fn default() -> Self {
        Self::new()
    }
}

impl Conversion {
    pub fn new() -> Self {
        let mut cx = Context::new(Config::new(String::new(), Vec::new()), [0; 32]);
        Self { stage: Stage::Reading(Reader::start(&mut cx)), cx }
    }

    /// The answer to an [`Action::Disk`].
    pub fn handle(&mut self, id: RequestId, reply: DiskReply) {
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        if !matches!(stage, Stage::Ended) {
            match self.step(stage, id, reply) {
                Ok(stage) => self.stage = stage,
                Err(failure) => self.cx.act(Action::Failed(failure)),
            }
        }
    }

    /// [`Action::Disk`], and at last [`Action::Stopped`] or [`Action::Failed`].
    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.poll_action()
    }

    fn step(&mut self, stage: Stage, id: RequestId, reply: DiskReply) -> Result<Stage, Failure> {
        let cx = &mut self.cx;
        let done = cx.disk.handle_reply(id, reply, 0)?;
        if let Some(request) = cx.disk.awaiting_space() {
            return Err(Failure::Disk {
                request: request.to_string(),
                cause: "no space left on the device".into(),
            });
        }
        let Some((_, reply)) = done else { return Ok(stage) };
        let incomplete = |cause: &dyn ToString| Failure::Incomplete(cause.to_string());
        match stage {
            Stage::Reading(mut reader) => match reader.handle_reply(reply, cx)? {
                None => Ok(Stage::Reading(reader)),
                Some(Found::Nothing) => Err(Failure::NotAMember),
                Some(Found::Damage(damage)) => Err(incomplete(&damage)),
                Some(Found::Log(log)) if log.synced.index == 0 => {
                    Err(incomplete(&"it had not caught up yet"))
                }
                Some(Found::Log(log)) => {
                    Ok(apply(Box::new(Applier::new(log.synced.clone(), &reader.listing)), log, cx))
                }
            },
            Stage::Applying(mut applier, log) => {
                match applier.handle_reply(reply, &log.entries, cx).map_err(|it| incomplete(&it))? {
                    Some(Done::Synced) => {
                        cx.start(Job::Start, [List]);
                        Ok(Stage::Listing(applier, log))
                    }
                    _ => Ok(apply(applier, log, cx)),
                }
            }
            Stage::Listing(applier, mut log) => {
                let DiskReply::Files(listing) = reply else {
                    panic!("the host answered a list with {reply:?}")
                };
                let mut requests = tidy_files(&applier, listing)?;
                log.writer.note_converted(applier.state().clone());
                log.writer.write(&mut log.entries, cx);
                // The oldest go first, since without the newest they would describe an earlier state.
                requests.extend(log.writer.files().flat_map(|it| [SyncDirectory, Delete(it)]));
                Ok(Stage::Recording(requests))
            }
            Stage::Recording(requests) => {
                cx.start(Job::Start, requests.into_iter().chain([SyncDirectory]));
                Ok(Stage::Deleting)
            }
            Stage::Deleting | Stage::Ended => {
                cx.act(Action::Stopped);
                Ok(Stage::Ended)
            }
        }
    }
}

fn apply(mut applier: Box<Applier>, log: Box<Log>, cx: &mut Context) -> Stage {
    let last = log.entries.last_index();
    applier.apply(&log.entries, last, last, cx);
    if !applier.is_busy() {
        applier.sync(cx);
    }
    Stage::Applying(applier, log)
}

/// The requests that leave exactly the files of the state. Fails if one is lacking.
fn tidy_files(
    applier: &Applier,
    mut listing: Vec<(FileName, u64)>,
) -> Result<Vec<DiskRequest>, Failure> {
    let files = &applier.state().files;
    listing.sort_unstable();
    let size = |name| listing.binary_search_by_key(&name, |it| it.0).ok().map(|it| listing[it].1);
    if let Some(file) = files.iter().find(|it| size(it.name).is_none_or(|len| len < it.len)) {
        return Err(Failure::Incomplete(format!(
            "{} is missing or short, as when it was being copied",
            file.name
        )));
    }
    let mut requests = Vec::new();
    for (file, len) in listing.into_iter().filter(|it| it.0.kind() != FileKind::Log) {
        match files.by_name(file) {
            Some(known) if known.len < len => {
                requests.extend([Truncate { file, len: known.len }, Sync(file)])
            }
            Some(_) => {}
            None => requests.push(Delete(file)),
        }
    }
    Ok(requests)
}
