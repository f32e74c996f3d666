//! What the broker does to its sessions: delivering, blocking and closing.

use alloc::vec::Vec;
use core::mem;

use super::receivers::SessionReceivers;
use super::shared::Shared;
use super::table::SessionTable;
use super::{Session, paged_output};
use crate::context::Context;
use crate::engine::Engine;
use crate::exception::{Exception, ReplyCode};
use crate::host::{ConnectionId, Shortage};
use crate::ids::{ConsumerId, SessionId};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::queue::Memory;

#[derive(Debug)]
pub(crate) struct Sessions {
    pub(super) table: SessionTable,
    pub(super) shared: Shared,
    /// The part of the memory that their input and output take.
    pub(super) buffers: Meter,
    meter: Meter,
    /// Those that were told of a slow disk while they waited only for confirms.
    told_of_slow_disk: Vec<SessionId>,
}

pub(super) fn forced(reason: &str) -> Exception {
    ReplyCode::ConnectionForced.because(reason)
}

impl Sessions {
    pub fn new(memory: &Memory) -> Self {
        Self {
            table: SessionTable::default(),
            shared: Shared::new(memory),
            buffers: memory.meter.part(),
            meter: memory.meter.clone(),
            told_of_slow_disk: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline]
    pub fn output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        let session = self.table.id(connection).map(|id| self.table.session(id));
        session.into_iter().flat_map(|it| it.output().slices())
    }

