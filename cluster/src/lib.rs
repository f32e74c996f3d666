//! A data directory that Raft replicates, as a pure state machine: no clock, no thread, no I/O.
//!
//! A broker changes its files only by creating, appending to, renaming and deleting them. In a cluster
//! each such change is an entry of a Raft log, and is answered once a majority has synced it. So every
//! member has the same files, and a failover is a restart of the broker on another machine.
//!
//! A *host* gives a [`Node`] its disk, its links to other nodes and the time. When the node leads, it
//! has the host [start a broker](Action::StartBroker), and serves as that broker's disk.
//!
//! ```text
//!                  clients
//!                     │ only while the lease lasts
//!                  Broker                         leader only
//!                     │ DiskRequest
//!      Node ◀──────▶ Node ◀──────▶ Node           Raft, and copies of files
//!       │             │             │
//!      disk          disk          disk           the log, and the broker's files
//! ```

#![forbid(unsafe_code)]

mod checksum;
mod consensus;
mod context;
mod conversion;
mod disk;
mod host;
mod joining;
mod leader;
mod log;
mod member;
mod membership;
mod node;
mod outsider;
mod peers;
pub mod recording;
mod replica;
mod state;

pub use conversion::Conversion;
pub use host::*;
pub use node::Node;
