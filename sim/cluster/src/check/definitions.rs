//! What clients saw of queues, users and policies. Each is made once, and deleted at most once.

use std::collections::BTreeSet;

use leveret_sim_kit::{Verdict, require};

const CHECKER: &str = "definitions";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Creating,
    Created,
    Deleting,
    Deleted,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Definitions {
    /// By each one's number.
    pub states: Vec<State>,
}

impl Definitions {
    /// Judges an export, which was asked for when the states were `before`.
    pub fn check_export(&self, before: &Self, found: &BTreeSet<usize>) -> Verdict {
        let invented = found.range(self.states.len()..).next();
        require!(invented.is_none(), "No definition is invented", "number {invented:?} is");
        for (number, states) in before.states.iter().zip(&self.states).enumerate() {
            let promise = "A durable reply holds";
            match states {
                (State::Created, State::Created) => {
                    require!(found.contains(&number), promise, "d{number} is gone")
                }
                (State::Deleted, _) => {
                    require!(!found.contains(&number), promise, "d{number} is back")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// An operator has gone on from a survivor that lacked the latest changes.
    pub fn excuse_losses(&mut self) {
        self.states.fill(State::Deleting);
    }
}
