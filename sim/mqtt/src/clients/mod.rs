//! What applications do. Each checks the packets that it gets, and writes the rest into the history.

mod amqp;
mod device;
mod incoming;
mod line;
mod outgoing;

pub use amqp::{AmqpClient, QUEUE};
pub use device::Device;

/// How long a client waits before it connects again.
const RECONNECT_MS: u64 = 100;
