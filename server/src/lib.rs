//! Leveret on real sockets and files: the host around [`leveret_core`], and its command line.
//!
//! This crate moves bytes and decides nothing about AMQP.

mod bench;
mod cli;
mod disk;
mod host;
mod inspect;
mod password;
mod serve;
mod settings;

#[doc(hidden)]
pub use cli::main;
