//! The host's part in the broker's process: disk requests, the end of a broker, and the next start.
//!
//! Whenever a broker ends, another starts at once. If one refuses to start, the operator first
//! runs a check and a repair.

use std::collections::VecDeque;

use leveret_core::{Action, Event, Failure, Input, StartMode};

use super::backup::Backups;
use super::host::Host;
use super::machine::{Completion, Downtime, Ending};
use super::scheduler::Job;
use crate::recording::What;
use crate::scenario::Op;
use crate::scenario::op::{self, Inspection};
use crate::violation::{Verdict, broken};

/// A check or a repair that takes more inputs than this is taken never to end.
const MAX_INSPECTION_INPUTS: usize = 1_000_000;

impl Host<'_> {
    /// Takes a step that concerns the disk or the process. Without storage it does nothing.
    pub fn take_storage_step(&mut self, op: Op) -> Verdict {
        let (ending, after, from_rename, ms, inspection) = match op {
            _ if self.recording.config.storage.is_none() => return Ok(()),
            Op::Crash(it) => {
                (Ending::PowerCut { luck: it.luck }, it.after, it.from_rename, it.down, it.then)
            }
            Op::Kill(it) => (Ending::Kill, it.after, it.from_rename, it.down, it.then),
            Op::Restart(it) => {
                self.machine.plan_downtime(Downtime { ms: it.down, inspection: it.then });
                return self.shut_down();
            }
            op => {
                self.take_disk_step(op);
                return Ok(());
            }
        };
        let downtime = Downtime { ms, inspection };
        if let Some(earlier) = after.checked_sub(1) {
            self.machine.plan_death(earlier, from_rename, (ending, downtime));
            return Ok(());
        }
        self.machine.end(ending);
        self.machine.plan_downtime(downtime);
        self.replace_dead_broker()
    }

    fn take_disk_step(&mut self, op: Op) {
        let disk = &mut self.machine.disk;
        match op {
            Op::DiskLatency(it) => disk.latency_ms = it.ms,
            Op::DiskHang(it) => disk.hang_ms = it.ms,
            Op::DiskSpace(it) => disk.leave_free(it.free),
            Op::DiskError(it) => disk.plan_error(it),
            Op::Damage(it) => {
                disk.damage(it).into_iter().for_each(|it| self.record(What::Damaged(it)))
            }
            _ => unreachable!("{op:?} does not concern storage"),
        }
        // A broker that is still starting may have yet to read that tail.
        if !self.machine.is_ready() && self.machine.disk.has_corrupt_tail() {
            self.abandon_model();
        }
    }

    /// Carries out an action that concerns no socket.
    pub fn act_on_process(&mut self, action: Action) {
        match action {
            Action::Disk { id, request } => {
                self.watchdog.note_asked(&request);
                let delay_ms = self.machine.disk.delay_ms(&request, self.now_ms());
                self.scheduler
                    .add(delay_ms, Job::Disk(self.machine.submit(id, request, self.now_ms())));
            }
            Action::Ready => {
                self.machine.note_ready();
                self.record(What::Ready);
            }
            Action::Stopped => {
                self.machine.end(Ending::Exit);
                self.record(What::Stopped);
            }
            Action::Failed(failure) => {
                let is_refusal = matches!(failure, Failure::Corrupt(_));
                self.machine.end(if is_refusal { Ending::Refusal } else { Ending::Exit });
                self.record(What::Failed(Box::new(failure)));
            }
            Action::Log(event) => {
                self.has_lost_messages |= matches!(event, Event::MessagesLost { .. });
                self.record(What::Log(Box::new(event)));
            }
            other => unreachable!("the simulator's host does not know {other:?}"),
        }
    }

    /// Carries out a request, unless its broker is dead. The broker may die before the reply.
    pub fn use_disk(&mut self, number: u64, script: Option<&op::Disk>) -> Verdict {
        if script.is_none() {
            self.watchdog.note_disk_request()?;
        }
        let is_answered = self.answer_request(number, script);
        if is_answered { self.follow_up() } else { self.replace_dead_broker() }
    }

    /// Returns whether the broker was given the reply.
    fn answer_request(&mut self, number: u64, script: Option<&op::Disk>) -> bool {
        let done = self.machine.carry_out(number, self.now_ms(), script);
        let Some(Completion { id, reply, events }) = done else { return false };
        events.into_iter().for_each(|what| self.record(what));
        if self.machine.has_ended() || script.is_some_and(|it| it.unanswered) {
            return false;
        }
        self.broker.handle(self.scheduler.now, Input::Disk { id, reply });
        true
    }

    /// If the broker has ended, starts the next.
    pub fn replace_dead_broker(&mut self) -> Verdict {
        let Some(ending) = self.machine.take_ending() else { return Ok(()) };
        if self.is_last_broker {
            self.close_all_sockets();
            return Ok(());
        }
        self.clean_up_after(ending);
        if self.machine.is_scripted {
            self.machine.is_down = true;
            return Ok(());
        }
        let is_refused = matches!(ending, Ending::Refusal);
        let downtime = self.machine.take_downtime();
        self.scheduler.advance_to(self.now_ms() + downtime.ms);
        let modes: &[_] = match downtime.inspection {
            _ if is_refused => &[StartMode::Check, StartMode::Repair],
            Inspection::Nothing => &[],
            Inspection::Check => &[StartMode::Check],
            Inspection::Repair => &[StartMode::Repair],
        };
        let is_corrupt = self.machine.disk.is_corrupt();
        let is_repaired = is_refused || (is_corrupt && modes.contains(&StartMode::Repair));
        if is_repaired && !self.machine.disk.has_only_lost_a_copy() {
            self.abandon_model();
        }
        modes.iter().try_for_each(|&mode| self.inspect(mode))?;
        self.boot(StartMode::Serve);
        self.follow_up()
    }

    fn clean_up_after(&mut self, ending: Ending) {
        self.end_recording();
        self.close_all_sockets();
        self.backups = Backups::default();
        let is_beyond_model = self.has_lost_messages || self.machine.disk.has_corrupt_tail();
        let death = self.machine.clean_up_after(ending);
        self.record(What::Died(death));
        self.machine
            .disk
            .damage_after_exit()
            .into_iter()
            .for_each(|it| self.record(What::Damaged(it)));
        if is_beyond_model {
            self.abandon_model();
        }
    }

    pub fn end_recording(&mut self) {
        let flight = self.broker.take_flight_file();
        self.broker.take_file().into_iter().for_each(|file| self.record(What::Recorded(file)));
        flight.into_iter().for_each(|(file, size)| self.record(What::FlightRecorded(file, size)));
    }

    fn abandon_model(&mut self) {
        if !std::mem::replace(&mut self.is_model_abandoned, true) {
            let disk = &mut self.machine.disk;
            disk.heal();
            let is_loss_known = !self.has_lost_messages && !disk.has_corrupt_tail();
            let undamaged = disk.undamaged().filter(|_| is_loss_known);
            self.record(What::ModelAbandoned(undamaged));
        }
    }

    pub fn boot(&mut self, mode: StartMode) {
        self.broker = self.machine.start(&self.recording.config, mode);
        self.record(What::Booted(mode));
        self.set_clock();
    }

    /// Gives a new broker its first input, from which it takes the time of day.
    pub fn set_clock(&mut self) {
        let now = self.scheduler.now;
        self.record(What::ClockSet(now.wall_ms - now.monotonic_ms));
        self.broker.handle(now, Input::Tick);
    }

    /// Runs a check or a repair, with no clients and no latency. The operator makes room for it.
    fn inspect(&mut self, mode: StartMode) -> Verdict {
        self.machine.disk.leave_free(None);
        let had_lost_messages = self.has_lost_messages;
        self.boot(mode);
        let mut requests = VecDeque::new();
        for _ in 0..MAX_INSPECTION_INPUTS {
            self.recording.inputs += 1;
            while let Some(action) = self.broker.poll_action() {
                match action {
                    Action::Disk { id, request } => {
                        requests.push_back(self.machine.submit(id, request, self.now_ms()))
                    }
                    other => self.act(other),
                }
            }
            if let Some(ending) = self.machine.take_ending() {
                self.has_lost_messages = had_lost_messages;
                self.clean_up_after(ending);
                return Ok(());
            } else if let Some(number) = requests.pop_front() {
                self.answer_request(number, None);
            } else if let Some(deadline_ms) = self.broker.deadline() {
                self.scheduler.advance_to(deadline_ms.max(self.now_ms()));
                self.broker.handle(self.scheduler.now, Input::Tick);
            } else {
                break;
            }
        }
        broken!("liveness", "A check or a repair ends", "one in mode {mode:?} did not")
    }
}
