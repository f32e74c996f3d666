//! What the cluster's simulator and that of links share.
//!
//! Each declares its settings, steps and marks with [`record!`], [`steps!`] and [`words!`], and brings a
//! generator and a world. As a [`Simulator`] it then has scenario files, a shrinker, campaigns and a
//! command line.

#![forbid(unsafe_code)]

mod campaign;
mod command;
mod dice;
pub mod disk;
mod field;
mod marks;
mod scenario;
mod scheduler;
mod shrink;
mod simulator;
pub mod testing;
mod violation;

pub use campaign::{Campaign, Summary};
pub use command::{Command, Printed, exit_with};
pub use dice::Dice;
pub use field::{Field, Record, Word};
pub use marks::Marks;
pub use scenario::{ParseError, Scenario, ScenarioSettings, ScenarioStep};
pub use scheduler::Scheduler;
pub use shrink::shrink;
pub use simulator::{Detail, Outcome, Simulator};
pub use violation::{Verdict, Violation, catch_panic};
