//! A naive broker that says what the real one owes its clients. It shares only the codec with
//! the core.
//!
//! The model reads the clients' own bytes, in the order in which the core took them. It does not
//! predict which consumer gets a message or when: it is told of each delivery, and follows each
//! copy of each message through its queue. Nothing is ever removed from its tables, so an id
//! stays valid and a checker can ask what became of something.

mod access;
mod arguments;
mod channel;
mod chaos;
mod clocks;
mod connection;
mod consuming;
mod controls;
mod deeds;
mod definitions;
mod errands;
mod hazards;
mod ledger;
mod limits;
mod login;
mod message;
pub(crate) mod patterns;
mod publishing;
mod queue;
mod reply_to;
mod republishing;
mod restart;
mod routing;
mod settings;
mod topology;
mod tracing;
mod views;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use leveret_core::Shortage;
use leveret_core::manage::{self, Answer, Fault};
use leveret_core::wire::{Method, MethodId};

use crate::recording::{Conn, JournalEnd, Recording};
use access::Access;
pub(crate) use access::NOT_PERMITTED;
pub(crate) use arguments::{Arguments, TEN_YEARS_MS};
pub(crate) use channel::{Channel, Mode};
pub(crate) use chaos::{Chance, HOLD_MS, Strike};
use clocks::Clocks;
pub(crate) use connection::{Connection, Phase};
pub(crate) use consuming::{Consumer, Handover};
pub(crate) use errands::{Due, Errand};
pub use hazards::Hazard;
pub(crate) use hazards::Hazards;
use ledger::Ledger;
pub(crate) use message::{Message, Stage};
pub(crate) use patterns::{BROKEN, ESCAPED, NESTED};
pub(crate) use queue::{Change, Queue, State};
pub(crate) use reply_to::REPLY_TO;
pub(crate) use restart::Image;
use restart::Vhosts;
pub(crate) use routing::Draw;
use topology::Vhost;

pub(crate) type ChannelId = usize;
pub(crate) type ConsumerId = usize;
pub(crate) type MessageId = usize;
pub(crate) type QueueId = usize;

/// The reply codes of exceptions.
pub(crate) mod code {
    pub const CONNECTION_FORCED: u16 = 320;
    pub const ACCESS_REFUSED: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const RESOURCE_LOCKED: u16 = 405;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const FRAME_ERROR: u16 = 501;
    pub const SYNTAX_ERROR: u16 = 502;
    pub const COMMAND_INVALID: u16 = 503;
    pub const CHANNEL_ERROR: u16 = 504;
    pub const UNEXPECTED_FRAME: u16 = 505;
    pub const RESOURCE_ERROR: u16 = 506;
    pub const NOT_ALLOWED: u16 = 530;
    pub const NOT_IMPLEMENTED: u16 = 540;
}

/// Why a request must be refused: a reply code, and the rule in plain words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Refusal(pub u16, pub &'static str);

type Ruling<T> = Result<T, Refusal>;

fn require(condition: bool, code: u16, otherwise: &'static str) -> Ruling<()> {
    if condition { Ok(()) } else { Err(Refusal(code, otherwise)) }
}

/// What the broker owes in answer to one frame.
#[derive(Debug, Clone)]
pub(crate) enum Owed<'a> {
    Nothing,
    Reply(Reply<'a>),
    /// A message from the queue, or word that there is none.
    Get {
        queue: QueueId,
        no_ack: bool,
    },
    /// An exception that closes this channel, or with 0 the connection.
    Exception {
        channel: u16,
        refusal: Refusal,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Reply<'a> {
    pub method: &'static str,
    /// The queue or consumer that the reply names.
    pub subject: Option<Cow<'a, str>>,
    pub messages: Option<usize>,
    pub consumers: Option<usize>,
}

impl<'a> Reply<'a> {
    fn of(method: &'static str) -> Self {
        Self { method, subject: None, messages: None, consumers: None }
    }

    /// Whether it will [vouch](vouches) for what is on disk.
    pub fn waits_for_sync(&self) -> bool {
        waits_for_sync(self.method, self.subject.as_deref().unwrap_or_default())
    }

    fn unless(self, no_wait: bool) -> Ruling<Owed<'a>> {
        Ok(if no_wait { Owed::Nothing } else { Owed::Reply(self) })
    }
}

fn reply<'a>(method: &'static str) -> Ruling<Owed<'a>> {
    Reply::of(method).unless(false)
}

/// A reply address is no part of the topology.
fn waits_for_sync(reply: &str, subject: &str) -> bool {
    (reply.starts_with("exchange.") || reply.starts_with("queue.") || reply == "tx.commit-ok")
        && !subject.starts_with(REPLY_TO)
}

/// Whether a reply vouches for what is on disk.
pub(crate) fn vouches(reply: &Method<'_>) -> bool {
    waits_for_sync(reply.name(), if let Method::QueueDeclareOk(ok) = reply { ok.queue } else { "" })
}

/// Something that a client did, or that befell it, with the answer that it is owed.
#[derive(Debug, Clone)]
pub(crate) struct Request<'a> {
    pub conn: Conn,
    pub channel: u16,
    pub name: &'static str,
    /// The method that an exception must blame, where that is beyond doubt.
    pub blame: Option<MethodId>,
    pub owed: Owed<'a>,
}

