//! A broker process, its data directory, and a client.

mod authority;
mod client;
mod data;
pub mod mqtt;
mod relay;
mod server;
mod shell;

use std::time::Duration;

pub use authority::{Authority, Identity};
pub use client::{Client, login};
pub use data::{Data, body};
pub use relay::{hide_extension, relay, replace};
pub use server::{BINARY, Server, failure, feed, leveret, wait_until};
pub use shell::Shell;

/// How long a test waits for anything before it fails instead of hanging.
pub const TIMEOUT: Duration = Duration::from_secs(60);
