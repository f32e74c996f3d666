//! What the core asks of its host.

use alloc::boxed::Box;
use alloc::string::String;
use core::net::SocketAddr;

use super::definition::PasswordHash;
use super::request::{Answer, Refusal};
use super::{ConnectionId, DiskRequest, Event, Failure, RequestId, Secret, TraceEvent};
use crate::wire::OwnedTable;

/// Something that the host must do.
///
/// A later release adds a variant, here or to [`DiskRequest`], only if it may be ignored or a new
/// setting asks for it.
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
    /// Check a password, and answer with [`Input::PasswordChecked`](crate::Input::PasswordChecked).
    #[non_exhaustive]
    CheckPassword {
        /// Who is logging in.
        connection: ConnectionId,
        /// Where from.
        peer: SocketAddr,
        /// The name that the client gave.
        user: String,
        /// The password that the client gave.
        password: Secret,
        /// What to check it against. Without one the login fails, but the host should take as long
        /// to say so, or the time would reveal that the user does not exist.
        #[doc(hidden)]
        hash: Option<PasswordHash>,
    },
    /// Open a connection for a link, write its [`greeting`](crate::client::greeting), and answer with
    /// [`Input::Connected`](crate::Input::Connected) or `ConnectFailed`.
    #[doc(hidden)]
    Connect {
        id: RequestId,
        /// As the host has sealed it.
        uri: Secret,
        client_properties: OwnedTable,
        /// Nobody else may use the host's files, or its place on the network to log in as `guest`.
        by_administrator: bool,
    },
    /// Check the password in a link's URI that names no host, and answer with
    /// [`Input::LinkPasswordChecked`](crate::Input::LinkPasswordChecked).
    #[doc(hidden)]
    CheckLinkPassword { id: RequestId, uri: Secret, hash: Option<PasswordHash> },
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
    Trace(TraceEvent),
}
