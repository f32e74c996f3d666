//! Scenarios whose outcome is the same in every play, written as text.
//!
//! Each seed switches on its own features. Two things keep brokers from having a choice. Each
//! channel takes from one queue, so its delivery tags are fixed. And where queues dead-letter by
//! themselves, a publish reaches only one of them, so no two dead letters race for a queue.

mod generator;
mod setup;
mod streams;
mod traffic;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::finding::Mode;
use crate::Scenario;
use generator::{Features, Generator};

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
    // LavinMQ delivers a direct reply before its transaction is committed.
    g.uses.replies &= !(g.is_lavinmq && g.uses.transactions);
    if mode == Mode::Same && seed % 5 == 4 {
        streams::write(&mut g);
    } else {
        setup::write(&mut g);
        traffic::write(&mut g);
    }
    g.text.parse().unwrap_or_else(|error| panic!("{error} in\n{}", g.text))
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