/// Shows the broker's next answer on a channel. Where the broker has a choice, such as a
/// consumer tag, the model looks and follows.
pub(crate) type Peek<'p, 'a> = &'p dyn Fn(u16) -> Option<Method<'a>>;

#[derive(Debug)]
pub(crate) struct Model<'a> {
    pub recording: &'a Recording,
    pub now_ms: u64,
    pub clocks: Clocks,
    /// When the broker last recovered, on the queues' clock.
    pub started_ms: u64,
    /// What the broker chose, and for whom, in the frame or the deed in hand.
    pub choices: Vec<(String, String)>,
    pub draws: Vec<Draw>,
    /// The fault that the log says strikes the frame in hand: at which queue, and at which count.
    pub fault: Option<(Fault, String, u64)>,
    /// The chance that the frame in hand gave chaos.
    pub chance: Option<Chance>,
    pub hazards: Hazards,
    pub shutting_down: bool,
    /// What the log says that publishers wait for, and since when.
    pub shortage: Option<(Shortage, u64)>,
    /// The log says that the memory limit refuses the frame in hand.
    pub cites_memory_limit: bool,
    /// The most memory that lost connections' last frames may take. No limit holds those back.
    pub last_words_bytes: usize,
    pub connections: Vec<Connection<'a>>,
    pub channels: Vec<Channel<'a>>,
    pub consumers: Vec<Consumer<'a>>,
    pub queues: Vec<Queue<'a>>,
    pub messages: Vec<Message<'a>>,
    /// The management requests that have been begun and not answered, and the one in hand.
    pub errands: BTreeMap<usize, Errand<'a>>,
    pub errand: usize,
    /// The answers that requests get, sooner or later.
    pub answers: BTreeMap<usize, &'a Result<Answer, manage::Refusal>>,
    /// A vhost's limit on queues does not bind an import.
    is_importing: bool,
    ledger: Ledger<'a>,
    access: Rc<Access<'a>>,
    vhosts: Vhosts<'a>,
    /// The durable part of `vhosts`, for images to share until it changes.
    durable_vhosts: OnceCell<Rc<Vhosts<'a>>>,
    present: Vec<Conn>,
    /// The moments that a restart may go back to, oldest first.
    cuts: Vec<(JournalEnd, Image<'a>)>,
}

impl<'a> Model<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut model = Self {
            recording,
            cites_memory_limit: false,
            last_words_bytes: 0,
            cuts: Vec::new(),
            durable_vhosts: OnceCell::new(),
            now_ms: 0,
            clocks: Clocks::default(),
            is_importing: false,
            fault: None,
            chance: None,
            ledger: Ledger::default(),
            started_ms: 0,
            choices: Vec::new(),
            draws: Vec::new(),
            hazards: Hazards::default(),
            shutting_down: false,
            shortage: None,
            connections: Vec::new(),
            channels: Vec::new(),
            consumers: Vec::new(),
            queues: Vec::new(),
            messages: Vec::new(),
            present: Vec::new(),
            errands: BTreeMap::new(),
            errand: 0,
            answers: BTreeMap::new(),
            access: Access::new(&recording.config).into(),
            vhosts: recording.config.vhosts.iter().map(|name| (&**name, Vhost::new())).collect(),
        };
        model.cut((0, 0));
        model
    }

    fn choice(&self, chooser: &str) -> Option<&str> {
        self.choices.iter().find(|it| it.0 == chooser).map(|it| &*it.1)
    }

    /// A channel as a scenario names it.
    pub fn label(&self, channel: ChannelId) -> String {
        self.recording.label(self.channels[channel].conn, self.channels[channel].number)
    }

    /// The connections whose sockets are open.
    pub fn present(&self) -> impl Iterator<Item = (Conn, &Connection<'a>)> {
        self.present.iter().map(|&conn| (conn, &self.connections[conn]))
    }

    /// Those that have opened a vhost and are not closing.
    pub fn open_connections(&self) -> impl Iterator<Item = &Connection<'a>> {
        self.present().map(|it| it.1).filter(|it| it.phase == Phase::Open)
    }

    pub fn live_queues(&self) -> impl Iterator<Item = &Queue<'a>> {
        self.vhosts.values().flat_map(|vhost| vhost.queues.values()).map(|&id| &self.queues[id])
    }

    /// The live queues, and those in which delayed messages wait.
    pub fn all_queues(&self) -> impl Iterator<Item = &Queue<'a>> {
        self.vhosts.values().flat_map(Vhost::all_queues).map(|id| &self.queues[id])
    }

    pub fn find_live_queue(&self, vhost: &str, name: &str, is_delay: bool) -> Option<QueueId> {
        let vhost = self.vhosts.get(vhost)?;
        if is_delay {
            vhost.exchanges.get(name)?.delay_queue
        } else {
            vhost.queues.get(name).copied()
        }
    }

    pub fn is_live(&self, id: QueueId) -> bool {
        let Queue { vhost, name, is_delay_queue, .. } = &self.queues[id];
        self.find_live_queue(vhost, name, *is_delay_queue) == Some(id)
    }

    /// The numbers of exchanges and of bindings, the default exchanges aside.
    pub fn count_routes(&self) -> (usize, usize) {
        (self.vhosts.values()).fold((0, 0), |(exchanges, bindings), vhost| {
            (exchanges + vhost.exchanges.len(), bindings + vhost.bindings.len())
        })
    }
}
