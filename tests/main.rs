//! The real binary on real sockets and files: what the simulator cannot see.

mod command_line;
mod damage;
mod descriptors;
mod fixture;
pub mod harness;
mod patterns;
mod readiness;
mod restart;
mod shovel;
mod shutdown;
