//! A naive broker that says what the real one must send. It shares only the codec with
//! the core.
//!
//! The model reads the clients' own bytes, in the order in which the core took them. It does not
//! predict which consumer gets a message or when: it is told of each delivery, and follows each
//! copy of each message through its queue. Nothing is ever removed from its tables, so an id
//! stays valid and a checker can ask what became of something.
//!
//! Each part keeps its state private, and calls only the parts below it in this table.
//!
//! | part | owns |
//! | --- | --- |
//! | [`Admin`] | The management requests that are under way. |
//! | [`Sessions`] | Connections, channels, consumers and unacked deliveries. |
//! | [`Journal`] | The states that a restart may go back to. |
//! | [`Engine`] | Settings, topology, queues, messages and statistics. |
//! | [`Env`] | What the others only read: the configuration, the time and the core's hints. |

mod admin;
mod answer;
mod arguments;
mod clocks;
pub(crate) mod code;
mod deduplication;
mod engine;
mod env;
mod features;
mod filter;
mod hazards;
mod ids;
mod journal;
pub(crate) mod patterns;
pub(crate) mod regex;
mod reply_to;
pub(crate) mod scopes;
mod session;
mod values;

use leveret_core::{Config, QueueEvent};

use crate::recording::{Conn, JournalEnd, Recording};
use admin::Admin;
pub(crate) use admin::{
    AdminRequest, Destination, ExpectedAnswer, ExpectedLife, Removal, SeenCopy, host_view,
    property_texts, trace_route,
};
pub(crate) use answer::{ClientRequest, Expected, Refusal, waits_for_sync};
pub(crate) use arguments::{Arguments, age_ms, is_policy_key};
pub(crate) use deduplication::{Cache, Gate, Memory};
use engine::Engine;
pub(crate) use engine::{Copied, Passage, Step};
pub(crate) use engine::{
    Decision, HashChoice, Loss, Message, Queue, Snapshot, Stage, State, is_alike, is_full,
};
use env::Env;
pub(crate) use env::{Hints, LoggedFault};
pub use features::{Feature, Pair};
pub(crate) use features::{Features, OPERATIONS};
pub use hazards::Hazard;
pub(crate) use hazards::Hazards;
pub(crate) use ids::{ChannelId, ConsumerId, MessageId, QueueId};
use journal::Journal;
pub(crate) use reply_to::REPLY_TO;
use session::Sessions;
pub(crate) use session::{
    Channel, Connection, Consumer, DeliveryTarget, FaultPoint, HOLD_MS, InjectedFault, Mode, Phase,
    Reader, Receiver,
};

pub(crate) use values::TEN_YEARS_MS;

#[derive(Debug)]
pub(crate) struct Model<'a> {
    pub admin: Admin<'a>,
    pub sessions: Sessions<'a>,
    pub journal: Journal<'a>,
    pub engine: Engine<'a>,
    pub env: Env<'a>,
}

