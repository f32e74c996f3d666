//! A naive broker that says what the real one owes its clients. It shares only the codec with
//! the core.
//!
//! The model reads the clients' own bytes, in the order in which the core took them. It does not
//! predict which consumer gets a message or when: it is told of each delivery, and follows each
//! copy of each message through its queue. Nothing is ever removed from its tables, so an id
//! stays valid and a checker can ask what became of something.

mod channel;
mod connection;
mod consuming;
mod limits;
mod publishing;
mod queue;
mod restart;
mod routing;
mod topology;

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::wire::{Method, MethodId};

use crate::recording::{Conn, JournalEnd, Recording};
pub(crate) use channel::{Channel, Mode};
pub(crate) use connection::{Connection, Phase};
pub(crate) use consuming::{Consumer, Handover};
pub(crate) use publishing::{Message, Stage};
pub(crate) use queue::{Queue, State};
pub(crate) use restart::Image;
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

    fn unless(self, no_wait: bool) -> Ruling<Owed<'a>> {
        Ok(if no_wait { Owed::Nothing } else { Owed::Reply(self) })
    }
}

fn reply<'a>(method: &'static str) -> Ruling<Owed<'a>> {
    Reply::of(method).unless(false)
}

/// Whether a reply of this name vouches for what is on disk.
pub(crate) fn waits_for_sync(reply: &str) -> bool {
    reply.starts_with("exchange.") || reply.starts_with("queue.") || reply == "tx.commit-ok"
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

/// Shows the broker's next answer on a channel. Where the broker has a choice, such as the name
/// of a server-named queue, the model looks and follows.
pub(crate) type Peek<'p, 'a> = &'p dyn Fn(u16) -> Option<Method<'a>>;

#[derive(Debug)]
pub(crate) struct Model<'a> {
    pub recording: &'a Recording,
    pub now_ms: u64,
    pub shutting_down: bool,
    /// The log says that the memory limit refuses the frame in hand.
    pub cites_memory_limit: bool,
    /// The most memory that lost connections' last frames may take. No limit holds those back.
    pub last_words_bytes: usize,
    pub connections: Vec<Connection<'a>>,
    pub channels: Vec<Channel<'a>>,
    pub consumers: Vec<Consumer<'a>>,
    pub queues: Vec<Queue<'a>>,
    pub messages: Vec<Message<'a>>,
    vhosts: BTreeMap<&'a str, Vhost<'a>>,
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
            now_ms: 0,
            shutting_down: false,
            connections: Vec::new(),
            channels: Vec::new(),
            consumers: Vec::new(),
            queues: Vec::new(),
            messages: Vec::new(),
            present: Vec::new(),
            vhosts: recording.config.vhosts.iter().map(|name| (&**name, Vhost::new())).collect(),
        };
        model.cut((0, 0));
        model
    }

    /// A channel as a scenario names it.
    pub fn label(&self, channel: ChannelId) -> String {
        self.recording.label(self.channels[channel].conn, self.channels[channel].number)
    }

    /// The connections whose sockets are open.
    pub fn present(&self) -> impl Iterator<Item = (Conn, &Connection<'a>)> {
        self.present.iter().map(|&conn| (conn, &self.connections[conn]))
    }

    pub fn live_queues(&self) -> impl Iterator<Item = &Queue<'a>> {
        self.vhosts.values().flat_map(|vhost| vhost.queues.values()).map(|&id| &self.queues[id])
    }

    /// The numbers of exchanges and of bindings, the default exchanges aside.
    pub fn count_routes(&self) -> (usize, usize) {
        (self.vhosts.values()).fold((0, 0), |(exchanges, bindings), vhost| {
            (exchanges + vhost.exchanges.len(), bindings + vhost.bindings.len())
        })
    }
}
