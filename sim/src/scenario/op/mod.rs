//! The kinds of step. A new step or field is one line in `table.rs`, and its meaning in `world`.

mod choices;
mod declare;
mod names;
mod queries;
mod table;

pub(crate) use choices::*;
pub(crate) use declare::{Scope, StepKind};
pub(crate) use names::*;
pub(crate) use queries::Settled;
pub(crate) use table::*;
