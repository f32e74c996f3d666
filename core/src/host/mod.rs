//! The types that the core and its host exchange. They are all plain data.
//!
//! Recordings hold inputs by the names of their fields and variants. So those names stay, and a new
//! field has a default for the recordings that lack it.

mod action;
mod change;
#[cfg(feature = "recording")]
pub(crate) mod checkpoint;
mod config;
mod counters;
mod definition;
mod diagnosis;
mod discards;
mod disk;
mod event;
mod fault;
mod ids;
mod input;
mod link;
mod mqtt;
mod preview;
mod report;
mod request;
mod search;
mod secret;
mod stream;
mod token;
mod trace;
mod tracing;
mod usage;

pub use action::Action;
pub use config::{Config, StartMode, StorageConfig};
pub use counters::CounterStarts;
pub use disk::{DiskReply, DiskRequest, FileKind, FileName};
pub use event::{CloseReason, Damage, Event, Failure, Shortage};
pub use ids::{ConnectionId, RequestId};
pub use input::Input;
pub use secret::Secret;
pub use trace::{Chooser, QueueEvent, TraceEvent};
pub use usage::Usage;

/// The requests and answers behind the HTTP API. They grow with it, and are not a stable interface.
#[doc(hidden)]
pub mod manage {
    pub use super::change::*;
    pub use super::config::LiveSettings;
    pub use super::definition::*;
    pub use super::diagnosis::*;
    pub use super::discards::*;
    pub use super::fault::*;
    pub use super::link::*;
    pub use super::mqtt::*;
    pub use super::preview::*;
    pub use super::report::*;
    pub use super::request::*;
    pub use super::search::*;
    pub use super::stream::*;
    pub use super::token::*;
    pub use super::tracing::*;
    pub use crate::arguments::parse_age_ms;
}
