//! What a node and its host exchange.

mod action;
mod config;
mod event;
mod inherited_clock;
mod input;
mod refusal;
mod status;

pub use action::Action;
pub use config::{Config, LEVEL};
pub use event::{Event, Failure};
pub use inherited_clock::InheritedClock;
pub use input::{Command, Input, LinkId, Run};
pub use refusal::{MAX_MEMBERS, MAX_NAME_BYTES, Refusal, check_name};
pub use status::{MemberStatus, Role, Status, StoredFile, Unavailable};
