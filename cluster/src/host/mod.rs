//! What a node and its host exchange.

mod action;
mod config;
mod event;
mod input;
mod status;

pub use action::Action;
pub use config::{Config, LEVEL, MAX_MEMBERS, MAX_NAME_BYTES, check_name};
pub use event::{Event, Failure, Refusal};
pub use input::{Command, Input, LinkId, Run};
pub use status::{MemberStatus, Role, Status, StoredFile, Unavailable};
