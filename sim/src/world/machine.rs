//! The machine that brokers run on: its disk, the requests in flight, and the state of the process.

use std::collections::BTreeMap;

use leveret_core::{Config, DiskReply, DiskRequest, RequestId, StartMode};

use super::countdown::Countdown;
use super::disk::Disk;
use super::recorded::Core;
use crate::recording::{Death, DiskFailure, DiskOperation, What};
use crate::scenario::Settings;
use crate::scenario::op::{self, Inspection};

/// How long the core waits before it tries a full disk again.
const RETRY_MS: u64 = 1_000;
/// The longest that the core waits before it repeats a read that has failed.
const REREAD_MS: u64 = 2_000;

/// How a broker's process ends.
#[derive(Debug, Clone, Copy)]
pub(super) enum Ending {
    Exit,
    /// It refuses to start on a corrupt directory.
    Refusal,
    Kill,
    PowerCut {
        luck: u8,
    },
}

/// What happens between the end of a broker and the start of the next.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Downtime {
    pub ms: u64,
    /// What the operator runs.
    pub inspection: Inspection,
}

/// A request that the disk has carried out.
pub(super) struct Completion {
    pub id: RequestId,
    pub reply: DiskReply,
    /// What the recording must say of it.
    pub events: Vec<What>,
}

#[derive(Debug)]
pub(super) struct Machine {
    pub disk: Disk,
    settings: Settings,
    starts: u32,
    /// The requests that the disk has not done yet, by a number that no later broker reuses.
    requests: BTreeMap<u64, (RequestId, DiskRequest, u64)>,
    last_request: u64,
    /// Until when the broker may wait to repeat a request that has failed.
    retry_ms: Option<u64>,
    /// The kills and power cuts that wait for a number of disk requests.
    deaths: Vec<Countdown<(Ending, Downtime)>>,
    /// Those whose count begins with the next rename.
    deaths_after_rename: Vec<Countdown<(Ending, Downtime)>>,
    is_ready: bool,
    is_stopping: bool,
    /// The broker has ended within the current input.
    ending: Option<Ending>,
    downtime: Downtime,
    /// Only a step starts the next broker.
    pub is_scripted: bool,
    /// No broker runs until that step.
    pub is_down: bool,
}

impl Machine {
    pub fn new(settings: &Settings) -> Self {
        Self {
            disk: Disk::new(settings.seed),
            settings: settings.clone(),
            starts: 0,
            requests: BTreeMap::new(),
            last_request: 0,
            retry_ms: None,
            deaths: Vec::new(),
            deaths_after_rename: Vec::new(),
            is_ready: true,
            is_stopping: false,
            ending: None,
            downtime: Downtime::default(),
            is_scripted: settings.scripted,
            is_down: false,
        }
    }

    /// Makes a broker with a seed that no earlier one had.
    pub fn start(&mut self, config: &Config, mode: StartMode) -> Core {
        let (mut config, mut seed) = (config.clone(), [0; 32]);
        config.storage.iter_mut().for_each(|storage| storage.mode = mode);
        let count = u64::from(self.starts) << 32;
        seed[..8].copy_from_slice(&(self.settings.seed ^ count).to_le_bytes());
        (self.starts, self.is_down) = (self.starts + 1, false);
        (self.is_ready, self.is_stopping) = (config.storage.is_none(), false);
        Core::new(config, seed, &self.settings)
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether the broker is up, and has no disk request to try again.
    pub fn is_steady(&self, now_ms: u64) -> bool {
        self.is_ready && self.retry_ms.is_none_or(|retry_ms| now_ms > retry_ms)
    }

    pub fn note_ready(&mut self) {
        self.is_ready = true;
    }

    pub fn note_stopping(&mut self) {
        self.is_stopping = true;
    }

    pub fn end(&mut self, ending: Ending) {
        self.ending = Some(ending);
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn take_ending(&mut self) -> Option<Ending> {
        self.ending.take()
    }

    pub fn plan_downtime(&mut self, downtime: Downtime) {
        self.downtime = downtime;
    }

    pub fn take_downtime(&mut self) -> Downtime {
        std::mem::take(&mut self.downtime)
    }

    /// Ends the process right after the disk's request that has `earlier` others before it.
    pub fn plan_death(&mut self, earlier: u16, from_rename: bool, death: (Ending, Downtime)) {
        let deaths = if from_rename { &mut self.deaths_after_rename } else { &mut self.deaths };
        deaths.push(Countdown::new(earlier, death));
    }

    /// Cancels every fault that is still to come.
    pub fn heal(&mut self) {
        self.disk.heal();
        self.deaths.clear();
        self.deaths_after_rename.clear();
    }

    /// Returns the number by which the request is [carried out](Self::carry_out) later.
    pub fn submit(&mut self, id: RequestId, request: DiskRequest, now_ms: u64) -> u64 {
        self.last_request += 1;
        self.requests.insert(self.last_request, (id, request, now_ms));
        self.last_request
    }

    /// The number of the `nth` request that waits.
    pub fn waiting_request(&self, nth: usize) -> Option<u64> {
        self.requests.keys().nth(nth).copied()
    }

    /// `None` if the broker that made the request is dead. The request may also end the process,
    /// and then the broker must not get the reply.
    pub fn carry_out(
        &mut self,
        number: u64,
        now_ms: u64,
        script: Option<&op::Disk>,
    ) -> Option<Completion> {
        let (id, request, asked_ms) = self.requests.remove(&number)?;
        if matches!(request, DiskRequest::Rename { .. }) {
            self.deaths.append(&mut self.deaths_after_rename);
        }
        let (done, damaged_messages) = match script {
            Some(step) => (self.disk.perform_as_scripted(&request, step), Vec::new()),
            None => self.disk.perform(&request),
        };
        let error = match done.is_file_missing {
            true => Some(DiskFailure::NoSuchFile),
            false => DiskFailure::of(&done.reply),
        };
        match error {
            Some(DiskFailure::Full) => self.retry_ms = self.retry_ms.max(Some(now_ms + RETRY_MS)),
            Some(DiskFailure::Unreadable) => self.retry_ms = Some(now_ms + REREAD_MS),
            _ => {}
        }
        let (waited_ms, is_wrong) = (now_ms - asked_ms, done.is_wrong);
        let operation = DiskOperation { request, error, waited_ms, is_wrong, damaged_messages };
        let mut events = vec![What::Disk(Box::new(operation))];
        if let DiskReply::FreeBytes(bytes) = done.reply {
            events.push(What::FreeSpace(bytes));
        }
        events.extend(done.new_damage.map(What::Damaged));
        if let Some((ending, downtime)) = Countdown::tick(&mut self.deaths) {
            (self.ending, self.downtime) = (Some(ending), downtime);
        }
        Some(Completion { id, reply: done.reply, events })
    }

    /// Discards the requests of a process that has ended, and in a power cut, unsynced writes.
    pub fn clean_up_after(&mut self, ending: Ending) -> Death {
        self.requests.clear();
        self.disk.forget_requests();
        match ending {
            Ending::Exit | Ending::Refusal => Death::Exit,
            Ending::Kill => Death::Kill,
            Ending::PowerCut { luck } => {
                self.disk.cut_power(luck);
                Death::PowerCut
            }
        }
    }
}
