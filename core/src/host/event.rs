//! What the core reports for the log.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;
use core::net::SocketAddr;

use super::change::AuditEntry;
use super::fault::Fault;
use super::link::{LinkName, LinkNews};
use super::{ConnectionId, FileName};

/// Something that an operator may want to know. `Display` gives one line, with the peer's text
/// escaped.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A client logged in and opened a vhost.
    #[non_exhaustive]
    ConnectionOpened {
        connection: ConnectionId,
        peer: SocketAddr,
        user: String,
        vhost: String,
        /// That of an MQTT client.
        client_id: Option<String>,
    },
    /// A connection ended. Each connection gets exactly one of these.
    #[non_exhaustive]
    ConnectionClosed { connection: ConnectionId, peer: SocketAddr, reason: CloseReason },
    /// The broker closed a channel for an error.
    #[non_exhaustive]
    ChannelClosed {
        connection: ConnectionId,
        peer: SocketAddr,
        channel: u16,
        text: String,
        /// The cause was the memory limit, which the simulator cannot predict.
        #[doc(hidden)]
        at_memory_limit: bool,
    },
    /// The data directory has been read.
    #[non_exhaustive]
    Recovered { queues: usize, messages: u64, clean: bool },
    /// The journal ended in a write that a crash cut short. Nothing in it was confirmed.
    #[non_exhaustive]
    TornTail { file: FileName, offset: u64 },
    /// Stored bytes are not as they were written.
    Corruption(Damage),
    /// A queue lost messages to corruption.
    #[non_exhaustive]
    MessagesLost { vhost: String, queue: String, count: u64 },
    /// All users were lost to corruption, so nobody can log in.
    UsersLost,
    /// Records from this offset on are damaged beyond repair, so what they said is unknown.
    #[non_exhaustive]
    RecordsLost { file: FileName, offset: u64 },
    /// What the last lost records held, as the batch after them tells.
    #[non_exhaustive]
    LostRecordsCounted { messages: u64, settings: u64 },
    /// The newest checkpoint is damaged, so recovery starts from this older one.
    #[non_exhaustive]
    OlderCheckpointUsed { file: FileName },
    /// A read of a page went wrong, and a later one did not.
    #[non_exhaustive]
    ReadRecovered { file: FileName, offset: u64 },
    /// The data directory has an older format, and is being given the current one.
    #[non_exhaustive]
    Upgrading { from: u32, to: u32 },
    /// One of the vhosts or users that a new broker should start with is invalid.
    #[non_exhaustive]
    SettingIgnored { cause: String },
    /// The broker injected a fault, at the `nth` publish to or ack from `queue`, or on
    /// request if that is 0.
    #[doc(hidden)]
    Fault { fault: Fault, queue: String, nth: u64 },
    /// Publishers are blocked.
    Blocked(Shortage),
    /// No publisher is blocked any more.
    Unblocked,
    /// The disk has left this request unanswered for too long. Publishers are blocked.
    #[non_exhaustive]
    DiskSlow { request: String, waited_ms: u64 },
    /// The disk has caught up after that.
    #[non_exhaustive]
    DiskAnswers { waited_ms: u64 },
    /// A blocked publisher has hung up, and there is no memory for the last it sent.
    #[non_exhaustive]
    InputDropped { connection: ConnectionId, peer: SocketAddr, bytes: usize },
    /// Someone has changed a setting or the topology, or has discarded messages.
    #[doc(hidden)]
    Audit(Box<AuditEntry>),
    /// More events waited for the event exchange than there was room for.
    #[non_exhaustive]
    EventsDropped { count: u64 },
    /// More copies waited for `amq.rabbitmq.trace` than there was room for.
    #[non_exhaustive]
    TraceCopiesDropped { count: u64 },
    /// Keys of deduplication have been forgotten before their time, for lack of memory. It is told at
    /// most once a minute.
    #[non_exhaustive]
    KeysEvicted { count: u64 },
    /// A shovel or a federation link has started, failed or ended.
    #[doc(hidden)]
    Link { link: Box<LinkName>, news: LinkNews },
    /// A parameter's links do not run, since nobody has resumed them after their import.
    #[doc(hidden)]
    LinksImported { vhost: String, component: String, name: String },
    /// One of the [logged connections](crate::Config::logged_connections) has received or sent a method.
    #[non_exhaustive]
    Method { connection: ConnectionId, peer: SocketAddr, channel: u16, is_sent: bool, text: String },
}

