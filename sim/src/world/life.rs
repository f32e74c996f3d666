//! The broker's process: how it uses the disk, how it ends, and what an operator does next.
//!
//! Whenever a broker ends, another starts at once. After a refusal the operator first runs a
//! check and a repair.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::{Action, DiskReply, DiskRequest, Event, Failure, Input, RequestId, StartMode};

use super::agenda::Job;
use super::disk::{Disk, Fuse};
use super::host::Host;
use super::recorded::Core;
use crate::recording::{Death, Gauges, Recording, Request, What};
use crate::scenario::op::Inspection;
use crate::scenario::{Op, Settings};
use crate::violation::{Verdict, broken};

/// How long the core leaves a full disk alone.
const RETRY_MS: u64 = 1_000;
/// The longest that the core waits before it repeats a read that has failed.
const REREAD_MS: u64 = 2_000;
/// A broker that asks the disk for more than this while it puts nothing out is taken never to stop.
const MAX_LONELY_REQUESTS: usize = 20_000;
/// An inspection that takes more inputs than this is taken never to end.
const MAX_INSPECTION_INPUTS: usize = 1_000_000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Ending {
    Exit,
    Refusal,
    Kill,
    PowerCut { luck: u8 },
}

/// What outlives one broker.
#[derive(Debug)]
pub(super) struct Machine {
    pub disk: Disk,
    pub is_ready: bool,
    pub is_stopping: bool,
    /// Damage has cost more than the model can follow, so only the auditor goes on.
    pub is_ruined: bool,
    /// The run ends with this broker.
    pub is_last: bool,
    seed: u32,
    is_recorded: bool,
    starts: u32,
    /// The requests that the disk has not done yet, by a number that no later broker reuses.
    requests: BTreeMap<u64, (RequestId, DiskRequest)>,
    asked: u64,
    /// How many requests the disk has done since the broker last put something out.
    pub lonely_requests: usize,
    /// Until when the broker may wait to repeat a request that has failed.
    retry_ms: Option<u64>,
    deaths: Vec<Fuse<(Ending, Inspection)>>,
    /// Those that do not burn before the next rename.
    dormant_deaths: Vec<Fuse<(Ending, Inspection)>>,
    /// The broker has ended within the current input.
    ending: Option<Ending>,
    inspection: Inspection,
    has_lost_messages: bool,
}

impl Machine {
    pub fn new(&Settings { seed, record, .. }: &Settings) -> Self {
        Self {
            disk: Disk::new(seed),
            is_ready: true,
            is_stopping: false,
            is_ruined: false,
            is_last: false,
            seed,
            is_recorded: record,
            starts: 0,
            requests: BTreeMap::new(),
            asked: 0,
            lonely_requests: 0,
            retry_ms: None,
            deaths: Vec::new(),
            dormant_deaths: Vec::new(),
            ending: None,
            inspection: Inspection::Nothing,
            has_lost_messages: false,
        }
    }

    /// A broker with a seed that no earlier one had.
    pub fn start(&mut self, recording: &Recording, mode: StartMode) -> Core {
        let (mut config, mut seed) = (recording.config.clone(), [0; 32]);
        config.storage.iter_mut().for_each(|storage| storage.mode = mode);
        seed[..4].copy_from_slice(&self.seed.to_le_bytes());
        seed[4..8].copy_from_slice(&self.starts.to_le_bytes());
        self.starts += 1;
        (self.is_ready, self.is_stopping) = (config.storage.is_none(), false);
        Core::new(config, seed, self.is_recorded)
    }

    /// Whether the broker is up, and has nothing to try again.
    pub fn is_steady(&self, now_ms: u64) -> bool {
        self.is_ready && self.retry_ms.is_none_or(|retry_ms| now_ms > retry_ms)
    }

    pub fn heal(&mut self) {
        self.disk.heal();
        self.deaths.clear();
        self.dormant_deaths.clear();
    }
}

