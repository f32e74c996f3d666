//! What crossed the boundary of the core in one run, as bytes and events.

use std::hash::{Hash, Hasher};
use std::net::SocketAddr;

use leveret_core::manage::{self, Actor, Answer, Refusal};
use leveret_core::{Config, DiskRequest, Failure, QueueEvent, StartMode, Usage};
use xxhash_rust::xxh64::Xxh64;

use crate::scenario::{ClientId, Step};

/// A connection's position in the order of opening, and its id for the core.
pub(crate) type Conn = usize;

/// A journal's file number and an offset in it.
pub(crate) type JournalEnd = (u64, u64);

#[derive(Debug, Default)]
pub(crate) struct Recording {
    pub config: Config,
    /// The steps taken: the scenario's, then those of the audit.
    pub steps: Vec<Step>,
    pub streams: Vec<Streams>,
    /// The management requests. An index is also the id for the core.
    pub requests: Vec<(Actor, manage::Request)>,
    pub events: Vec<Event>,
    /// How many inputs the core handled.
    pub inputs: u64,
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
}

#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub at_ms: u64,
    pub what: What,
}

/// A request that the disk has carried out, or failed to.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub request: DiskRequest,
    pub error: Option<String>,
    /// A read brought other bytes than were written.
    pub is_wrong: bool,
    /// After a read of a damaged page, the messages in it that the damage touches, as they were
    /// written. After any other request, all such so far, since an unacked one is lost only later.
    pub misread: Option<Vec<u8>>,
}

/// Something that a queue did in its own time.
#[derive(Debug, Clone)]
pub(crate) struct QueueDeed {
    pub vhost: String,
    pub queue: String,
    pub is_delay_queue: bool,
    pub deed: QueueEvent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Death {
    Exit,
    Kill,
    PowerCut,
}

/// The messages that damage has missed, by the bytes in which they lie.
#[derive(Debug, Clone)]
pub(crate) enum Spared {
    /// Only journals are damaged, in batches that should hold this.
    AllBut(Vec<u8>),
    /// A checkpoint or a whole journal is damaged. The last journal is sound, and holds this.
    Only(Vec<u8>),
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
    /// The broker has had time to give disk space back.
    pub is_tidy: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum What {
    /// The step with this index began.
    Step(usize),
    Opened(Conn),
    /// The core has been given `sent` up to this offset.
    Fed(Conn, usize),
    PasswordChecked(Conn, bool),
    /// The socket failed or the client hung up, and the core was told.
    Lost(Conn),
    /// Whether the client has stopped reading.
    Stalled(Conn, bool),
    /// The management request with this index was made.
    Asked(usize),
    Tick,
    Shutdown,

    /// A broker starts with the wall clock this far ahead of the monotonic one.
    ClockSet(u64),
    /// From now on the wall clock is this far ahead of it.
    WallJumped(u64),
    /// What `leveret --record` would have written of a broker that has ended.
    Recorded(Vec<u8>),
    /// A broker with storage starts.
    Booted(StartMode),
    Disk(Box<Request>),
    /// The disk has told the broker of this much free space.
    Measured(u64),
    /// The medium did this wrong, and did not say so.
    Harm(String),
    /// The broker crashes on purpose, and recovers within its process.
    Crashed,
    /// The process is gone, and its connections with it.
    Died(Death),
    /// Damage has cost more than the model can follow. With what a repair must save, if that is known.
    Ruined(Option<Spared>),

    /// The core took the connection's next frame.
    Took(Conn),
    /// The core gave a message to a consumer on the connection.
    Dealt(Conn),
    Did(Box<QueueDeed>),
    /// For the last frame or deed, the first of these chose the name that is the second.
    Chose(Box<(String, String)>),
    /// The core begins or continues a management request.
    Attended(usize),
    /// That request has done all that it will, though its answer may wait for a sync.
    Concluded,
    /// For that request, the clock of queues moves on by so much.
    Skipped(u64),
    Answered(usize, Box<Result<Answer, Refusal>>),
    /// `output` has grown to this offset.
    Output(Conn, usize),
    /// The core has done with a lost or cut connection, whose `output` ends at this offset.
    Forgotten(Conn, usize),
    /// Whether the core has stopped reading.
    Paused(Conn, bool),
    /// The core released all that the connection held. The socket may stay open a little longer.
    Ended(Conn),
    Closed(Conn),
    Log(Box<leveret_core::Event>),
    /// Having recovered, the core reads this on the clock of queues.
    ClockResumed(u64),
    /// Where the journal ends: first as it was recovered, and then after each batch.
    Journal(JournalEnd),
    Ready,
    Failed(Box<Failure>),
    Stopped,

    Gauged(Box<Gauges>),
    /// Nothing is in flight and no timer is due, so the broker has done all that it is going to.
    Rest(Box<Usage>),
    /// Every connection is closed and everything deleted. The second is a new broker's usage.
    Emptied(Box<[Usage; 2]>),
    /// Something in a replay that is only for the reader.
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
            Took(_)
                | Dealt(_)
                | Did(_)
                | Chose(_)
                | Attended(_)
                | Concluded
                | Skipped(_)
                | Crashed
                | Answered(..)
                | Output(..)
                | Forgotten(..)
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
    /// Whether an operator has asked for any change.
    pub fn is_managed(&self) -> bool {
        self.steps.iter().any(|step| step.manages() && !step.only_looks())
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

    pub fn duration_ms(&self) -> u64 {
        self.events.last().map_or(0, |event| event.at_ms)
    }
}
