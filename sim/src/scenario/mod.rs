//! A scenario: settings and a list of steps, as plain data.
//!
//! A step means something whatever came before it. Clients connect and open channels when they
//! first need them, and name deliveries by position. So any step can be removed, which is what
//! lets a scenario shrink and a fuzzer mutate it.

pub(crate) mod definitions;
pub(crate) mod op;
pub(crate) mod rules;
pub(crate) mod secret;
mod settings;
mod step;
mod text;
mod value;

pub(crate) use op::{Op, Scope, StepKind};
pub(crate) use settings::{MAX_CLOCK_MS, Settings, VHOSTS, WALL_START_MS, password_hash};
pub use step::Scenario;
pub(crate) use step::{ClientId, Step};
pub use text::ParseError;
pub(crate) use value::{AnyField, Fields, MAX_NAME_BYTES, NARROW, ODD, Table, Value};
