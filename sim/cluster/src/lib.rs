//! A deterministic simulator for the cluster.
//!
//! It runs real [nodes](leveret_cluster::Node) and real [brokers](leveret_core::Broker) on virtual machines
//! with faulty disks, links and clocks, and judges what they and their clients do. A seed
//! [becomes](generate) a [`Scenario`], and a scenario decides a whole [run].

#![forbid(unsafe_code)]

mod campaign;
mod check;
mod clients;
mod disk;
mod field;
mod generate;
mod marks;
mod replay;
mod scenario;
mod set;
mod shrink;
mod violation;
mod world;

pub use campaign::{Campaign, Summary};
pub use generate::generate;
pub use marks::{Mark, Marks};
pub use replay::{ReplayError, replay};
pub use scenario::{ParseError, Scenario};
pub use shrink::shrink;
pub use violation::Violation;
pub use world::{Detail, Outcome, run};
