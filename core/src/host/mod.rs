//! The vocabulary that the core and its host share. It is all plain data.
//!
//! Recordings hold inputs by the names of their fields and variants. So those names stay, and a new
//! field has a default for the recordings that lack it.

mod action;
mod config;
mod definition;
mod diagnosis;
mod discards;
mod disk;
mod event;
mod fault;
mod input;
mod report;
mod request;
mod trace;
mod usage;

pub use action::{Action, Secret};
pub use config::{Config, StartMode, StorageConfig};
pub use disk::{DiskReply, DiskRequest, FileKind, FileName, RequestId};
pub use event::{CloseReason, Damage, Event, Failure, Shortage};
pub use input::{ConnectionId, Input};
pub use trace::{QueueEvent, TraceEvent};
pub use usage::Usage;

/// Management: what the HTTP API is made of. It grows with that API and is not a stable interface.
#[doc(hidden)]
pub mod manage {
    pub use super::definition::*;
    pub use super::diagnosis::*;
    pub use super::discards::*;
    pub use super::fault::*;
    pub use super::report::*;
    pub use super::request::*;
}
