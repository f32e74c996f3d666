//! AMQP 0-9-1: frames in, calls of the engine out.

mod ack_timeout;
mod assembly;
mod channel;
mod channels;
#[cfg(feature = "recording")]
mod checkpoint;
mod class;
mod confirms;
mod connection;
mod decode;
mod delivery;
mod faults;
mod frames;
mod handshake;
mod heartbeat;
pub(super) mod local;
mod method_log;
mod publish_wait;
mod reply_to;
mod reports;
mod revocation;
mod sasl;
mod state;
mod token;
mod transaction;
mod unacked;
mod uncommitted_acks;

#[cfg(feature = "recording")]
pub(super) use checkpoint::{checkpoint, has_consumer};
pub(super) use connection::Connection;