    #[cfg(feature = "trace")]
    pub fn whole_output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        let session = self.table.id(connection).map(|id| self.table.session(id));
        session.into_iter().flat_map(|it| it.output().traced_slices())
    }

    pub fn wants_tick(&self, engine: &Engine) -> bool {
        self.shared.waiters.wants_tick() || self.shared.consumers.partly_woken.has_due(engine)
    }

    /// Whether some session has given up consumers, deliveries or queues that are not ended yet.
    pub fn is_cleaning_up(&self) -> bool {
        let ids = self.shared.waiters.turns().chain(self.table.touched());
        ids.filter_map(|id| self.table.get(id)).any(|it| it.session.is_cleaning_up())
    }

    #[inline]
    pub fn set_requests_wait(&mut self, requests_wait: bool) {
        self.shared.requests_wait = requests_wait;
    }

    /// Pages output out and in, as far as that is due. Says whether any has moved.
    #[inline]
    pub fn page_output(&mut self, cx: &mut Context) -> bool {
        paged_output::take_reads(&mut self.table, &mut self.shared, cx)
            | (cx.engine.take_wish_for_output() && paged_output::page_out(&mut self.table, cx))
    }

    pub fn deadline_ms(&self, engine: &Engine) -> Option<u64> {
        let Shared { gate, mqtt, .. } = &self.shared;
        [self.table.deadline_ms(), gate.deadline_ms(), mqtt.deadline_ms(engine)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Publishes the wills that are due, and ends the sessions and retained messages that have expired.
    #[inline]
    pub fn run_mqtt_timers(&mut self, cx: &mut Context) {
        self.shared.mqtt.run(cx);
    }

    pub fn publishers_wait_for_memory(&self, engine: &Engine) -> bool {
        self.shared.gate.waits_for_memory(engine)
    }

    /// Closes the connections that are taken over and cancels the consumers of deleted queues. Then it lets
    /// queues deliver as far as the budget goes.
    pub fn pump(&mut self, cx: &mut Context) {
        while let Some(id) = self.shared.mqtt.evicted.pop() {
            if let Session::Mqtt(it) = &mut self.table.touch(id).session {
                it.make_way(&mut self.shared, cx);
            }
            self.shared.waiters.interrupt(id);
        }
        loop {
            while let Some(id) = cx.engine.pop_orphan() {
                if self.shared.consumers.get(id).is_some() {
                    Mark::ConsumerOrphaned.hit();
                    self.cancel_consumer(id, cx);
                }
            }
            let mut receivers = SessionReceivers {
                table: &mut self.table,
                consumers: &mut self.shared.consumers,
                config: &cx.config,
                meter: &self.meter,
                buffers: &self.buffers,
                now_ms: cx.now.monotonic_ms,
                trace: &cx.trace,
            };
            cx.engine.pump(&mut receivers, &mut cx.budget);
            // Pages also come free with a dead letter or a deleted queue, which no session settles.
            self.shared.consumers.wake_if_memory_allows(&mut cx.engine);
            if cx.budget == 0 || !self.shared.consumers.partly_woken.has_due(&cx.engine) {
                return;
            }
            self.wake_more(cx);
        }
    }

    fn wake_more(&mut self, cx: &mut Context) {
        let consumers = &mut self.shared.consumers;
        for id in consumers.partly_woken.take_sessions(&cx.engine) {
            if self.table.get(id).is_some() {
                self.table.session_mut(id).wake_more(consumers, cx);
            }
        }
        for (id, channel) in mem::take(&mut consumers.partly_woken.channels) {
            if self.table.get(id).is_some() {
                self.table.session_mut(id).wake_channel(channel, consumers, cx);
            }
        }
    }

    /// Tells blocked publishers what they wait for, and the host what it must do for each session.
    pub fn flush(&mut self, cx: &mut Context) {
        self.review_gate(cx);
        self.tell_of_slow_disk(cx);
        self.table.flush(&mut self.shared, cx);
    }

    fn review_gate(&mut self, cx: &mut Context) {
        let (now_ms, mut last, mut has_untold) = (cx.now.monotonic_ms, None, false);
        for (id, shortage) in self.shared.gate.shortages(&cx.engine, now_ms) {
            let Some(shortage) = shortage else {
                has_untold = true;
                continue;
            };
            last = Some(shortage);
            if self.table.session(id).wants_blocked_notice() {
                self.table.touch(id).session.send_blocked(shortage);
            }
        }
        self.shared.gate.log(last, now_ms, &mut cx.actions);
        if last == Some(Shortage::Disk) {
            cx.engine.watch_disk_space();
        }
        let is_much_reserved = last == Some(Shortage::Memory)
            && self.shared.reserved.used_bytes() > cx.config.memory_limit_bytes / 4;
        if self.shared.gate.review(has_untold || is_much_reserved, now_ms) && is_much_reserved {
            self.close_stalled_publishers(cx);
        }
    }

    /// A publisher that waits for each confirm never comes to the gate, and is blocked all the same.
    #[inline]
    fn tell_of_slow_disk(&mut self, cx: &Context) {
        if cx.engine.log().is_slow() {
            for id in self.shared.waiters.awaiting_commit() {
                let session = self.table.session(id);
                if session.wants_blocked_notice() && session.owes_confirms() {
                    self.table.touch(id).session.send_blocked(Shortage::SlowDisk);
                    self.told_of_slow_disk.push(id);
                }
            }
            return;
        }
        while let Some(id) = self.told_of_slow_disk.pop() {
            if self.table.get(id).is_some() {
                self.table.touch(id).session.send_unblocked();
            }
        }
    }

    /// Frees memory that paging cannot: messages and transactions that their clients do not finish.
    fn close_stalled_publishers(&mut self, cx: &mut Context) {
        let timeout_ms = cx.config.reservation_timeout_ms;
        for id in self.table.ids() {
            let since_ms = self.table.session(id).unfinished_since_ms();
            if since_ms.is_some_and(|since_ms| cx.now.monotonic_ms - since_ms >= timeout_ms) {
                Mark::ReservationTimedOut.hit();
                let reason = ReplyCode::ResourceError.because(format_args!(
                    "a message or transaction was left unfinished for {timeout_ms} ms at the memory limit"
                ));
                self.close_with(id, reason, cx);
            }
        }
    }

    /// Cancels a consumer that has not asked for it.
    pub fn cancel_consumer(&mut self, id: ConsumerId, cx: &mut Context) {
        let consumers = &mut self.shared.consumers;
        self.table.touch(consumers[id].session).session.cancel_consumer(id, consumers, cx);
    }

    /// Makes a change of permissions hold for each session's next frame and next delivery.
    pub fn renew_grants(&mut self, cx: &mut Context) {
        for id in self.table.ids() {
            if self.table.session(id).follows_stored_permissions()
                && self.table.touch(id).session.renew_grant(&mut self.shared, cx)
            {
                self.shared.waiters.interrupt(id);
            }
        }
    }

    /// Takes up a new configuration. A publisher at the gate may fit now, or never will.
    pub fn reconfigure(&mut self, cx: &mut Context) {
        self.shared.consumers.reconfigure(&mut cx.engine);
        for id in self.table.ids() {
            self.table.session_mut(id).choose_logging(&cx.config);
            self.shared.waiters.interrupt(id);
        }
    }

    /// Closes a session for an operator.
    pub fn close(&mut self, id: SessionId, reason: &str, cx: &mut Context) {
        self.close_with(id, forced(reason), cx);
    }

    /// Closes those whose user and vhost `is_chosen`, whether or not their handshakes are complete.
    pub fn close_where(
        &mut self,
        is_chosen: impl Fn(&str, &str) -> bool,
        reason: &str,
        cx: &mut Context,
    ) {
        for id in self.table.ids() {
            let login = self.table.session(id).login();
            if is_chosen(&login.user, &login.vhost) {
                self.close(id, reason, cx);
            }
        }
    }

    fn close_with(&mut self, id: SessionId, reason: Exception, cx: &mut Context) {
        self.table.touch(id).session.close(reason, &mut self.shared, cx);
        self.shared.waiters.interrupt(id);
    }

    /// Closes every socket without telling its peer, as a crash does.
    pub fn cut_all(&mut self, cx: &mut Context) {
        for id in self.table.ids() {
            self.table.touch(id).session.cut(&mut self.shared, cx);
        }
        self.finish_cleanups(cx);
        self.shared.mqtt = Default::default();
    }
}
