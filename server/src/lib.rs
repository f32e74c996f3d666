//! Leveret on real sockets: the host around [`leveret_core`], and its command line.
//!
//! This crate moves bytes and decides nothing about AMQP.

mod bench;
mod cli;
mod host;
mod password;
mod serve;

#[doc(hidden)]
pub use cli::main;
