//! The public face of the core. It hands inputs to sessions, links, management and the engine, and
//! holds no rules.

use core::mem;

use crate::admin::{Admin, Submission};
use crate::context::Context;
use crate::engine::{Budget, Wait};
use crate::host::{Action, Config, ConnectionId, Failure, Input, StartMode, Usage};
use crate::links::Links;
use crate::session::{Proof, Protocol, Sessions};
use crate::stale_replies::StaleReplies;
use crate::time::Now;
use crate::trace::Trace;

/// The disk's replies come in bursts, and a whole slice for each would keep clients waiting.
const REPLIES_PER_SLICE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    Stopping,
    Stopped,
}

/// Those who wait while the disk is behind.
#[derive(Debug, Clone, Copy)]
enum Writer {
    Publishers,
    /// Publishes by management requests.
    Operators,
    /// Dead letters, delayed messages and moves.
    Background,
    Links,
}

impl Writer {
    const COUNT: usize = 4;

    fn next(self) -> Self {
        match self {
            Self::Publishers => Self::Operators,
            Self::Operators => Self::Background,
            Self::Background => Self::Links,
            Self::Links => Self::Publishers,
        }
    }
}

/// A whole AMQP broker, waiting for a host to tell it what happens.
///
/// The same configuration, seed and inputs give the same output and actions, byte for byte. A
/// broker stays on the thread that made it.
#[derive(Debug)]
pub struct Broker {
    sessions: Sessions,
    links: Links,
    admin: Admin,
    cx: Context,
    stage: Stage,
    first_writer: Writer,
    stale_replies: StaleReplies,
    last_action: Option<Action>,
}

