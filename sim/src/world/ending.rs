//! What follows a scenario's own steps: faults heal, clients leave, and the auditor empties the broker.

use leveret_core::Broker;

use super::audit;
use super::operator::Operator;
use super::rounds::{self, Rounds};
use super::state::World;
use crate::recording::{Recording, What};
use crate::scenario::op::{Backup, Close, Link, Reconfigure};
use crate::scenario::{Op, Scenario, Settings, Step};
use crate::violation::{Verdict, broken};

/// How many checkpoints a broker may need to give disk space back.
const CLEANUP_CHECKPOINTS: u64 = 12;
/// How long one dead letter may wait for memory.
const SWEEP_INTERVAL_MS: u64 = 20;

/// How long a request may wait for a broker that is trying its disk again.
const RECOVERY_MS: u64 = 5000;

/// How far a run goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Steps,
    /// After the steps, faults heal and an auditor drains and deletes everything. A script has no
    /// audit, since the virtual disk may not hold what the script has told the broker.
    Audit,
}

impl World<'_> {
    pub fn finish(&mut self, Scenario { settings, steps }: &Scenario, extent: Extent) -> Verdict {
        if self.host.is_last_broker {
            self.wait_for_shutdown()?;
        }
        if extent == Extent::Steps || self.script.is_some() || self.host.is_last_broker {
            self.run_until_quiet()?;
        } else {
            self.heal()?;
        }
        let Recording { steps_end, events, streams, .. } = &mut *self.host.recording;
        *steps_end = Some(events.len());
        streams.iter_mut().zip(&self.host.sockets).for_each(|(it, to)| it.written = to.written);
        if extent == Extent::Steps || self.script.is_some() {
            return Ok(());
        }
        if settings.count_heap || settings.repeat {
            self.take_rounds(steps, settings.repeat)?;
        }
        if !self.host.is_last_broker {
            self.audit(settings)?;
        }
        self.host.end_recording();
        self.host.record(What::End);
        Ok(())
    }

    /// Clients have the close timeout. Dead letters that are left may then wait for sweeps to free memory.
    fn wait_for_shutdown(&mut self) -> Verdict {
        self.wait(self.host.recording.config.close_timeout_ms)?;
        let usage = self.host.broker.usage();
        let is_short = usage.memory_bytes > self.host.recording.config.memory_limit_bytes / 2;
        if is_short && usage.connections == 0 && usage.unacked_messages > 0 {
            self.wait(usage.unacked_messages * SWEEP_INTERVAL_MS)?;
        }
        Ok(())
    }

    fn audit(&mut self, settings: &Settings) -> Verdict {
        if settings.repeat {
            self.heal()?;
        }
        self.disconnect_all()?;
        self.wait_for_cleanup()?;
        for step in audit::steps(self.host.recording, self.host.is_model_abandoned) {
            self.take(step)?;
        }
        self.wait_for_cleanup()?;
        // With storage, a broker has its vhosts only once it has recovered.
        let mut in_memory = settings.config();
        in_memory.storage = None;
        let fresh = Broker::new(in_memory, [0; 32]).usage();
        self.host.record(What::Emptied(Box::new([self.host.broker.usage(), fresh])));
        Ok(())
    }

    /// Deletes what `steps` have declared, and if `is_repeated` takes them again for as long as the
    /// heap grows.
    fn take_rounds(&mut self, steps: &[Step], is_repeated: bool) -> Verdict {
        let mut tidying = audit::steps(self.host.recording, false);
        tidying.extend(rounds::tidy_up(steps));
        let (mut rounds, mut again) = (Rounds::default(), &[][..]);
        loop {
            for step in again.iter().chain(&tidying) {
                if self.host.is_last_broker || self.host.is_model_abandoned {
                    return Ok(());
                }
                self.take(step.clone())?;
            }
            let goes_on = rounds.end_one(self.host.broker.heap_bytes(), self.host.broker.usage());
            self.host.record(What::RoundEnded(rounds.ended));
            if !goes_on || !is_repeated {
                return Ok(());
            }
            again = steps;
        }
    }

    /// Gives a broker with storage the time to start, to write everything and to clean up.
    fn wait_for_cleanup(&mut self) -> Verdict {
        let Some(storage) = &self.host.recording.config.storage else { return Ok(()) };
        let round_ms = storage.checkpoint_delay_ms + storage.flush_delay_ms + 1000;
        self.wait(CLEANUP_CHECKPOINTS * round_ms)?;
        self.run_until_quiet()?;
        if !self.host.machine.is_ready() || self.host.machine.is_stopping() {
            broken!("liveness", "A broker starts once its disk works", "this one has not");
        }
        self.host.record_gauges(true);
        Ok(())
    }

    /// Ends every fault and backup, and goes back to the first settings. TCP keepalive finds the half-open sockets.
    fn heal(&mut self) -> Verdict {
        (self.host.password_delay_ms, self.host.timer_lateness_ms) = (0, 0);
        self.host.machine.heal();
        self.operator = Operator::default();
        self.clients.values_mut().for_each(|client| client.link = Link::default());
        for conn in 0..self.sessions.len() {
            let socket = &mut self.host.sockets[conn];
            (socket.link, socket.reset_at) = (Link::default(), None);
            if socket.half_open {
                self.host.lose(conn)?;
            } else if socket.stalled_until_ms.is_some() {
                self.host.stall(conn, None);
            }
        }
        self.run_until_quiet()?;
        if self.host.recording.steps.iter().any(|it| matches!(it.op, Op::Backup(_))) {
            self.wait(RECOVERY_MS)?;
        }
        for id in self.host.backups.ids() {
            self.take(Step::of_world(Backup { by: None, id, end: true }))?;
        }
        if !self.host.recording.reconfigured.is_empty() {
            self.take(Step::of_world(Reconfigure::default()))?;
        }
        Ok(())
    }

    fn disconnect_all(&mut self) -> Verdict {
        self.clients.values_mut().for_each(|client| client.backlog.clear());
        let connected = self.clients.iter().filter(|(_, client)| client.conn.is_some());
        for id in connected.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.take(Step { pipelined: true, ..Step::new(id, 0, Close {}) })?;
        }
        self.run_until_quiet()?;
        // A client that has sent part of a frame cannot send a close, so its socket is cut.
        self.clients.clear();
        (0..self.sessions.len()).try_for_each(|conn| self.host.lose(conn))?;
        self.run_until_quiet()
    }
}
