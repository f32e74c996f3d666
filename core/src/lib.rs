//! An AMQP 0-9-1 broker as a pure state machine.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod host;
mod time;
#[doc(hidden)]
pub mod wire;

pub use host::{Action, CloseReason, Config, ConnectionId, Event, Input, Secret, Usage};
pub use time::Now;
