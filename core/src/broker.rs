//! The public face of the core. It dispatches inputs and pumps queues, and holds no rules.

use core::mem;

use crate::admin::{Admin, Desk};

use crate::connection::{Connection, ConnectionKey, Connections, Context, Stop};
use crate::host::{Action, Config, ConnectionId, Failure, Input, StartMode, TraceEvent, Usage};
use crate::marks::Mark;
use crate::seam::Seam;
use crate::time::Now;

/// The disk's replies come in bursts, and a whole slice for each would keep clients waiting.
const REPLIES_PER_SLICE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    Stopping,
    Stopped,
}

/// A whole AMQP broker, waiting for a host to tell it what happens.
///
/// The same configuration, seed and inputs give the same output and actions, byte for byte. A
/// broker stays on the thread that made it.
#[derive(Debug)]
pub struct Broker {
    connections: Connections,
    cx: Context,
    stage: Stage,
    admin: Admin,
    seam: Seam,
    /// How many more messages the current input may move.
    budget: usize,
    last_action: Option<Action>,
}

impl Broker {
    /// A broker with no clients. `seed` is its only source of randomness.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        let cx = Context::new(config.clamped(), seed);
        Self {
            connections: Connections::default(),
            cx,
            stage: Stage::Serving,
            admin: Admin::default(),
            seam: Seam::default(),
            budget: 0,
            last_action: None,
        }
    }

    /// From now on, report the order of work as [`Action::Trace`].
    #[doc(hidden)]
    pub fn enable_trace(&mut self) {
        self.cx.witnesses.wanted = true;
        self.cx.vhosts.enable_trace();
    }

    /// Applies one input. Afterwards, drain [`poll_action`](Self::poll_action).
    ///
    /// # Panics
    ///
    /// Nothing that a client sends or a disk holds causes a panic. A mistake of the host's may:
    /// an id opened twice, more written than there was, a reply to no request, or monotonic time
    /// that goes back.
    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        if self.stage == Stage::Stopped {
            return;
        }
        self.cx.now = now;
        self.cx.vhosts.set_time(now);
        self.cx.vhosts.wake_queues();
        let share = if matches!(input, Input::Disk { .. }) { REPLIES_PER_SLICE } else { 1 };
        self.budget = self.cx.config.slice_messages.div_ceil(share);
        let outcome = self.dispatch(input).and_then(|()| self.settle());
        if let Some(last) = outcome.map_or_else(
            |failure| Some(Action::Failed(failure)),
            |is_done| is_done.then_some(Action::Stopped),
        ) {
            self.stage = Stage::Stopped;
            self.last_action = Some(last);
        }
    }

    /// Does all that an input has made possible. Says whether the broker has stopped.
    fn settle(&mut self) -> Result<bool, Failure> {
        let now_ms = self.cx.now.monotonic_ms;
        self.cx.witness_journal();
        loop {
            self.cx.vhosts.wake_queues();
            self.connections.pump(&mut self.budget, &mut self.cx);
            if !self.admin.is_idle() {
                self.admin.run(&mut Desk { connections: &mut self.connections, cx: &mut self.cx });
                self.connections.pump(&mut self.budget, &mut self.cx);
            }
            if self.cx.chaos.as_mut().is_some_and(|it| mem::take(&mut it.wants_crash)) {
                self.crash();
            }
            self.connections.review_gate(&mut self.cx);
            self.connections.report(&mut self.cx);
            let is_over = self.is_over();
            if is_over {
                self.cx.vhosts.stop()?;
            }
            let publishers_wait = self.cx.publishers_wait_for_memory();
            let has_arrived = self.cx.vhosts.maintain(publishers_wait, now_ms);
            self.cx.witness_journal();
            let mut stalled = mem::take(&mut self.connections.failed);
            stalled.extend(self.cx.admitted());
            if has_arrived {
                stalled.extend(mem::take(&mut self.cx.awaiting_disk));
            } else if stalled.is_empty() && is_over == self.is_over() {
                return if is_over { self.cx.vhosts.stop() } else { Ok(false) };
            }
            self.resume_all(stalled);
        }
    }

    /// Loses what a power cut may, and recovers.
    #[cold]
    fn crash(&mut self) {
        let Self { connections, cx, .. } = self;
        cx.witness(TraceEvent::Crash);
        for key in connections.keys() {
            connections.touch(key).cut(cx);
        }
        self.admin.abort("the broker has crashed on purpose", &mut Desk { connections, cx });
        cx.restart_vhosts();
        self.seam.crash();
    }

    /// Whether all that is left to do is to record the stop.
    fn is_over(&self) -> bool {
        let is_inspection =
            self.cx.config.storage.as_ref().is_some_and(|it| it.mode != StartMode::Serve);
        let is_inspected =
            self.cx.vhosts.store().is_some_and(|it| it.is_running() || it.is_stopping());
        (self.stage == Stage::Stopping || (is_inspection && is_inspected))
            && self.connections.is_empty()
            && !self.cx.vhosts.has_dead_letters()
    }

    /// The next thing for the host to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.seam
            .pass(|| self.cx.vhosts.poll_action())
            .or_else(|| self.cx.actions.pop_front())
            .or_else(|| self.last_action.take())
    }

    /// What waits to be written to a connection, as slices for a vectored write. None is empty.
    pub fn output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.connections.get(connection).into_iter().flat_map(Connection::output)
    }

    /// When the core next needs an [`Input::Tick`], in monotonic milliseconds. While work is left
    /// over from an earlier input, that time has already come.
    pub fn deadline(&self) -> Option<u64> {
        if self.stage == Stage::Stopped {
            return None;
        } else if self.cx.vhosts.has_work() || self.cx.wants_tick {
            return Some(self.cx.now.monotonic_ms);
        }
        [
            self.connections.deadline_ms(&self.cx),
            self.cx.vhosts.deadline_ms(),
            self.admin.deadline_ms(&self.cx),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The sizes of the core's tables. This walks every exchange and queue.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.connections.count(&mut usage);
        self.cx.vhosts.count(&mut usage);
        usage.consumers = self.cx.consumers.len();
        usage.memory_bytes = self.cx.meter.used_bytes();
        usage
    }

    fn dispatch(&mut self, input: Input) -> Result<(), Failure> {
        let Self { connections, cx, .. } = self;
        match input {
            Input::Opened { connection, peer } => {
                let connection = connections.open(connection, peer, cx);
                if self.stage != Stage::Serving {
                    connection.shut_down(cx);
                }
            }
            Input::Received { connection, bytes } => {
                let Some(key) = connections.key(connection) else { return Ok(()) };
                self.receive(key, bytes);
            }
            Input::Written { connection, count } => {
                let Some(key) = connections.key(connection) else { return Ok(()) };
                connections.touch(key).handle_written(count, cx);
                self.resume(key);
            }
            Input::Lost { connection } => {
                let Some(key) = connections.key(connection) else { return Ok(()) };
                connections.touch(key).hung_up = true;
                self.resume(key);
                self.connections.lose(key, &mut self.cx);
            }
            Input::PasswordChecked { connection, valid } => {
                let Some(key) = connections.key(connection) else { return Ok(()) };
                connections.touch(key).handle_password(valid, cx);
                self.resume(key);
            }
            Input::Identified { connection, user } => {
                let Some(key) = connections.key(connection) else { return Ok(()) };
                connections.touch(key).certify(user);
            }
            Input::Manage { id, actor, request } => self.admin.submit(id, actor, request, cx),
            Input::Disk { .. } if !self.seam.admit_reply() => {}
            Input::Disk { id, reply } => {
                cx.vhosts.handle_disk(id, reply, cx.now.monotonic_ms)?;
                let waiting = mem::take(&mut cx.awaiting_disk);
                self.resume_all(waiting);
            }
            Input::Tick => {
                cx.wants_tick = false;
                self.admin.tick();
                connections.handle_timers(cx);
                let waiting = mem::take(&mut cx.awaiting_disk);
                self.resume_all(waiting);
            }
            Input::Shutdown if self.stage == Stage::Serving => {
                self.stage = Stage::Stopping;
                self.admin.close(&mut Desk { connections, cx });
                for key in connections.keys() {
                    self.connections.touch(key).shut_down(&mut self.cx);
                    self.resume(key);
                }
            }
            Input::Shutdown => {}
        }
        Ok(())
    }

    /// Handles frames where they lie. Only a frame that is cut in two, or held back, is copied.
    fn receive(&mut self, key: ConnectionKey, mut bytes: &[u8]) {
        self.connections.touch(key).note_traffic(&self.cx);
        while !bytes.is_empty() {
            let connection = self.connections.touch(key);
            let partial = connection.inbox.bytes();
            if connection.stalled {
                return connection.inbox.extend(bytes);
            } else if partial.is_empty() {
                let rest = self.feed(key, bytes);
                return self.connections.touch(key).inbox.extend(rest);
            }
            Mark::FrameReassembled.hit();
            let missing_bytes = connection.bytes_wanted(partial) - partial.len();
            let (piece, rest) = bytes.split_at(missing_bytes.min(bytes.len()));
            connection.inbox.extend(piece);
            self.feed_inbox(key);
            bytes = rest;
        }
    }

    /// Tries again with a connection whose input was held back.
    fn resume(&mut self, key: ConnectionKey) {
        if self.connections.touch(key).stalled {
            self.feed_inbox(key);
        }
    }

    fn resume_all(&mut self, keys: impl IntoIterator<Item = ConnectionKey>) {
        for key in keys {
            if self.connections.contains(key) {
                self.resume(key);
            }
        }
    }

    fn feed_inbox(&mut self, key: ConnectionKey) {
        let mut inbox = mem::take(&mut self.connections.touch(key).inbox);
        let rest_bytes = self.feed(key, inbox.bytes()).len();
        inbox.consume(inbox.bytes().len() - rest_bytes);
        self.connections.touch(key).inbox = inbox;
    }

    /// Alternates between a connection's frames and the deliveries that they cause. Returns the
    /// bytes that it could not use.
    fn feed<'a>(&mut self, key: ConnectionKey, mut bytes: &'a [u8]) -> &'a [u8] {
        loop {
            self.connections.pump(&mut self.budget, &mut self.cx);
            let connection = self.connections.touch(key);
            let stop = connection.handle_frames(&mut bytes, &mut self.cx);
            connection.stalled = stop == Stop::Stalled;
            if stop != Stop::Pump {
                return bytes;
            }
        }
    }
}
