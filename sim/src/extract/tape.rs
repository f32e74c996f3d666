//! The recordings of one broker and its restarts, as one list of what happened.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use leveret_core::manage::{Actor, MessageReport, Request};
use leveret_core::recording::Checkpoint;
use leveret_core::{Config, Now, StartMode};

use crate::recording::{Choice, Conn};
use crate::scenario::op::{self, UpdateSecret};

#[derive(Debug, Default)]
pub(super) struct Tape {
    pub config: Config,
    pub seed: u64,
    /// The broker's clocks at the first event.
    pub started: Now,
    /// What the broker had before the first event, unless that was nothing.
    pub start: Option<Start>,
    pub events: Vec<Event>,
    pub streams: Vec<Stream>,
    /// The delays that began with the event of each index.
    pub delays: BTreeMap<usize, Vec<Delay>>,
    /// A replay has shown what the broker put out, from the first input to the last.
    pub is_replayed: bool,
    /// What a reader of the scenario should know. None of it is the user's text.
    pub notes: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Start {
    pub state: Checkpoint,
    /// The first of the messages that wait in each queue, by its vhost and name.
    pub messages: BTreeMap<(String, String), Vec<MessageReport>>,
}

#[derive(Debug)]
pub(super) struct Event {
    /// From the start of the tape.
    pub at_ms: u64,
    pub what: What,
}

#[derive(Debug)]
pub(super) enum What {
    Opened(Conn),
    /// The broker has been given the client's bytes up to this offset.
    Received(Conn, usize),
    /// So many more bytes are written, which may be all that there were.
    Written {
        conn: Conn,
        count: usize,
        is_all: bool,
    },
    Lost(Conn),
    PasswordChecked(Conn),
    Request(Box<Management>),
    Disk(Box<op::Disk>),
    Tick,
    WallJumped(i64),
    Shutdown,
    /// The process has ended, and another follows.
    Ended(Box<Death>),
    Started(StartMode),
}

#[derive(Debug)]
pub(super) struct Management {
    pub actor: Actor,
    pub request: Request,
    /// The connection that it names.
    pub conn: Option<Conn>,
    pub is_refused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Death {
    /// The core had neither stopped nor given up.
    pub is_sudden: bool,
    /// The requests that the disk did, and the broker never heard of.
    pub unanswered: Vec<op::Disk>,
    /// The next broker found less than was written.
    pub has_lost_writes: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Delay {
    /// The client read nothing for so many milliseconds.
    Client(Conn, u64),
    Disk(u64),
    /// The broker stood still until this event, as in a suspend.
    Process,
}

/// One connection.
#[derive(Debug)]
pub(super) struct Stream {
    pub peer: SocketAddr,
    pub certified: Option<String>,
    /// It was open at the checkpoint, so `sent` has a protocol header and no handshake.
    pub is_resumed: bool,
    /// What the host has made of each password that it was asked about.
    pub checks: Vec<UpdateSecret>,
    pub sent: Vec<u8>,
    /// The longest time in which nothing came from the client.
    pub silence_ms: u64,
    /// The indexes of its first and its last event.
    pub first_event: usize,
    pub last_event: usize,
    /// The rest is known only from a replay.
    pub replayed: Replayed,
}

#[derive(Debug, Default)]
pub(super) struct Replayed {
    /// What the socket has taken.
    pub output: Vec<u8>,
    /// The broker had more to say, or may have had.
    pub is_output_cut: bool,
    /// The names that the broker made up, by the end of the frame that asked for them.
    pub choices: BTreeMap<usize, Vec<Choice>>,
    /// Each channel that the broker closed, by how much of `sent` it had taken then. Channel 0 is
    /// the connection.
    pub closes: Vec<(usize, u16)>,
    /// The broker closed the connection for something that the client did.
    pub has_exception: bool,
}

impl Stream {
    pub fn new(peer: SocketAddr) -> Self {
        Self {
            peer,
            certified: None,
            is_resumed: false,
            checks: Vec::new(),
            sent: Vec::new(),
            silence_ms: 0,
            first_event: 0,
            last_event: 0,
            replayed: Replayed::default(),
        }
    }
}
