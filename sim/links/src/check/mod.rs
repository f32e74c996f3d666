//! The promises, one checker a file. They know only what clients and operators see, and the steps taken.

pub(crate) mod bars;
mod bindings;
mod checks;
pub(crate) mod drained;
pub(crate) mod duplicates;
mod faults;
mod flow_checks;
mod integrity;
pub(crate) mod leaks;
pub(crate) mod memory;
pub(crate) mod messages;
mod order;
mod path;
pub(crate) mod replay;
pub(crate) mod reports;
mod room;
mod seen;

pub(crate) use checks::Checks;
pub(crate) use seen::{Change, Delivery, View};
