//! Scenarios whose outcome is the same in every play, written as text.
//!
//! Each seed switches on its own features. Two things keep brokers from having a choice. Each
//! channel takes from one queue, so its delivery tags are fixed. And where queues dead-letter by
//! themselves, a publish reaches only one of them, so no two dead letters race for a queue.

mod setup;
mod traffic;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Mode;
use crate::Scenario;

/// The scenario of a seed. It means the same only on the same commit.
pub fn generate(seed: u64, mode: Mode) -> Scenario {
    let mut g = Generator {
        rng: ChaCha8Rng::seed_from_u64(seed),
        text: "leveret-scenario 1\n".into(),
        is_lavinmq: mode == Mode::Lavinmq,
        uses: Features::default(),
        queues: Vec::new(),
        serial: 0,
    };
    g.uses = Features {
        quorum: g.chance(35),
        dead_letters: g.chance(65),
        ttls: g.chance(40),
        limits: g.chance(40),
        priorities: g.chance(25),
        policies: g.chance(40),
        single_active: g.chance(15),
        confirms: g.chance(50),
        transactions: g.chance(15),
        cc_and_bcc: g.chance(20),
        retries: g.chance(35),
        replies: g.chance(8),
        topology_changes: g.chance(35),
        mistakes: g.chance(15),
    };
    setup::write(&mut g);
    traffic::write(&mut g);
    g.text.parse().unwrap_or_else(|error| panic!("{error} in\n{}", g.text))
}

#[derive(Default, Clone, Copy)]
struct Features {
    quorum: bool,
    dead_letters: bool,
    ttls: bool,
    limits: bool,
    priorities: bool,
    policies: bool,
    single_active: bool,
    confirms: bool,
    transactions: bool,
    cc_and_bcc: bool,
    /// Clients publish messages again with the headers that they came with.
    retries: bool,
    /// Direct reply-to.
    replies: bool,
    /// Queues, bindings and consumers come and go.
    topology_changes: bool,
    mistakes: bool,
}

impl Features {
    /// Whether one publish may reach several of the queues that have features.
    fn may_fan_out(self) -> bool {
        !(self.dead_letters && (self.ttls || self.limits))
    }
}

/// One of the queues that have features, `q1` and on. Beside them are `dead` and `tap`.
#[derive(Clone)]
struct Queue {
    number: usize,
    is_quorum: bool,
    /// The fields of its `queue.declare`.
    declaration: String,
}

struct Generator {
    rng: ChaCha8Rng,
    text: String,
    is_lavinmq: bool,
    uses: Features,
    queues: Vec<Queue>,
    serial: usize,
}

impl Generator {
    fn add(&mut self, step: impl AsRef<str>) {
        self.text.extend([step.as_ref(), "\n"]);
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.random_range(0..items.len())].clone()
    }

    /// A field of a step, or nothing.
    fn maybe(&mut self, percent: u32, fields: &[&str]) -> String {
        if self.chance(percent) { self.pick(fields).into() } else { String::new() }
    }

    fn queue(&mut self) -> Queue {
        self.pick(&self.queues.clone())
    }

    /// A number that no earlier call has given.
    fn serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }
}

fn table(entries: &[String]) -> String {
    let entries: Vec<_> = entries.iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
    format!("{{{}}}", entries.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::player::can_play;

    #[test]
    fn every_scenario_can_be_played_and_saved() {
        for (seed, mode) in (0..300).zip([Mode::Same, Mode::Lavinmq].into_iter().cycle()) {
            let scenario = generate(seed, mode);
            assert!(scenario.steps.iter().all(can_play), "{scenario}");
            assert_eq!(scenario.to_string().parse(), Ok(generate(seed, mode)));
        }
    }
}
