//! The vocabulary that the core and its host share. It is all plain data.

mod action;
mod config;
mod disk;
mod event;
mod input;
mod usage;

pub use action::{Action, Secret, Witness};
pub use config::{Config, StartMode, StorageConfig};
pub use disk::{DiskReply, DiskRequest, FileKind, FileName, RequestId};
pub use event::{CloseReason, Damage, Event, Failure, Shortage};
pub use input::{ConnectionId, Input};
pub use usage::Usage;
