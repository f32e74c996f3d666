//! An AMQP 0-9-1 message broker that RabbitMQ's clients use unchanged, here as a library for tests.
//!
//! ```
//! let broker = leveret::Broker::start()?;
//! let url = broker.url(); // Give this to any AMQP client.
//! drop(broker);
//! # assert!(url.starts_with("amqp://guest:guest@127.0.0.1:"));
//! # Ok::<(), leveret::Error>(())
//! ```
//!
//! | feature | adds |
//! | --- | --- |
//! | `http` | the HTTP API, the console, WebSocket, files of definitions, and links between its own vhosts |
//! | `tls` | TLS listeners, which only the program offers |
//! | `cli` | the `leveret` program, with both of those, and links to other brokers |
//! | `cluster` | the program's Raft cluster |
//!
//! All are on by default. For [`Broker`] alone, depend on this crate with
//! `default-features = false`.
//!
//! This crate moves bytes between sockets, files and [`leveret_core`], which decides all about AMQP.

#![warn(missing_docs)]
// The build with every feature finds what is really unused.
#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

mod audit;
#[cfg(feature = "http")]
mod backup;
#[cfg(feature = "cli")]
mod bench;
mod chaos;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod client;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "http")]
mod console;
mod control;
#[cfg(feature = "cli")]
mod ctl;
#[cfg(feature = "definitions")]
mod definitions;
mod disk;
mod embedded;
mod host;
mod host_stats;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "cli")]
mod inspect;
#[cfg(feature = "definitions")]
mod json;
#[cfg(feature = "http")]
mod links;
mod login;
#[cfg(feature = "cli")]
mod manual;
#[cfg(feature = "http")]
mod message_json;
#[cfg(feature = "cli")]
mod migrate;
#[cfg(feature = "cli")]
mod name_service;
mod node;
#[cfg(feature = "cli")]
mod oauth;
#[cfg(feature = "definitions")]
mod parse_error;
mod password;
#[cfg(feature = "cli")]
mod progress;
mod proxy;
#[cfg(feature = "cli")]
mod recover_admin;
#[cfg(feature = "cli")]
mod restore;
#[cfg(feature = "cli")]
mod serve;
#[cfg(feature = "cli")]
mod settings;
#[cfg(feature = "cli")]
mod shovel;
#[cfg(feature = "cluster")]
mod survivor;
#[cfg(feature = "cli")]
mod task_thread;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "http")]
mod websocket;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use client::SocketClient;
#[cfg(feature = "definitions")]
#[doc(hidden)]
pub use definitions::read_definitions;
pub use embedded::{Broker, Builder, Error};
