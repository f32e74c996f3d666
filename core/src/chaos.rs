//! Choosing when to commit a fault. The choice depends on the seed, the queue and the count of its
//! events, and never on time, so the same client behaviour meets the same faults.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::host::manage::{ChaosConfig, Fault};
use crate::host::{Action, Config};

/// How many injected faults may wait for their event.
pub(crate) const MAX_ARMED: usize = 1024;

#[derive(Debug)]
pub(crate) struct Chaos {
    config: ChaosConfig,
    /// The events so far: publishes, and then acks, by queue.
    counts: [BTreeMap<Box<str>, u64>; 2],
    /// Injected faults that wait for an event, at any queue or at the one named.
    pub armed: Vec<(Fault, Option<String>)>,
    pub wants_crash: bool,
}

impl Chaos {
    pub fn new(config: &Config) -> Option<Box<Self>> {
        (config.chaos.is_some() || config.test_controls).then(|| {
            Box::new(Self {
                config: config.chaos.clone().unwrap_or_default(),
                counts: Default::default(),
                armed: Vec::new(),
                wants_crash: false,
            })
        })
    }

    /// Counts an ack or a publish. Returns the fault that strikes it, among those that `can_strike`,
    /// with the count, or with 0 if it was injected.
    pub fn draw(
        &mut self,
        is_ack: bool,
        queue: &str,
        can_strike: impl Fn(Fault) -> bool,
    ) -> Option<(Fault, u64)> {
        let can_strike = |fault: Fault| fault.strikes_acks() == is_ack && can_strike(fault);
        // The broker names some queues at random, so those count as one.
        let pool = if queue.starts_with("amq.") { "amq." } else { queue };
        let nth = *self.counts[usize::from(is_ack)]
            .entry(pool.into())
            .and_modify(|nth| *nth += 1)
            .or_insert(1);
        if let Some(index) = self.armed.iter().position(|(fault, name)| {
            can_strike(*fault) && name.as_deref().is_none_or(|it| it == queue)
        }) {
            return Some((self.armed.remove(index).0, 0));
        }
        let words = [self.config.seed, crc32fast::hash(pool.as_bytes()).into(), nth, 0]
            .map(u64::to_le_bytes);
        let mut rng = ChaCha8Rng::from_seed(words.as_flattened().try_into().expect("32 bytes"));
        // Each fault has its own draw, so choosing other kinds does not move those of this one.
        let mut draws = Fault::ALL.map(|fault| (fault, rng.next_u64())).into_iter();
        let strikes =
            |&(fault, draw): &(Fault, u64)| {
                can_strike(fault)
                    && self.config.one_in.iter().any(|&(it, one_in)| {
                        it == fault && draw.checked_rem(one_in.into()) == Some(0)
                    })
            };
        draws.find(strikes).map(|(fault, _)| (fault, nth))
    }
}

/// Hides a crash from the host. The disk finishes what the old store had asked of it, unheard,
/// before the new one asks for anything.
#[derive(Debug, Default)]
pub(crate) struct Seam {
    in_flight: usize,
    is_stale: bool,
    was_ready: bool,
}

impl Seam {
    pub fn crash(&mut self) {
        self.is_stale = self.in_flight > 0;
    }

    /// The next of the store's actions that the host should see.
    pub fn pass(&mut self, mut poll: impl FnMut() -> Option<Action>) -> Option<Action> {
        while !self.is_stale {
            match poll()? {
                Action::Ready if mem::replace(&mut self.was_ready, true) => {}
                action => {
                    self.in_flight += usize::from(matches!(action, Action::Disk { .. }));
                    return Some(action);
                }
            }
        }
        None
    }

    /// Notes a reply from the disk, and says whether it is for the current store.
    pub fn admit_reply(&mut self) -> bool {
        self.in_flight -= 1;
        let is_stale = self.is_stale;
        self.is_stale &= self.in_flight > 0;
        !is_stale
    }
}
