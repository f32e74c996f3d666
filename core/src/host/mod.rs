//! The vocabulary that the core and its host share. It is all plain data.

mod action;
mod config;
mod event;
mod input;
mod usage;

pub use action::{Action, Secret, Witness};
pub use config::Config;
pub use event::{CloseReason, Event};
pub use input::{ConnectionId, Input};
pub use usage::Usage;
