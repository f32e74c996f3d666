//! An AMQP 0-9-1 broker as a pure state machine: no clock, no thread, no I/O.
//!
//! A *host* owns the sockets and the time. It tells the [`Broker`] what happens as [`Input`]s,
//! carries out the [`Action`]s that come back, and wakes it at its [deadline](Broker::deadline).
//! This host has one client, who says hello and then nothing more:
//!
//! ```
//! use leveret_core::{Action, Broker, Config, ConnectionId, Input, Now};
//!
//! let mut broker = Broker::new(Config::default(), [7; 32]);
//! let mut now = Now::default();
//! let connection = ConnectionId(1);
//! let mut socket = Vec::new();
//!
//! broker.handle(now, Input::Opened { connection, peer: "127.0.0.1:40000".parse()? });
//! broker.handle(now, Input::Received { connection, bytes: b"AMQP\x00\x00\x09\x01" });
//! 'serve: loop {
//!     while let Some(action) = broker.poll_action() {
//!         match action {
//!             Action::Write(connection) => {
//!                 let before = socket.len();
//!                 broker.output(connection).for_each(|slice| socket.extend_from_slice(slice));
//!                 broker.handle(now, Input::Written { connection, count: socket.len() - before });
//!             }
//!             Action::Log(event) => println!("{event}"),
//!             Action::Close(_) => break 'serve,
//!             _ => {}
//!         }
//!     }
//!     // A real host waits for its sockets here, until the deadline at most.
//!     now.monotonic_ms = broker.deadline().expect("the handshake has a timer");
//!     broker.handle(now, Input::Tick);
//! }
//!
//! assert_eq!(socket[7..11], [0, 10, 0, 10], "the broker sent connection.start");
//! assert_eq!(now.monotonic_ms, 10_000, "and gave up after ten seconds, without waiting for them");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod access;
mod actions;
mod admin;
mod annotations;
mod arguments;
mod blob;
mod broker;
mod chaos;
#[doc(hidden)]
pub mod client;
mod clock;
mod context;
mod deduplication;
mod engine;
mod exception;
mod hash;
mod host;
mod ids;
mod links;
mod log;
#[cfg(not(feature = "marks"))]
mod marks;
#[cfg(feature = "marks")]
#[doc(hidden)]
pub mod marks;
mod memory;
mod message;
mod mqtt;
mod queue;
mod random;
#[cfg(feature = "recording")]
#[doc(hidden)]
pub mod recording;
mod routing;
mod rules;
mod session;
mod small_map;
mod stale_replies;
#[cfg(not(feature = "marks"))]
mod steps;
#[cfg(feature = "marks")]
#[doc(hidden)]
pub mod steps;
mod store;
mod tally;
#[cfg(test)]
mod testing;
mod time;
mod topology;
mod trace;
mod tracing;
#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub use access::{Pattern, TooManySteps};
pub use broker::Broker;
/// The buffer of disk requests and replies, from version 1 of the `bytes` crate.
pub use bytes::Bytes;
pub use host::*;
#[doc(hidden)]
pub use links::check_link;
pub use time::Now;
#[doc(hidden)]
pub use topology::{keep_for_all_types, remove_unknown_policy_keys};
