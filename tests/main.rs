//! The real binary on real sockets and files: what the simulator cannot see.

mod access;
mod command_line;
mod compare;
mod configuration;
mod damage;
mod descriptors;
mod embedded;
#[path = "../examples/rust/orders.rs"]
mod example;
mod extensions;
mod fixture;
mod flight;
pub mod harness;
mod http;
mod io_threads;
mod links;
mod manage;
#[cfg(feature = "cluster")]
mod member;
mod messages;
mod migrate;
mod mqtt_host;
mod operations;
mod patterns;
mod platform;
mod readiness;
mod recording;
mod restart;
mod shovel;
mod shutdown;
mod streams;
mod tls;
mod upgrade;
mod websocket;
