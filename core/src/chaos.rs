//! Choosing when to inject a fault. The choice depends on the seed, the queue and the count of its
//! events, and never on time, so the same client behaviour meets the same faults.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::host::Config;
use crate::host::manage::{ChaosConfig, Fault};

/// How many injected faults may wait for their event.
pub(crate) const MAX_INJECTED: usize = 1024;

#[derive(Debug)]
pub(crate) struct Chaos {
    config: ChaosConfig,
    /// The events so far: publishes, and then acks, by queue.
    counts: [BTreeMap<Box<str>, u64>; 2],
    /// Injected faults that wait for an event, at any queue or at the one named.
    pub injected: Vec<(Fault, Option<String>)>,
    pub wants_crash: bool,
}

impl Chaos {
    pub fn new(config: &Config) -> Option<Box<Self>> {
        (config.chaos.is_some() || config.test_controls).then(|| {
            Box::new(Self {
                config: config.chaos.clone().unwrap_or_default(),
                counts: Default::default(),
                injected: Vec::new(),
                wants_crash: false,
            })
        })
    }

    /// Starts again, so that the same steps meet the same faults as on a new broker.
    pub fn reset(&mut self) {
        self.counts = Default::default();
        self.injected.clear();
    }

    /// Counts an ack or a publish. Returns the fault that happens to it, among those that `applies` accepts,
    /// with the count, or with 0 if it was injected.
    pub fn draw(
        &mut self,
        is_ack: bool,
        queue: &str,
        applies: impl Fn(Fault) -> bool,
    ) -> Option<(Fault, u64)> {
        let applies = |fault: Fault| fault.applies_to_acks() == is_ack && applies(fault);
        // The broker names some queues at random, so those count as one.
        let pool = if queue.starts_with("amq.") { "amq." } else { queue };
        let nth = (!self.config.one_in.is_empty()).then(|| {
            *self.counts[usize::from(is_ack)]
                .entry(pool.into())
                .and_modify(|nth| *nth += 1)
                .or_insert(1)
        });
        if let Some(index) = self.injected.iter().position(|(fault, name)| {
            applies(*fault) && name.as_deref().is_none_or(|it| it == queue)
        }) {
            return Some((self.injected.remove(index).0, 0));
        }
        let nth = nth?;
        let words = [self.config.seed, crc32fast::hash(pool.as_bytes()).into(), nth, 0]
            .map(u64::to_le_bytes);
        let mut rng = ChaCha8Rng::from_seed(words.as_flattened().try_into().expect("32 bytes"));
        // Each fault has its own draw, so choosing other kinds does not move those of this one.
        let mut draws = Fault::ALL.map(|fault| (fault, rng.next_u64())).into_iter();
        let is_drawn =
            |&(fault, draw): &(Fault, u64)| {
                applies(fault)
                    && self.config.one_in.iter().any(|&(it, one_in)| {
                        it == fault && draw.checked_rem(one_in.into()) == Some(0)
                    })
            };
        draws.find(is_drawn).map(|(fault, _)| (fault, nth))
    }
}
