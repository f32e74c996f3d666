//! Plays scenarios against two real brokers, and compares what their clients see.
//!
//! The simulator shows that the core agrees with the model. This finds the rules that both have
//! wrong. `docs/comparing-brokers.md` is the manual.

mod api;
mod client;
mod connection;
mod deliberate;
mod difference;
mod finding;
mod generate;
mod lavinmq;
mod lockstep;
mod observation;
mod player;
mod vhost;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, bail};

use crate::Scenario;
use crate::shrink::shrink_while;
pub use api::Broker;
use deliberate::{DELIBERATE, FROM_LAVINMQ};
pub use difference::Difference;
pub use finding::{Finding, Mode};
pub use generate::generate;
use lockstep::Lockstep;
use vhost::Vhost;

/// A difference counts only if it shows in this many plays in a row.
const PLAYS: usize = 3;
/// The most plays that are spent on making one scenario smaller.
const MAX_SHRINKING_PLAYS: usize = 250;

/// A new vhost on each of two brokers, which is deleted again at the end.
pub struct Comparison {
    vhosts: [Vhost; 2],
    mode: Mode,
    patience: Duration,
}

impl Comparison {
    /// A broker has `patience` to catch up with the other, before they are said to differ.
    pub fn new(brokers: &[Broker; 2], mode: Mode, patience: Duration) -> Result<Self> {
        Ok(Self { vhosts: [Vhost::new(&brokers[0])?, Vhost::new(&brokers[1])?], mode, patience })
    }

    /// Plays a scenario, as often as it takes to be sure of a difference.
    pub fn judge(&mut self, scenario: &Scenario) -> Result<Finding> {
        if let Some(step) = scenario.steps.iter().find(|it| !player::can_play(it)) {
            bail!("the step `{step}` cannot be played against a real broker");
        }
        let mut difference = match self.play(scenario, self.patience)? {
            Finding::Different(difference) => difference,
            other => return Ok(other),
        };
        for listed in if self.mode == Mode::Same { DELIBERATE } else { FROM_LAVINMQ } {
            if let Some(avoiding) = listed.avoid(&difference) {
                return Ok(match self.judge(&avoiding)? {
                    Finding::Same | Finding::Race | Finding::NothingLost => {
                        Finding::Deliberate(listed.subject)
                    }
                    other => other,
                });
            }
        }
        for _ in 1..PLAYS {
            match self.play(scenario, self.patience)? {
                Finding::Different(again) => difference = again,
                _ => return Ok(Finding::Race),
            }
        }
        Ok(Finding::Different(difference))
    }

    /// The same kind of difference, in the smallest scenario found.
    pub fn shrink(&mut self, difference: Difference) -> Result<Difference> {
        let (kind, short_patience, plays) = (difference.kind(), self.patience / 4, Cell::new(0));
        let this = RefCell::new(&mut *self);
        let smallest = shrink_while(difference.scenario.clone(), |smaller| {
            // Time passes by itself here, so a wait never makes a scenario simpler.
            let waits = |it: &Scenario| it.steps.iter().filter(|it| it.only_waits()).count();
            waits(smaller) <= waits(&difference.scenario)
                && plays.replace(plays.get() + 1) < MAX_SHRINKING_PLAYS
                && matches!(this.borrow_mut().play(smaller, short_patience),
                    Ok(Finding::Different(it)) if it.kind() == kind)
        });
        Ok(match self.judge(&smallest)? {
            Finding::Different(smaller) => smaller,
            _ => difference,
        })
    }

    fn play(&mut self, scenario: &Scenario, patience: Duration) -> Result<Finding> {
        if self.mode == Mode::Lavinmq {
            // An import may add policies and settings that the scenario does not name.
            self.vhosts.iter_mut().try_for_each(Vhost::recreate)?;
        }
        let mut lockstep = Lockstep::new(&mut self.vhosts, scenario, self.mode, patience);
        let finding = match self.mode {
            Mode::Same => lockstep.play(0)?.map_or(Finding::Same, Finding::Different),
            Mode::Lavinmq => lavinmq::play(&mut lockstep)?,
        };
        drop(lockstep);
        if self.mode == Mode::Same {
            self.vhosts.iter_mut().try_for_each(|it| it.clean_up_after(scenario))?;
        }
        Ok(finding)
    }
}