/// The events that concern several parts.
impl<'a> Model<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let (env, engine) = (Env::new(recording), Engine::new(&recording.config));
        let journal = Journal::new(&engine, &env);
        Self { admin: Admin::default(), sessions: Sessions::default(), journal, engine, env }
    }

    /// Follows a queue event that the checkers have accepted.
    pub fn follow_queue_event(&mut self, id: QueueId, event: QueueEvent) {
        if let QueueEvent::StoreStart { tag_checksum, offset } = event {
            let tag = self.seekers(id, tag_checksum).next().expect("it was accepted").0;
            let max = self.config().max_stream_offsets;
            return self.engine.stream_mut(id).store_offset(tag, offset, max);
        }
        let Self { admin, engine, env, .. } = self;
        match event {
            QueueEvent::Take => admin.take_head(id, engine, env),
            QueueEvent::Show(nth) => admin.show(id, nth as usize, engine, env),
            QueueEvent::ShowAt { ahead, position } => {
                admin.look(id, (ahead as usize, position), engine, env)
            }
            _ => engine.follow_queue_event(id, event, env),
        }
    }

    /// A stream's tracked readers, with their tags.
    pub fn tracked_readers(&self, id: QueueId) -> impl Iterator<Item = (&'a str, &Reader<'a>)> {
        let consumers = self.queue(id).consumers.iter().map(|&it| self.consumer(it));
        consumers.filter_map(|it| Some((it.tag, it.reader.as_ref().filter(|it| it.is_tracked)?)))
    }

    /// Those that may be searching for a time, and whose tag has this checksum.
    pub fn seekers(
        &self,
        id: QueueId,
        tag_checksum: u32,
    ) -> impl Iterator<Item = (&'a str, &Reader<'a>)> {
        self.tracked_readers(id).filter(move |(tag, reader)| {
            reader.may_be_seeking() && crc32fast::hash(tag.as_bytes()) == tag_checksum
        })
    }

    /// The core begins or continues a management request.
    pub fn run_request(&mut self, index: usize) {
        let Self { admin, sessions, engine, env, .. } = self;
        admin.run(index, sessions, engine, env);
        if admin.current().is_some_and(|it| it.expected.is_ok()) {
            env.config = env.recording.reconfigured.get(&index).unwrap_or(env.config);
        }
    }

    /// The model has followed all of an event.
    pub fn end_event(&mut self) {
        engine::lives::note_losses(&mut self.engine, &self.env);
    }

    /// The current management request moves the queues' clock on.
    pub fn advance_clock(&mut self, ms: u64) {
        self.env.clocks.advance(ms);
        self.admin.count_advance(ms);
    }

    /// The process has ended. Unless it stopped cleanly, deliveries may not be on disk.
    pub fn exit(&mut self, is_clean: bool) {
        let Self { admin, sessions, engine, env, .. } = self;
        env.hazards.note(Hazard::ExclusiveBindingAtRestart, engine.has_exclusive_binding());
        sessions.end_all(engine, env);
        engine.exit(is_clean, env.clock_ms());
        admin.forget_requests();
        (env.is_shutting_down, env.config) = (false, &env.recording.config);
    }

    /// The broker crashes on purpose, and recovers within its process.
    pub fn crash(&mut self) {
        self.sessions.crash(&mut self.engine, &self.env);
        self.engine.crash(self.env.clock_ms());
        self.admin.crash();
        self.env.clocks.started_wall_ms = self.env.clocks.wall_ms();
    }

    /// Goes back to `snapshot`, which the journal up to `end` holds.
    pub fn restore(&mut self, end: JournalEnd, snapshot: Snapshot<'a>) {
        snapshot.restore(&mut self.engine, &self.env);
        self.journal.roll_back(end, snapshot);
    }
}

/// Shorthands for what most checkers read.
impl<'a> Model<'a> {
    pub fn recording(&self) -> &'a Recording {
        self.env.recording
    }

    pub fn config(&self) -> &'a Config {
        self.env.config()
    }

    pub fn now_ms(&self) -> u64 {
        self.env.now_ms()
    }

    pub fn clock_ms(&self) -> u64 {
        self.env.clock_ms()
    }

    pub fn connection(&self, conn: Conn) -> &Connection<'a> {
        self.sessions.connection(conn)
    }

    pub fn channel(&self, id: ChannelId) -> &Channel<'a> {
        &self.sessions.channels()[id]
    }

    pub fn receiver(&self, id: ChannelId) -> &Receiver<'a> {
        self.sessions.consumers().receiver(id)
    }

    pub fn consumer(&self, id: ConsumerId) -> &Consumer<'a> {
        &self.sessions.consumers()[id]
    }

    pub fn queue(&self, id: QueueId) -> &Queue<'a> {
        self.engine.queue(id)
    }

    pub fn message(&self, id: MessageId) -> &Message<'a> {
        &self.engine.messages()[id]
    }

    /// The durable state as it is now.
    pub fn snapshot(&self) -> Snapshot<'a> {
        self.journal.snapshot(&self.engine, &self.env)
    }

    /// A channel as a scenario names it.
    pub fn label(&self, id: ChannelId) -> String {
        self.recording().label(self.channel(id).conn, self.channel(id).number)
    }
}
