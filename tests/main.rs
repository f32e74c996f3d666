//! The real binary on real sockets and files: what the simulator cannot see.

mod command_line;
mod configuration;
mod damage;
mod descriptors;
mod embedded;
mod fixture;
pub mod harness;
mod patterns;
mod readiness;
mod restart;
mod shovel;
mod shutdown;
mod tls;
