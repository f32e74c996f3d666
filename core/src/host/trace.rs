//! What the core reports to the simulator. Without the `trace` feature it reports nothing.

use alloc::string::String;
use alloc::vec::Vec;

use super::{ConnectionId, RequestId};

/// The order of the core's work within one input, which the simulator's model follows.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TraceEvent {
    /// The connection's next frame takes effect now, or turns out not to be a frame.
    Frame(ConnectionId),
    /// A queue hands a message to a consumer on the connection now.
    Delivery(ConnectionId),
    /// The connection is lost or cut with this output unwritten.
    Unwritten(ConnectionId, Vec<u8>),
    /// The file number and offset at which the journal ends: first as it was recovered, and then
    /// each time that it has taken in all changes so far.
    JournalEnd(u64, u64),
    /// Recovery is complete, and the clock of queues goes on from this time.
    Clock(u64),
    /// A queue, or the one in which a delayed exchange's messages wait, does something now.
    Queue { vhost: String, queue: String, is_delay_queue: bool, event: QueueEvent },
    /// A name that the core has chosen for the last frame or queue event.
    Choice { chooser: Chooser, name: String },
    /// An event is published to the event exchange now.
    Event { routing_key: &'static str, properties: Vec<u8> },
    /// The copy of a publish or a delivery is published to the vhost's trace exchange now.
    TraceCopy { vhost: String, routing_key: Vec<u8>, properties: Vec<u8>, body: Vec<u8> },
    /// An exchange has looked up the key of the message that enters its queues now.
    Deduplicated { exchange: String, is_duplicate: bool },
    /// The largest cache of keys loses its oldest, for lack of memory.
    KeysEvicted,
    /// A management request is begun or continued.
    Request(RequestId),
    /// That request has accepted the next of its many messages, and routes or enqueues it now.
    NextMessage,
    /// That request has done all that it will. Its answer may yet wait for a sync.
    RequestEnd,
    /// The commit in the last frame goes on in slices, and its records are held back.
    CommitBegin,
    /// They are appended now.
    CommitEnd,
    /// So many more of the consumers and deliveries that the connection has given up are ended now.
    /// The last report is of none.
    Cleanup(ConnectionId, u64),
    /// A test moves the clock of queues on by this many milliseconds.
    Skip(u64),
    /// The broker crashes on purpose now, and begins to recover.
    Crash,
}

/// What a queue does in its own time. Which message it concerns is for the model to say.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueEvent {
    /// It prepares for a `basic.get`, which may yet have to wait.
    Poll,
    /// It drops an expired message.
    Expire,
    /// It drops a message to get within its length limit.
    Trim,
    /// A message's back-off ends.
    Retry,
    /// It routes a dead letter or a message that is due.
    Republish,
    /// It tries again to route the held dead letter that has so many ahead of it.
    RepublishHeld(u64),
    /// It has gone unused, and deletes itself.
    DeleteUnused,
    /// Its connection ended in an earlier step, and it is deleted now.
    DeleteExclusive,
    /// It hands its first message to a management request.
    Take,
    /// It shows a management request the message that has so many ahead of it. Held dead letters
    /// come after ready messages.
    Show(u64),
    /// It shows a search or a removal the message that has so many, in any state, ahead of it.
    ShowAt { ahead: u64, position: u64 },
    /// All messages of a stream below this offset are committed now.
    Commit(u64),
    /// All messages of a stream below this offset are gone now.
    TrimTo(u64),
    /// A tracked consumer's search by time has ended at `offset`. Its tag has this CRC-32.
    StoreStart { tag_checksum: u32, offset: u64 },
    /// It knows the key of the message that is to enter it, and drops that.
    Duplicate,
    /// It does not know that key.
    Unique,
}

/// What a name is chosen for.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Chooser {
    /// A queue that was declared without one.
    QueueName,
    /// A consumer that was started without one.
    ConsumerTag,
    /// A channel's address for direct reply-to.
    ReplyAddress,
    /// The destination that the consistent-hash exchange of this name has picked.
    Hash(String),
}