impl Broker {
    /// A broker with no clients. `seed` is its only source of randomness.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        Self::with_trace(config, seed, Trace::new(false))
    }

    /// A broker that reports the order of its work as [`Action::Trace`].
    #[cfg(feature = "trace")]
    #[doc(hidden)]
    pub fn traced(config: Config, seed: [u8; 32]) -> Self {
        Self::with_trace(config, seed, Trace::new(true))
    }

    fn with_trace(config: Config, seed: [u8; 32], trace: Trace) -> Self {
        let cx = Context::new(config.clamped(), seed, trace);
        Self {
            sessions: Sessions::new(cx.engine.memory()),
            links: Links::default(),
            admin: Admin::default(),
            cx,
            stage: Stage::Serving,
            first_writer: Writer::Publishers,
            stale_replies: StaleReplies::default(),
            last_action: None,
        }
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
        self.cx.engine.set_time(now, matches!(input, Input::Tick));
        self.cx.engine.wake_queues();
        let share = if matches!(input, Input::Disk { .. }) { REPLIES_PER_SLICE } else { 1 };
        self.cx.budget = self.cx.config.slice_messages.div_ceil(share);
        self.cx.engine.budget = Budget::for_deliveries(self.cx.budget);
        self.links.set_budget(self.cx.budget);
        let outcome = self.dispatch(input).and_then(|()| self.finish_input());
        if let Some(last) = outcome.map_or_else(
            |failure| Some(Action::Failed(failure)),
            |is_done| is_done.then_some(Action::Stopped),
        ) {
            self.stage = Stage::Stopped;
            self.last_action = Some(last);
        }
    }

    fn dispatch(&mut self, input: Input) -> Result<(), Failure> {
        let Self { sessions, links, admin, cx, .. } = self;
        match input {
            Input::Opened { connection, peer } => {
                sessions.open(Protocol::Amqp, connection, peer, self.stage == Stage::Serving, cx);
            }
            Input::MqttOpened { connection, peer } => {
                sessions.open(Protocol::Mqtt, connection, peer, self.stage == Stage::Serving, cx);
            }
            Input::Connected { id, connection } => links.handle_connected(id, connection, cx),
            Input::ConnectFailed { id, cause } => links.handle_answer(id, Err(cause)),
            Input::LinkPasswordChecked { id, valid } => {
                links.handle_answer(id, valid.then_some(()).ok_or("wrong name or password"))
            }
            Input::Received { connection, bytes } if links.owns(connection) => {
                links.handle_received(connection, bytes, cx)
            }
            Input::Written { connection, count } if links.owns(connection) => {
                links.handle_written(connection, count)
            }
            Input::Lost { connection } if links.owns(connection) => links.handle_lost(connection),
            Input::Received { connection, bytes } => {
                sessions.handle_received(connection, bytes, cx)
            }
            Input::Written { connection, count } => sessions.handle_written(connection, count, cx),
            Input::Lost { connection } => sessions.handle_lost(connection, cx),
            Input::PasswordChecked { connection, valid } => {
                sessions.handle_proof(connection, Proof::Password { valid }, cx)
            }
            Input::TokenChecked { connection, outcome } => {
                sessions.handle_proof(connection, Proof::Token(*outcome), cx)
            }
            Input::Forwarded { connection } => sessions.note_forwarded(connection),
            Input::Identified { connection, user } => sessions.handle_certificate(connection, user),
            Input::Manage { id, actor, from, request } => {
                admin.submit(Submission { id, actor, from, request }, &mut cx.actions)
            }
            Input::Disk { .. } if self.stale_replies.note_reply() => {}
            Input::Disk { id, reply } => {
                cx.engine.handle_disk(id, reply, cx.now.monotonic_ms)?;
                self.wake_waiters();
            }
            Input::Tick => {
                admin.handle_tick();
                sessions.handle_tick(cx);
                links.handle_tick(cx.now.monotonic_ms);
            }
            Input::Shutdown if self.stage == Stage::Serving => {
                self.stage = Stage::Stopping;
                admin.shut_down(cx);
                sessions.shut_down(cx);
                links.shut_down();
            }
            Input::Shutdown => {}
        }
        Ok(())
    }

    #[cfg(feature = "recording")]
    pub(crate) fn live_settings(&self) -> crate::host::manage::LiveSettings {
        self.cx.config.live_settings()
    }

    /// Does all that an input has made possible. Says whether the broker has stopped.
    fn finish_input(&mut self) -> Result<bool, Failure> {
        self.cx.engine.trace_journal();
        loop {
            // A request may wait for the depth that events give a queue.
            let has_news = self.work() && !self.admin.is_idle();
            if self.cx.chaos.as_mut().is_some_and(|it| mem::take(&mut it.wants_crash)) {
                self.crash();
            }
            self.sessions.flush(&mut self.cx);
            if self.links.run(&mut self.sessions, &mut self.cx) {
                self.sessions.resume_woken(&mut self.cx);
                continue;
            }
            let is_over = self.is_over();
            if is_over {
                self.cx.engine.stop()?;
            }
            let publishers_wait = self.sessions.publishers_wait_for_memory(&self.cx.engine)
                || self.links.wait_for_memory(&self.cx.engine);
            let has_arrived = self.cx.engine.maintain(publishers_wait, self.cx.now.monotonic_ms);
            self.cx.engine.trace_journal();
            let has_resumed =
                self.sessions.page_output(&mut self.cx) | self.share_disk() | self.wake_waiters();
            if !has_news && !has_arrived && !has_resumed && is_over == self.is_over() {
                return if is_over { self.cx.engine.stop() } else { Ok(false) };
            }
        }
    }

    /// Gives queues, management requests and events their turns. Says whether there were events, or
    /// copies for a trace exchange.
    #[inline]
    fn work(&mut self) -> bool {
        self.cx.engine.advance_unfinished();
        self.sessions.run_mqtt_timers(&mut self.cx);
        self.cx.engine.wake_queues();
        self.sessions.pump(&mut self.cx);
        if !self.admin.is_idle() {
            self.admin.run(&mut self.sessions, &mut self.links, &mut self.cx);
            self.cx.engine.advance_unfinished();
            self.sessions.pump(&mut self.cx);
        } else {
            self.sessions.set_requests_wait(false);
        }
        let mut has_published = false;
        while (self.cx.engine.can_publish_event() && self.cx.engine.publish_events())
            || (self.cx.engine.can_publish_copy() && self.cx.engine.publish_copies())
        {
            has_published = true;
            self.sessions.pump(&mut self.cx);
        }
        has_published
    }

    /// Lets those write who have waited for room. Says whether there were any.
    ///
    /// Whoever goes first may put the disk behind again, so they take turns at that.
    fn share_disk(&mut self) -> bool {
        let (mut writer, mut has_resumed) = (self.first_writer, false);
        for _ in 0..Writer::COUNT {
            let has_written = match writer {
                Writer::Publishers => self.sessions.admit_publishers(&mut self.cx),
                Writer::Operators => {
                    self.admin.release_publishes(&mut self.sessions, &mut self.links, &mut self.cx)
                }
                Writer::Background => self.resume_background_work(),
                Writer::Links => self.links.admit(&mut self.sessions, &mut self.cx),
            };
            writer = writer.next();
            if has_written && !has_resumed {
                (self.first_writer, has_resumed) = (writer, true);
            }
        }
        has_resumed
    }

    fn resume_background_work(&mut self) -> bool {
        let engine = &self.cx.engine;
        let has_waited = !engine.log().is_behind()
            && (engine.has_deferred_queues() | self.admin.end_wait(Wait::DiskBacklog));
        if has_waited {
            self.work();
        }
        has_waited
    }

    /// Lets those go on whose wait is over. Says whether there were any.
    fn wake_waiters(&mut self) -> bool {
        let mut has_woken_job = false;
        for wait in self.cx.engine.ended_waits() {
            self.sessions.end_wait(wait);
            has_woken_job |= self.admin.end_wait(wait);
        }
        self.sessions.resume_woken(&mut self.cx) || has_woken_job
    }

    /// Loses what a power cut may, and recovers.
    #[cold]
    fn crash(&mut self) {
        let cx = &mut self.cx;
        cx.trace.crash();
        self.sessions.cut_all(cx);
        self.links.handle_crash(&mut self.sessions, cx);
        self.admin.handle_crash(cx);
        cx.engine.restart(&cx.config, &mut cx.random);
        cx.engine.set_time(cx.now, false);
        self.stale_replies.note_crash();
    }

    /// Whether all that is left to do is to record the stop.
    fn is_over(&self) -> bool {
        let Context { config, engine, .. } = &self.cx;
        let only_inspects = config.storage.as_ref().is_some_and(|it| it.mode != StartMode::Serve);
        (self.stage == Stage::Stopping || (only_inspects && engine.is_past_inspection()))
            && self.sessions.is_empty()
            && self.links.have_stopped()
            && !(engine.has_unfinished() && engine.log().is_serving())
            && !engine.has_untried_dead_letters()
    }

    /// The next thing for the host to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.stale_replies
            .next_action(|| self.cx.engine.poll_action())
            .or_else(|| self.cx.actions.pop())
            .or_else(|| self.last_action.take())
    }

    /// What waits to be written to a connection, as slices for a vectored write. None is empty.
    /// More may follow later, with another [`Action::Write`].
    pub fn output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.sessions.output(connection).chain(self.links.output(connection))
    }

    /// As [`output`](Self::output), with what has been paged out. Only a traced broker knows that.
    #[cfg(feature = "trace")]
    #[doc(hidden)]
    pub fn whole_output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.sessions.whole_output(connection).chain(self.links.output(connection))
    }

    /// When the core next needs an [`Input::Tick`], in monotonic milliseconds. While work is left
    /// over from an earlier input, that time has already come.
    pub fn deadline(&self) -> Option<u64> {
        let Context { engine, now, .. } = &self.cx;
        if self.stage == Stage::Stopped {
            return None;
        } else if engine.wants_tick()
            || self.sessions.wants_tick(engine)
            || self.admin.wants_tick()
            || self.links.want_tick(&self.cx)
        {
            return Some(now.monotonic_ms);
        }
        let admin_ms =
            self.admin.deadline_ms(now.monotonic_ms).filter(|_| engine.log().is_serving());
        [
            self.sessions.deadline_ms(engine),
            self.links.deadline_ms(),
            engine.deadline_ms(),
            admin_ms,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The sizes of the core's tables. This walks every exchange and queue.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.sessions.count(&mut usage);
        self.links.count(&mut usage);
        self.cx.engine.count(&mut usage);
        usage
    }
}

/// What a flight recorder's checkpoint reads.
#[cfg(feature = "recording")]
impl Broker {
    pub(crate) fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    pub(crate) fn engine(&self) -> &crate::engine::Engine {
        &self.cx.engine
    }
}
