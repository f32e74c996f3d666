//! Wide seeds: workloads that are large in one dimension, such as queues, bindings or body size.
//!
//! The model of ordinary seeds is too slow for these, so they have a lean host and lean checkers.
//! They judge what small runs cannot: the memory that the core really holds, and the work that it
//! does for one input. A program that runs them must install [`CountingAllocator`].
//!
//! ```text
//! Case ─▶ Plan ─▶ a shape ─▶ World: peers, light client, ledger ─▶ Host ─▶ Process ─▶ core
//! ```

mod body;
mod bounds;
mod case;
mod check;
mod declare;
mod disk;
mod figures;
mod host;
mod ledger;
mod light;
mod peer;
mod plan;
mod process;
mod shapes;
mod stages;
mod stream_ledger;
mod workload;
mod world;

pub use crate::allocator::CountingAllocator;
pub use case::{Case, Outcome};
pub use figures::Figures;
pub use shapes::{SHAPES, Shape};
