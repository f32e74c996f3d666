//! The host's part in a backup: copying its files, and having another broker start from the copy.

use std::collections::BTreeMap;

use leveret_core::manage::{Answer, BackupFile, Request};
use leveret_core::{Action, Broker, Config, DiskRequest, Event, Input, Now, StartMode, TraceEvent};

use super::disk::Disk;
use crate::recording::Restored;

/// A start that takes more inputs than this is taken never to end.
const MAX_INPUTS: usize = 1_000_000;

/// The backups under way, by their ids, each with the index of the request that began it.
#[derive(Debug, Default)]
pub(super) struct Backups(BTreeMap<u64, (usize, Vec<BackupFile>)>);

impl Backups {
    pub fn ids(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn follow(&mut self, index: usize, request: &Request, answer: &Answer) {
        match (request, answer) {
            (&Request::BeginBackup { id }, Answer::Backup(files)) => {
                self.0.insert(id, (index, files.clone()));
            }
            (Request::EndBackup { id }, _) => _ = self.0.remove(id),
            _ => {}
        }
    }

    /// The files are copied as late as they can be, when the broker has had most time to change them.
    pub fn restore(
        &self,
        id: u64,
        disk: &Disk,
        (config, now): (&Config, Now),
    ) -> Option<(usize, Result<Restored, String>)> {
        let (index, files) = self.0.get(&id)?;
        let restored = copy(files, disk).and_then(|mut copy| {
            start(&mut copy, config, StartMode::Check, now)?;
            start(&mut copy, config, StartMode::Serve, now)
        });
        Some((*index, restored))
    }
}

fn copy(files: &[BackupFile], from: &Disk) -> Result<Disk, String> {
    let mut disk = Disk::new(0);
    for &BackupFile { name: file, source, len } in files {
        let mut bytes = from.contents(source).ok_or_else(|| format!("{source} is gone"))?;
        bytes.truncate(len.map_or(usize::MAX, |it| it as usize));
        disk.perform(&DiskRequest::Create(file));
        disk.perform(&DiskRequest::Write { file, offset: 0, parts: vec![bytes.into()] });
    }
    Ok(disk)
}

/// Runs a broker until it is ready or has stopped.
fn start(
    disk: &mut Disk,
    config: &Config,
    mode: StartMode,
    mut now: Now,
) -> Result<Restored, String> {
    let mut config = config.clone();
    config.storage.iter_mut().for_each(|storage| storage.mode = mode);
    let (mut broker, mut found, mut end) =
        (Broker::traced(config, [0; 32]), Restored::default(), None);
    let mut is_done = false;
    broker.handle(now, Input::Tick);
    for _ in 0..MAX_INPUTS {
        match broker.poll_action() {
            Some(Action::Disk { id, request }) => {
                broker.handle(now, Input::Disk { id, reply: disk.perform(&request).0.reply })
            }
            Some(Action::Trace(TraceEvent::JournalEnd(file, offset))) => {
                found.end = *end.get_or_insert((file, offset))
            }
            Some(Action::Log(Event::Recovered { queues, messages, .. })) => {
                (found.queues, found.messages) = (queues, messages)
            }
            // A replay may have more keys than there is room for. That is no fault of the backup.
            Some(Action::Log(Event::KeysEvicted { .. })) => {}
            Some(Action::Log(event)) if event.is_warning() => return Err(event.to_string()),
            Some(Action::Failed(failure)) => return Err(failure.to_string()),
            Some(Action::Ready | Action::Stopped) => is_done = true,
            Some(_) => {}
            None if is_done => return Ok(found),
            None => {
                let Some(deadline_ms) = broker.deadline() else { break };
                now.monotonic_ms = now.monotonic_ms.max(deadline_ms);
                broker.handle(now, Input::Tick);
            }
        }
    }
    Err(format!("a start in mode {mode:?} does not end"))
}
