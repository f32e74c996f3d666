//! Leveret's deterministic simulator: virtual clients, network, disk and clock around the real core.
//!
//! ```text
//! seed ──────────┐
//! fuzzer bytes ──┼─▶ Scenario ─▶ world ─▶ recording ─▶ model and checkers
//! scenario text ─┘      ▲                                    │
//!                       └────────────── shrink ◀─────────────┘
//! ```
//!
//! ```
//! use leveret_sim::{Scenario, run};
//!
//! let outcome = run(&Scenario::from_seed(7));
//! assert_eq!(outcome.violation, None);
//! assert_eq!(outcome.digest(), run(&Scenario::from_seed(7)).digest());
//! ```
//!
//! `docs/simulation.md` is the manual.

// Only the counting allocator is exempt.
#![deny(unsafe_code)]

mod allocator;
mod anonymise;
mod check;
#[cfg(feature = "cli")]
pub mod compare;
mod expect;
mod extract;
mod generate;
mod generated_names;
mod history;
mod model;
mod model_limits;
mod outcome;
mod panics;
mod recording;
mod replay;
mod report;
mod run;
mod scenario;
mod shrink;
mod story;
mod view;
mod violation;
pub mod wide;
mod world;

pub use anonymise::Anonymised;
pub use extract::{ExtractError, Extraction, Likeness};
pub use model::{Feature, Hazard, Pair};
pub use outcome::Outcome;
pub use replay::{Replay, ReplayError, replay};
pub use run::{explain, recordings, run};
pub use scenario::{ParseError, Scenario};
pub use shrink::{Answer, NoAnswer, Question, answer, shrink};
pub use view::Difference;
pub use violation::Violation;
