//! What a node asks of its host.

use bytes::Bytes;
use leveret_core::{DiskReply, DiskRequest, RequestId};

use super::{Event, Failure, InheritedClock, LinkId, Refusal, Run};

/// Something that the host must do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Resolve `HOST:PORT` afresh, and connect. What is sent meanwhile waits. The node has its own timeout.
    Connect { link: LinkId, address: String },
    /// Write all of `parts`. The node bounds how much is under way. Each link should get its turn often,
    /// since heartbeats have links of their own so as not to wait behind a large message.
    Send { link: LinkId, parts: Vec<Bytes> },
    /// Close the link, and drop what it has not written.
    Close(LinkId),
    /// Carry out a request in the data directory, and answer with [`Input::Disk`](crate::Input::Disk).
    ///
    /// Commits wait for writes and syncs of [`FileKind::Log`](leveret_core::FileKind::Log), so give those a
    /// thread. The node reads no byte before its write is answered, so reads may have a thread too. But
    /// a name can come to mean another file, by a create, rename or delete.
    Disk { id: RequestId, request: DiskRequest },
    /// Make a new broker with storage, and pass its disk requests on as [`Input::Request`](crate::Input::Request).
    /// It recovers at once, but may answer nobody before the first [`Lease`](Self::Lease).
    StartBroker {
        run: Run,
        /// Until the broker is ready, its wall clock must go on from [this](InheritedClock::wall_ms), so that
        /// a difference between two machines expires nothing.
        clock: InheritedClock,
        /// No broker has become ready in this cluster yet, so this is the time to import definitions.
        is_first: bool,
    },
    /// The answer to a broker's [`Input::Request`](crate::Input::Request).
    Reply { run: Run, id: RequestId, reply: DiskReply },
    /// No other node serves before this monotonic time. From then until the next lease, the broker may take
    /// inputs, but none of its bytes or answers may leave.
    Lease { run: Run, until_ms: u64 },
    /// Shut the broker down, and say [`Input::BrokerStopped`](crate::Input::BrokerStopped) when it has stopped.
    StopBroker(Run),
    /// Drop the broker and close its clients' sockets, as a crash would.
    DropBroker(Run),
    /// The answer to [`Input::Command`](crate::Input::Command).
    Answer { id: RequestId, outcome: Result<(), Refusal> },
    /// Something worth a line in the log.
    Log(Event),
    /// The node cannot go on. It ignores all further input; exit.
    Failed(Failure),
    /// The shutdown is complete and the process may exit.
    Stopped,
}
