//! What the core asks of its host.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::manage::{Answer, PasswordHash, Refusal};
use super::{ConnectionId, DiskRequest, Event, Failure, RequestId};

/// Something that the host must do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// [`Broker::output`](crate::Broker::output) was empty and is not any more. Write until it is
    /// empty again; the core does not ask twice.
    Write(ConnectionId),
    /// Stop reading from the socket, so that TCP holds the peer back.
    PauseReading(ConnectionId),
    /// Read from the socket again.
    ResumeReading(ConnectionId),
    /// Close the socket. The core has forgotten the connection.
    Close(ConnectionId),
    /// Judge a login, and answer with [`Input::PasswordChecked`](crate::Input::PasswordChecked).
    #[non_exhaustive]
    CheckPassword {
        /// Who is logging in.
        connection: ConnectionId,
        /// The name that the client gave.
        user: String,
        /// The password that the client gave.
        password: Secret,
        /// What to check it against. Without one the login fails, but the host should take as long
        /// to say so, lest the time reveal that the user does not exist.
        #[doc(hidden)]
        hash: Option<PasswordHash>,
    },
    /// Carry out a request in the data directory, and answer with
    /// [`Input::Disk`](crate::Input::Disk).
    Disk { id: RequestId, request: DiskRequest },
    #[doc(hidden)]
    Answer { id: RequestId, answer: Box<Result<Answer, Refusal>> },
    /// Recovery is complete and clients can be served. It comes once, and only with storage.
    Ready,
    /// The broker cannot go on without risk to data. It ignores all further input; exit.
    Failed(Failure),
    /// Something worth a line in the log.
    Log(Event),
    /// The shutdown is complete and the process may exit.
    Stopped,
    /// Only the simulator asks for these.
    #[doc(hidden)]
    Witness(Witness),
}

/// The order of the core's work within one input, which the simulator's model follows.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Witness {
    /// The connection's next frame takes effect now, or turns out not to be a frame.
    Frame(ConnectionId),
    /// A queue hands a message to a consumer on the connection now.
    Delivery(ConnectionId),
    /// The connection is lost with this output unwritten.
    Unwritten(ConnectionId, Vec<u8>),
    /// The file number and offset at which the journal ends: first as it was recovered, and then
    /// each time that it has taken in all changes so far.
    JournalEnd(u64, u64),
    /// A queue, or the one in which a delayed exchange's messages wait, does something now.
    Deed { vhost: String, queue: String, is_delay_queue: bool, deed: Deed },
    /// For the last frame or deed, an exchange hashed to the destination of this name, or the
    /// pseudo-queue of direct reply-to made up this address, or with no chooser, a queue got it.
    Choice { chooser: String, name: String },
    /// A management request is begun or continued.
    Request(RequestId),
    /// That request has done all that it will. Its answer may yet wait for a sync.
    RequestEnd,
}

/// What a queue does in its own time. Which message it concerns is for the model to say.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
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
    /// It has gone unused, and deletes itself.
    Lapse,
    /// It hands its first message to a management request.
    Take,
    /// It shows a management request the ready message that has so many ahead of it.
    Show(u64),
}

/// Bytes that must stay out of logs. `Debug` hides them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub(crate) Vec<u8>);

impl Secret {
    /// The bytes themselves.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
