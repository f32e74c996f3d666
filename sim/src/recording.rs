//! What crossed the boundary of the core in one run, as bytes and events.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;

use leveret_core::manage::{self, Actor, Answer, Refusal, Token};
use leveret_core::{
    Chooser, Config, ConnectionId, DiskReply, DiskRequest, Failure, QueueEvent, RequestId,
    StartMode, Usage,
};
use xxhash_rust::xxh64::Xxh64;

use crate::scenario::op::Settled;
use crate::scenario::{ClientId, Step};

/// A connection's position in the order of opening.
pub(crate) type Conn = usize;

/// A journal's file number and an offset in it.
pub(crate) type JournalEnd = (u64, u64);

/// Where the management requests of users come from.
pub(crate) const OPERATOR_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 7));

/// The most rounds of a scenario with `set repeat`. Half of them fill every buffer.
pub(crate) const LAST_ROUND: u32 = 128;

#[derive(Debug, Default)]
pub(crate) struct Recording {
    pub config: Config,
    /// The steps taken: the scenario's, then those of the audit.
    pub steps: Vec<Step>,
    pub streams: Vec<Streams>,
    /// The id that the core knows the first connection by, and the first request.
    pub first_id: u64,
    /// The management requests.
    pub requests: Vec<(Actor, manage::Request)>,
    /// For each request that asks for other settings, the configuration with those.
    pub reconfigured: BTreeMap<usize, Config>,
    /// The tokens that the host has accepted.
    pub tokens: Vec<Token>,
    /// The routing key and the properties of each event for the event exchange.
    pub published_events: Vec<(&'static str, Vec<u8>)>,
    pub trace_copies: Vec<TraceCopy>,
    pub events: Vec<Event>,
    /// How many inputs the core handled.
    pub inputs: u64,
    /// How many events there were when the scenario's last step had ended.
    pub steps_end: Option<usize>,
    /// For each step that settled an outstanding delivery, the best way to name that.
    pub settled: BTreeMap<usize, Settled>,
}

/// The copy of a publish or a delivery, for the firehose.
#[derive(Debug)]
pub(crate) struct TraceCopy {
    pub vhost: String,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// All the bytes of one connection.
#[derive(Debug)]
pub(crate) struct Streams {
    pub client: ClientId,
    pub peer: SocketAddr,
    /// The user whom its certificate names.
    pub certified: Option<String>,
    /// What the client wrote. The broker may not have received all of it.
    pub sent: Vec<u8>,
    /// What the broker put out. The client may not have received all of it.
    pub output: Vec<u8>,
    /// The part of `sent` that each step wrote, with the index of the step.
    pub steps: Vec<(Range<usize>, usize)>,
    /// How much of `output` had been written when the scenario's last step had ended.
    pub written: usize,
}

impl Streams {
    pub fn new(client: ClientId, peer: SocketAddr) -> Self {
        let (sent, output) = (Vec::with_capacity(1024), Vec::with_capacity(1024));
        Self { client, peer, certified: None, sent, output, steps: Vec::new(), written: 0 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub at_ms: u64,
    pub what: What,
}

/// A request that the disk has carried out, or failed to.
#[derive(Debug, Clone)]
pub(crate) struct DiskOperation {
    pub request: DiskRequest,
    pub error: Option<DiskFailure>,
    /// How long the broker has waited for it.
    pub waited_ms: u64,
    /// A read brought other bytes than were written.
    pub is_wrong: bool,
    /// After a read of a damaged page, the messages in it that the damage touches, as they were
    /// written. After any other request, all such messages so far, since an unacked one is lost
    /// only later.
    pub damaged_messages: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum DiskFailure {
    Full,
    Unreadable,
    /// The one failure that is the core's own fault.
    NoSuchFile,
    Other(String),
}

impl DiskFailure {
    /// The failure that a reply reports, as far as the reply alone tells.
    pub fn of(reply: &DiskReply) -> Option<Self> {
        match reply {
            DiskReply::Full => Some(Self::Full),
            DiskReply::Unreadable(_) => Some(Self::Unreadable),
            DiskReply::Failed(cause) => Some(Self::Other(cause.clone())),
            _ => None,
        }
    }
}

impl fmt::Display for DiskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("no space left"),
            Self::Unreadable => f.write_str("input/output error"),
            Self::NoSuchFile => f.write_str("no such file"),
            Self::Other(cause) => cause.escape_debug().fmt(f),
        }
    }
}

/// A name that the core has picked where any of several would do.
#[derive(Debug, Clone)]
pub(crate) struct Choice {
    pub chooser: Chooser,
    /// The destination, the reply address, or the name of the queue.
    pub name: String,
}

/// Something that a queue did by itself.
#[derive(Debug, Clone)]
pub(crate) struct QueueTrace {
    pub vhost: String,
    pub queue: String,
    pub is_delay_queue: bool,
    pub event: QueueEvent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Death {
    Exit,
    Kill,
    PowerCut,
}

/// The messages that damage has missed, given as bytes in which to look for them.
#[derive(Debug, Clone)]
pub(crate) enum Undamaged {
    /// Only journals are damaged. These are the damaged batches, as they were written.
    AllBut(Vec<u8>),
    /// A checkpoint or a whole journal is damaged. The last journal is intact, and holds these
    /// bytes.
    Only(Vec<u8>),
}

/// What a broker has found in a backup.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Restored {
    pub end: JournalEnd,
    pub queues: usize,
    pub messages: u64,
}

/// What the host can measure.
#[derive(Debug, Clone)]
pub(crate) struct Gauges {
    /// The output that waits for all sockets.
    pub unwritten_bytes: usize,
    /// Each connection whose client does not read, and how much has been written to it.
    pub stalled: Vec<(Conn, usize)>,
    pub disk_used_bytes: u64,
    pub disk_free_bytes: u64,
    /// What the core has allocated and not freed, if the host counts that.
    pub heap_bytes: Option<u64>,
    /// The broker has had time to give disk space back.
    pub is_cleaned_up: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum What {
    /// The step with this index began.
    Step(usize),
    Opened(Conn),
    /// The core has been given `sent` up to this offset.
    Received(Conn, usize),
    PasswordChecked(Conn, bool),
    /// The password was a token, which has this index unless the host has refused it.
    TokenChecked(Conn, Option<usize>),
    /// The socket failed or the client hung up, and the core was told.
    Lost(Conn),
    /// Whether the client has stopped reading.
    Stalled(Conn, bool),
    /// The management request with this index was made.
    RequestMade(usize),
    Tick,
    Shutdown,

    /// A broker starts with the wall clock this far ahead of the monotonic one.
    ClockSet(u64),
    /// From now on the wall clock is this far ahead of it.
    WallJumped(u64),
    /// What `leveret --record` would have written of a broker that has ended.
    Recorded(Vec<u8>),
    /// What its flight recorder held then, and that recorder's size.
    FlightRecorded(Vec<u8>, usize),
    /// A flight recorder's checkpoint of a broker that is about to be idle.
    FlightCheckpoint(Box<leveret_core::recording::Checkpoint>),
    /// A broker with storage starts.
    Booted(StartMode),
    Disk(Box<DiskOperation>),
    /// The disk has told the broker of this much free space.
    FreeSpace(u64),
    /// The disk has damaged data without reporting an error.
    Damaged(String),
    /// The backup that the request with this index began has been restored, or why it could not be.
    Restored(usize, Box<Result<Restored, String>>),
    /// The broker crashes on purpose, and recovers within its process.
    Crashed,
    /// The process is gone, and its connections with it.
    Died(Death),
    /// Damage has cost more than the model can follow. It holds what a repair must save, if that is
    /// known.
    ModelAbandoned(Option<Undamaged>),

    /// The core took the connection's next frame.
    FrameTaken(Conn),
    /// The core gave a message to a consumer on the connection.
    Delivered(Conn),
    Queue(Box<QueueTrace>),
    /// An exchange has looked up a message's key, and says whether it has found it.
    Deduplicated(Box<str>, bool),
    /// Keys are forgotten for lack of memory.
    KeysEvicted,
    /// The core publishes the event with this index.
    EventPublished(usize),
    /// The core publishes the copy with this index to the firehose.
    TraceCopied(usize),
    /// The core has picked a name for the last frame or queue event.
    Choice(Box<Choice>),
    /// The core begins or continues a management request.
    RequestRun(usize),
    /// That request takes up the next of its messages.
    MessageTaken,
    /// That request has done all that it will, though its answer may wait for a sync.
    RequestEnded,
    /// That request advances the queues' clock by this many milliseconds.
    ClockAdvanced(u64),
    /// The commit in the last frame goes on in slices, and then its records are appended.
    CommitBegun,
    CommitEnded,
    /// So many more of a connection's consumers and deliveries are ended, or with 0, all are.
    CleanedUp(Conn, u64),
    Answered(usize, Box<Result<Answer, Refusal>>),
    /// `output` has grown to this offset.
    Output(Conn, usize),
    /// The core has released a lost or cut connection, whose `output` ends at this offset.
    Released(Conn, usize),
    /// Whether the core has stopped reading.
    Paused(Conn, bool),
    /// The core has closed the connection's channels. The socket may stay open a little longer.
    Ended(Conn),
    Closed(Conn),
    Log(Box<leveret_core::Event>),
    /// Recovery has set the queues' clock to this time.
    ClockResumed(u64),
    /// Where the journal ends: first as it was recovered, and then after each batch.
    Journal(JournalEnd),
    Ready,
    Failed(Box<Failure>),
    Stopped,

    Gauges(Box<Gauges>),
    /// Nothing is in flight and no timer is due, so the broker has done all that it is going to.
    Idle(Box<Usage>),
    /// The steps have been taken so many times, and all that they declared is deleted again.
    RoundEnded(u32),
    /// Every connection is closed and everything deleted. The second is a new broker's usage.
    Emptied(Box<[Usage; 2]>),
    /// A note in a replay, which only the trace and the page show.
    Remark(String),
    /// The run is over.
    End,
}

impl What {
    /// Whether this is the core's doing, and so belongs to the input before it.
    pub fn is_effect(&self) -> bool {
        use What::*;
        matches!(
            self,
            FrameTaken(_)
                | Delivered(_)
                | Queue(_)
                | Deduplicated(..)
                | KeysEvicted
                | EventPublished(_)
                | TraceCopied(_)
                | MessageTaken
                | Choice(_)
                | RequestRun(_)
                | RequestEnded
                | ClockAdvanced(_)
                | Crashed
                | Answered(..)
                | Output(..)
                | Released(..)
                | Paused(..)
                | Ended(_)
                | Closed(_)
                | Log(_)
                | ClockResumed(_)
                | Journal(_)
                | Ready
                | Failed(_)
                | Stopped
        )
    }
}

impl Recording {
    pub fn connection_id(&self, conn: Conn) -> ConnectionId {
        ConnectionId(self.first_id + conn as u64)
    }

