//! Leveret on real sockets and files: the host around [`leveret_core`], and its command line.
//!
//! This crate moves bytes and decides nothing about AMQP.

mod bench;
mod cli;
mod client;
#[cfg(feature = "http")]
#[allow(dead_code)]
mod console;
#[expect(dead_code)]
mod control;
#[allow(dead_code)]
mod definitions;
mod disk;
mod host;
#[allow(dead_code, unused_imports)]
mod http;
mod inspect;
mod password;
mod serve;
mod settings;
mod shovel;
#[allow(dead_code)]
mod vitals;

#[doc(hidden)]
pub use cli::main;
