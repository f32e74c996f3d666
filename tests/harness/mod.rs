//! A broker process, and a client that shows every byte.

mod client;
mod server;

use std::time::Duration;

pub use client::Client;
pub use server::{Server, leveret};

/// How long a test waits for anything before it fails instead of hanging.
pub const PATIENCE: Duration = Duration::from_secs(60);