impl Host<'_> {
    /// Takes a step that concerns the disk or the process. Without storage it does nothing.
    pub fn take_storage_step(&mut self, op: Op) -> Verdict {
        let (ending, after, from_rename, then) = match op {
            _ if self.recording.config.storage.is_none() => return Ok(()),
            Op::Crash(it) => {
                (Ending::PowerCut { luck: it.luck }, it.after, it.from_rename, it.then)
            }
            Op::Kill(it) => (Ending::Kill, it.after, it.from_rename, it.then),
            Op::Restart(it) => {
                self.machine.inspection = it.then;
                return self.shut_down();
            }
            op => {
                let disk = &mut self.machine.disk;
                match op {
                    Op::DiskLatency(it) => disk.latency_ms = it.ms,
                    Op::DiskSpace(it) => disk.leave_free(it.free),
                    Op::DiskError(it) => disk.arm(it),
                    Op::Damage(it) => {
                        disk.damage(it).into_iter().for_each(|it| self.record(What::Harm(it)));
                    }
                    _ => unreachable!("{op:?} does not concern storage"),
                }
                // A broker that is still starting may have yet to read that tail.
                if !self.machine.is_ready && self.machine.disk.has_scarred_tail() {
                    self.give_up_model();
                }
                return Ok(());
            }
        };
        if let Some(earlier) = after.checked_sub(1) {
            let Machine { deaths, dormant_deaths, .. } = &mut self.machine;
            if from_rename { dormant_deaths } else { deaths }
                .push(Fuse::new(earlier, (ending, then)));
            return Ok(());
        }
        (self.machine.ending, self.machine.inspection) = (Some(ending), then);
        self.replace_dead_broker()
    }

    /// Does what concerns no socket.
    pub fn act_on_process(&mut self, action: Action) {
        match action {
            Action::Disk { id, request } => {
                let delay_ms = self.machine.disk.delay_ms(&request, self.now_ms());
                self.machine.asked += 1;
                self.machine.requests.insert(self.machine.asked, (id, request));
                self.agenda.add(delay_ms, Job::Disk(self.machine.asked));
            }
            Action::Ready => {
                self.machine.is_ready = true;
                self.record(What::Ready);
            }
            Action::Stopped => {
                self.machine.ending = Some(Ending::Exit);
                self.record(What::Stopped);
            }
            Action::Failed(failure) => {
                let is_refusal = matches!(failure, Failure::Corrupt(_));
                self.machine.ending = Some(if is_refusal { Ending::Refusal } else { Ending::Exit });
                self.record(What::Failed(Box::new(failure)));
            }
            Action::Log(event) => {
                self.machine.has_lost_messages |= matches!(event, Event::MessagesLost { .. });
                self.record(What::Log(Box::new(event)));
            }
            other => unreachable!("the simulator's host does not know {other:?}"),
        }
    }

    /// Carries out a request, unless its broker is dead. The broker may die before it hears.
    pub fn use_disk(&mut self, number: u64) -> Verdict {
        self.machine.lonely_requests += 1;
        if self.machine.lonely_requests > MAX_LONELY_REQUESTS {
            broken!("liveness", "An idle broker leaves the disk alone", "it goes on and on");
        }
        if self.answer_request(number) { self.follow_up() } else { self.replace_dead_broker() }
    }

    /// Says whether the broker was given the answer.
    fn answer_request(&mut self, number: u64) -> bool {
        let Some((id, request)) = self.machine.requests.remove(&number) else { return false };
        if matches!(request, DiskRequest::Rename { .. }) {
            self.machine.deaths.append(&mut self.machine.dormant_deaths);
        }
        let done = self.machine.disk.perform(&request);
        let error = match &done.reply {
            DiskReply::Full => {
                self.machine.retry_ms = self.machine.retry_ms.max(Some(self.now_ms() + RETRY_MS));
                Some("no space left".into())
            }
            DiskReply::Unreadable(_) => {
                self.machine.retry_ms = Some(self.now_ms() + REREAD_MS);
                Some("input/output error".into())
            }
            DiskReply::Failed(cause) => Some(cause.clone()),
            _ => None,
        };
        let (is_wrong, misread) = (done.is_wrong, done.misread);
        self.record(What::Disk(Box::new(Request { request, error, is_wrong, misread })));
        if let DiskReply::FreeBytes(bytes) = done.reply {
            self.record(What::Measured(bytes));
        }
        done.harm.into_iter().for_each(|harm| self.record(What::Harm(harm)));
        if let Some((ending, then)) = Fuse::burn(&mut self.machine.deaths) {
            (self.machine.ending, self.machine.inspection) = (Some(ending), then);
            return false;
        }
        self.broker.handle(self.agenda.now, Input::Disk { id, reply: done.reply });
        true
    }

    /// If the broker has ended, starts the next.
    pub fn replace_dead_broker(&mut self) -> Verdict {
        let Some(ending) = self.machine.ending.take() else { return Ok(()) };
        if self.machine.is_last {
            self.forget_all();
            return Ok(());
        }
        self.bury(ending);
        let is_refused = matches!(ending, Ending::Refusal);
        let modes: &[_] = match std::mem::take(&mut self.machine.inspection) {
            _ if is_refused => &[StartMode::Check, StartMode::Repair],
            Inspection::Nothing => &[],
            Inspection::Check => &[StartMode::Check],
            Inspection::Repair => &[StartMode::Repair],
        };
        let is_scarred = self.machine.disk.is_scarred();
        let is_repaired = is_refused || (is_scarred && modes.contains(&StartMode::Repair));
        if is_repaired && !self.machine.disk.has_only_lost_a_copy() {
            self.give_up_model();
        }
        modes.iter().try_for_each(|&mode| self.inspect(mode))?;
        self.boot(StartMode::Serve);
        self.follow_up()
    }

    fn bury(&mut self, ending: Ending) {
        self.end_recording();
        self.forget_all();
        self.machine.requests.clear();
        self.machine.disk.forget_requests();
        let is_beyond_model =
            self.machine.has_lost_messages || self.machine.disk.has_scarred_tail();
        let death = match ending {
            Ending::Exit | Ending::Refusal => Death::Exit,
            Ending::Kill => Death::Kill,
            Ending::PowerCut { luck } => {
                self.machine.disk.cut_power(luck);
                Death::PowerCut
            }
        };
        self.record(What::Died(death));
        self.machine.disk.maim().into_iter().for_each(|harm| self.record(What::Harm(harm)));
        if is_beyond_model {
            self.give_up_model();
        }
    }

    pub fn end_recording(&mut self) {
        self.broker.take_file().into_iter().for_each(|file| self.record(What::Recorded(file)));
    }

    fn give_up_model(&mut self) {
        let machine = &mut self.machine;
        if !std::mem::replace(&mut machine.is_ruined, true) {
            machine.disk.heal();
            let is_limited = !machine.has_lost_messages && !machine.disk.has_scarred_tail();
            let spared = machine.disk.spared().filter(|_| is_limited);
            self.record(What::Ruined(spared));
        }
    }

    fn boot(&mut self, mode: StartMode) {
        self.broker = self.machine.start(self.recording, mode);
        self.record(What::Booted(mode));
        self.set_clock();
    }

    /// Gives a new broker its first input, from which it takes the time of day.
    pub fn set_clock(&mut self) {
        let now = self.agenda.now;
        self.record(What::ClockSet(now.wall_ms - now.monotonic_ms));
        self.broker.handle(now, Input::Tick);
    }

    /// Runs a check or a repair, with no clients and no latency. The operator makes room for it.
    fn inspect(&mut self, mode: StartMode) -> Verdict {
        self.machine.disk.leave_free(None);
        let had_lost_messages = self.machine.has_lost_messages;
        self.boot(mode);
        let mut asked = VecDeque::new();
        for _ in 0..MAX_INSPECTION_INPUTS {
            self.recording.inputs += 1;
            while let Some(action) = self.broker.poll_action() {
                let Action::Disk { id, request } = action else {
                    self.act(action);
                    continue;
                };
                self.machine.asked += 1;
                self.machine.requests.insert(self.machine.asked, (id, request));
                asked.push_back(self.machine.asked);
            }
            if self.machine.ending.is_none() {
                if let Some(number) = asked.pop_front() {
                    self.answer_request(number);
                } else if let Some(deadline_ms) = self.broker.deadline() {
                    self.agenda.advance_to(deadline_ms.max(self.now_ms()));
                    self.broker.handle(self.agenda.now, Input::Tick);
                } else {
                    break;
                }
            } else if let Some(ending) = self.machine.ending.take() {
                self.machine.has_lost_messages = had_lost_messages;
                self.bury(ending);
                return Ok(());
            }
        }
        broken!("liveness", "A check or a repair ends", "one in mode {mode:?} did not")
    }

    pub fn gauge(&mut self, is_tidy: bool) {
        let streams = self.recording.streams.iter();
        let unwritten = (self.sockets.iter().zip(streams).filter(|(socket, _)| !socket.gone))
            .map(|(socket, streams)| streams.output.len() - socket.written);
        let stalled = self
            .sockets
            .iter()
            .enumerate()
            .filter(|(_, it)| it.stalled_until_ms.is_some() && !it.gone);
        self.record(What::Gauged(Box::new(Gauges {
            stalled: stalled.map(|(conn, it)| (conn, it.written)).collect(),
            unwritten_bytes: unwritten.sum(),
            disk_used_bytes: self.machine.disk.used_bytes(),
            disk_free_bytes: self.machine.disk.free_bytes(),
            is_tidy,
        })));
    }
}