    pub fn conn(&self, id: ConnectionId) -> Conn {
        id.0.wrapping_sub(self.first_id) as Conn
    }

    pub fn request_id(&self, index: usize) -> RequestId {
        RequestId(self.first_id + index as u64)
    }

    pub fn request_index(&self, id: RequestId) -> usize {
        id.0.wrapping_sub(self.first_id) as usize
    }

    /// Whether an operator has asked for any change.
    pub fn is_managed(&self) -> bool {
        self.steps.iter().any(|step| step.is_admin() && !step.is_read_only())
    }

    /// A hash of what the core wrote to clients and to files, and of when. It holds no name from
    /// the code, so a change that keeps behaviour keeps the digest.
    pub fn digest(&self) -> u64 {
        let mut hasher = Xxh64::new(0);
        for Event { at_ms, what } in &self.events {
            match what {
                What::Output(conn, end) => (0u8, at_ms, conn, end).hash(&mut hasher),
                What::Closed(conn) => (1u8, at_ms, conn).hash(&mut hasher),
                What::Answered(id, answer) => (2u8, at_ms, id, answer.is_ok()).hash(&mut hasher),
                What::Disk(done) => {
                    if let DiskRequest::Write { file, offset, parts } = &done.request {
                        (3u8, at_ms, file, offset).hash(&mut hasher);
                        parts.iter().for_each(|part| hasher.write(part));
                    }
                }
                _ => {}
            }
        }
        self.streams.iter().for_each(|streams| streams.output.hash(&mut hasher));
        hasher.finish()
    }

    /// The index of the step during which an event happened.
    pub fn step_at(&self, event: usize) -> Option<usize> {
        let earlier = &self.events[..self.events.len().min(event + 1)];
        earlier
            .iter()
            .rev()
            .find_map(|it| if let What::Step(index) = it.what { Some(index) } else { None })
    }

    /// A channel as a scenario names it.
    pub fn label(&self, conn: Conn, channel: u16) -> String {
        self.streams[conn].client.label(channel)
    }

    pub fn duration_ms(&self) -> u64 {
        self.events.last().map_or(0, |event| event.at_ms)
    }
}