/// A place where the data directory is corrupt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file that is damaged or missing.
    pub file: FileName,
    /// Where the damage starts, or the checksummed unit that holds it.
    pub offset: u64,
    /// What is wrong.
    pub cause: &'static str,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "corruption in {} at offset {}: {}", self.file, self.offset, self.cause)
    }
}

/// Why a broker gave up.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Recovery found corruption, and changed nothing.
    #[error("{0}")]
    Corrupt(Damage),
    /// A later release wrote the directory. Nothing was changed.
    #[error("{file} has format {version}, which is newer than this release can read")]
    #[non_exhaustive]
    NewerFormat { file: FileName, version: u32 },
    /// The files may lack what the member's log has. Nothing was changed.
    #[error("the data directory belongs to a member of a cluster")]
    ClusterMember,
    /// The disk refused a request.
    #[error("could not {request}: {cause}")]
    #[non_exhaustive]
    Disk { request: String, cause: String },
}

/// What blocked publishers wait for. `Display` gives the reason in `connection.blocked`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// The memory limit is reached.
    Memory,
    /// Free disk space is at its limit.
    Disk,
    /// The disk does not answer.
    SlowDisk,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "low on memory",
            Self::Disk => "low on disk",
            Self::SlowDisk => "the disk is slow",
        })
    }
}

/// Why a connection ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloseReason {
    /// The client sent `connection.close`, or MQTT's DISCONNECT.
    Requested,
    /// The socket closed without a `connection.close`.
    Lost,
    /// The first bytes were not an AMQP 0-9-1 protocol header.
    WrongProtocol,
    /// The client did not open a vhost in time.
    HandshakeTimeout,
    /// Nothing arrived for two heartbeat intervals.
    MissedHeartbeats,
    /// The login was refused, for this cause. The client is told less.
    LoginRefused(String),
    /// The broker raised a connection exception with this reply text.
    Exception(String),
    /// The broker cut it on purpose, to test the client.
    Chaos,
    /// Output that waited on the disk for the client to read it is damaged.
    DamagedOutput,
}

