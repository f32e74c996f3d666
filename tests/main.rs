//! The real binary on real sockets: what the simulator cannot see.

mod command_line;
mod descriptors;
mod harness;
mod patterns;
mod readiness;
mod shutdown;
