//! The virtual clients.

mod consumer;
mod definer;
mod job;
mod pauser;
mod publisher;
mod topology;

pub(crate) use consumer::Consumer;
pub(crate) use definer::{Auditor, Definer};
pub(crate) use job::{CHANNEL, Job, Scene};
pub(crate) use pauser::Pauser;
pub(crate) use publisher::Publisher;
pub(crate) use topology::definitions;
