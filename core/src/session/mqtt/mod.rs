//! MQTT: packets in, calls of the engine out.
//!
//! A session's subscriptions are bindings from `amq.topic` to one queue. The rest of a persistent session,
//! a will, and the retained messages are values that the engine stores.

mod admission;
mod client;
mod connection;
mod handshake;
mod input;
mod outbox;
mod peer;
mod publisher;
mod publishing;
mod recent_ends;
mod record;
mod registry;
mod replay;
mod reports;
mod retained;
mod subscriber;
mod totals;
mod translate;
mod window;

pub(super) use connection::Connection;
pub(super) use record::ClientKey;
pub(super) use registry::Registry;
pub(super) use reports::session_report;