impl Event {
    /// Whether something went wrong, as opposed to normal operation.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::ConnectionOpened { .. }
                | Self::Recovered { .. }
                | Self::Upgrading { .. }
                | Self::Unblocked
                | Self::Audit(_)
                | Self::Method { .. }
                | Self::Link { news: LinkNews::Running | LinkNews::Finished, .. }
                | Self::DiskAnswers { .. }
                | Self::ConnectionClosed { reason: CloseReason::Requested, .. }
        )
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConnectionOpened { peer, user, vhost, client_id, .. } => {
                write!(f, "connection {peer} opened: user {user:?}, vhost {vhost:?}")?;
                client_id.iter().try_for_each(|id| write!(f, ", MQTT client {id:?}"))
            }
            Self::ConnectionClosed { peer, reason, .. } => {
                write!(f, "connection {peer} closed: {reason}")
            }
            Self::ChannelClosed { peer, channel, text, .. } => {
                write!(f, "channel {channel} of connection {peer} closed: {text:?}")
            }
            Self::Recovered { queues, messages, clean } => {
                let after = if *clean { "a clean stop" } else { "a crash" };
                write!(f, "recovered {messages} messages in {queues} queues after {after}")
            }
            Self::TornTail { file, offset } => {
                write!(
                    f,
                    "cut a torn tail from {file} at offset {offset}; none of it was confirmed"
                )
            }
            Self::Corruption(damage) => damage.fmt(f),
            Self::MessagesLost { vhost, queue, count } => {
                write!(f, "queue {queue:?} in vhost {vhost:?} lost {count} messages to corruption")
            }
            Self::UsersLost => f.write_str(
                "all users were lost to corruption, so nobody can log in; \
                 start the broker with --definitions to add some",
            ),
            Self::RecordsLost { file, offset } => write!(
                f,
                "records of {file} at offset {offset} are lost, with any messages in them; \
                 if they changed users, permissions or topology, that change is undone, \
                 so review those"
            ),
            Self::LostRecordsCounted { messages, settings } => write!(
                f,
                "those records held {messages} messages, which may have been acked since, \
                 and {settings} changes to users, permissions and other settings"
            ),
            Self::OlderCheckpointUsed { file } => {
                write!(f, "the newest checkpoint is not whole, so {file} is used instead")
            }
            Self::ReadRecovered { file, offset } => write!(
                f,
                "a read of {file} at offset {offset} went wrong, and a later one did not; \
                 nothing is lost, but check the disk"
            ),
            Self::Upgrading { from, to } => write!(
                f,
                "upgrading the data directory from format {from} to {to}, \
                 which earlier releases cannot read"
            ),
            Self::SettingIgnored { cause } => {
                write!(f, "a default vhost or user was left out: {cause:?}")
            }
            Self::Fault { fault, queue, nth: 0 } if queue.is_empty() => {
                write!(f, "chaos: {fault}, on request")
            }
            Self::Fault { fault, queue, nth: 0 } => {
                write!(f, "chaos: {fault} at queue {queue:?}, on request")
            }
            Self::Fault { fault, queue, nth } if fault.applies_to_acks() => {
                write!(f, "chaos: {fault} at ack {nth} from queue {queue:?}")
            }
            Self::Fault { fault, queue, nth } => {
                write!(f, "chaos: {fault} at publish {nth} to queue {queue:?}")
            }
            Self::Blocked(shortage) => write!(f, "publishers are blocked: {shortage}"),
            Self::DiskSlow { request, waited_ms } => write!(
                f,
                "the disk is slow: it has been asked to {request} for {} s; \
                 confirms wait and publishers are blocked until it answers",
                waited_ms / 1000
            ),
            Self::DiskAnswers { waited_ms } => {
                write!(f, "the disk answers again, after {} s", waited_ms / 1000)
            }
            Self::InputDropped { peer, bytes, .. } => write!(
                f,
                "connection {peer} hung up while blocked, and its last {bytes} bytes are dropped \
                 for lack of memory; none of their messages was confirmed"
            ),
            Self::Audit(entry) => entry.fmt(f),
            Self::EventsDropped { count } => {
                write!(f, "{count} events were dropped, since too many waited to be published")
            }
            Self::TraceCopiesDropped { count } => write!(
                f,
                "{count} copies for amq.rabbitmq.trace were dropped, since too many waited to be \
                 published"
            ),
            Self::KeysEvicted { count } => write!(
                f,
                "{count} deduplication keys were forgotten early, so their duplicates pass; \
                 keys get an eighth of the memory limit, so raise that or lower x-cache-ttl"
            ),
            Self::Method { peer, channel, is_sent, text, .. } => {
                let direction = if *is_sent { "to" } else { "from" };
                write!(f, "{direction} channel {channel} of connection {peer}: {text}")
            }
            Self::Link { link, news } => write!(f, "{link} {news}"),
            Self::LinksImported { vhost, component, name } => write!(
                f,
                "{component} {name:?} in vhost {vhost:?} is paused, as all imported links are; \
                 `leveret links resume` runs it"
            ),
            Self::Unblocked => f.write_str("publishers are unblocked"),
        }
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("the client asked to close"),
            Self::Lost => f.write_str("the socket closed without connection.close"),
            Self::WrongProtocol => f.write_str("the client does not speak AMQP 0-9-1"),
            Self::HandshakeTimeout => f.write_str("the handshake timed out"),
            Self::MissedHeartbeats => f.write_str("missed heartbeats from the client"),
            Self::LoginRefused(cause) => write!(f, "login refused: {cause:?}"),
            Self::Exception(text) => write!(f, "{text:?}"),
            Self::Chaos => f.write_str("cut by chaos"),
            Self::DamagedOutput => f.write_str("output that had been paged out is damaged"),
        }
    }
}
