//! What sessions and management both work with: the engine, and the way to the host.

use alloc::boxed::Box;

use crate::actions::Actions;
use crate::chaos::Chaos;
use crate::engine::Engine;
use crate::host::Config;
use crate::host::manage::Totals;
use crate::memory::Meter;
use crate::random::Random;
use crate::time::Now;
use crate::trace::Trace;

#[derive(Debug)]
pub(crate) struct Context {
    pub config: Config,
    /// The time of the current input.
    pub now: Now,
    /// How many more messages the current input may move.
    pub budget: usize,
    pub engine: Engine,
    pub actions: Actions,
    pub random: Random,
    pub totals: Totals,
    /// Set if the broker may inject faults on purpose.
    pub chaos: Option<Box<Chaos>>,
    pub trace: Trace,
}

impl Context {
    pub fn new(config: Config, seed: [u8; 32], trace: Trace) -> Self {
        let mut random = Random::new(seed);
        Self {
            now: Now::default(),
            budget: 0,
            engine: Engine::new(&config, &mut random, Meter::default(), trace.clone()),
            actions: Actions::new(trace.clone()),
            random,
            totals: config.counter_starts.totals(),
            chaos: Chaos::new(&config),
            trace,
            config,
        }
    }
}
