//! The part of the broker that all connections share.

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;

use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha12Rng;
use slotmap::SlotMap;

use super::ConnectionKey;
use super::consumer::{Consumer, UnackedShare};
use super::gate::Gate;
use super::incidents::Incidents;
use super::login::Census;
use crate::chaos::Chaos;
use crate::hash::HashSeed;
use crate::host::manage::Totals;
use crate::host::{Action, Config, Event, TraceEvent};
use crate::memory::Meter;
use crate::message::Draft;
use crate::queue::ConsumerId;
use crate::store::Salt;
use crate::time::Now;
use crate::vhost::{Route, Vhosts};

/// Whether the host wants [`TraceEvent`]es.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Witnesses {
    pub wanted: bool,
    journal_end: Option<(u64, u64)>,
}

impl Witnesses {
    #[inline(always)]
    pub fn tell(self, actions: &mut VecDeque<Action>, witness: impl FnOnce() -> TraceEvent) {
        if self.wanted {
            actions.push_back(Action::Trace(witness()));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Context {
    pub config: Config,
    pub now: Now,
    pub vhosts: Vhosts,
    pub consumers: SlotMap<ConsumerId, Consumer>,
    /// How many there have been.
    pub(super) consumers_started: u64,
    pub actions: VecDeque<Action>,
    pub witnesses: Witnesses,
    pub meter: Meter,
    /// The part of the memory that half-received messages and open transactions take.
    pub(super) reserved: Meter,
    pub(super) unacked: UnackedShare,
    pub gate: Gate,
    pub(super) census: Census,
    pub totals: Totals,
    pub incidents: Incidents,
    pub chaos: Option<Box<Chaos>>,
    /// Connections that the next answer from the disk, or the next slice of work, may let go on.
    pub awaiting_disk: BTreeSet<ConnectionKey>,
    /// One of them waits for work that needs no disk.
    pub wants_tick: bool,
    rng: ChaCha12Rng,
    /// Scratch space, so that a publish allocates nothing.
    pub(super) route: Route,
    pub(super) spare_draft: Draft,
}

impl Context {
    /// Tells of something, after all that queues have had to tell.
    pub fn witness(&mut self, witness: TraceEvent) {
        self.vhosts.testify(&mut self.actions);
        self.witnesses.tell(&mut self.actions, || witness);
    }

    /// Tells where the journal ends, if that is news.
    #[inline]
    pub fn witness_journal(&mut self) {
        if self.witnesses.wanted
            && let Some(end) = self.vhosts.store().map(|store| store.journal.end())
            && let last = self.witnesses.journal_end.replace(end)
            && last != Some(end)
        {
            let clock = last.is_none().then(|| TraceEvent::Clock(self.vhosts.now_ms()));
            self.actions.extend(clock.map(Action::Trace));
            self.actions.push_back(Action::Trace(TraceEvent::JournalEnd(end.0, end.1)));
        }
    }

    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        let mut rng = ChaCha12Rng::from_seed(seed);
        let meter = Meter::default();
        Self {
            vhosts: new_vhosts(&config, &mut rng, &meter),
            reserved: meter.part(),
            unacked: UnackedShare::new(&config, &meter),
            gate: Gate::default(),
            census: Census::default(),
            totals: Totals::default(),
            incidents: Incidents::default(),
            chaos: Chaos::new(&config),
            awaiting_disk: BTreeSet::new(),
            wants_tick: false,
            config,
            now: Now::default(),
            consumers: SlotMap::with_key(),
            consumers_started: 0,
            actions: VecDeque::new(),
            witnesses: Witnesses::default(),
            meter,
            rng,
            route: Route::default(),
            spare_draft: Draft::default(),
        }
    }

    /// Forgets all that the disk does not hold, and starts to recover. No connection may be open.
    pub fn restart_vhosts(&mut self) {
        let clock = self.vhosts.clock;
        self.vhosts = new_vhosts(&self.config, &mut self.rng, &self.meter);
        self.vhosts.clock = clock;
        self.vhosts.set_time(self.now);
        if self.witnesses.wanted {
            self.witnesses.journal_end = None;
            self.vhosts.enable_trace();
        }
    }

    pub fn log(&mut self, event: Event) {
        self.actions.push_back(Action::Log(event));
    }

    /// `prefix` and 22 random letters and digits.
    pub(super) fn unique_name(&mut self, prefix: &str) -> String {
        let letters = (&mut self.rng).sample_iter(rand::distr::Alphanumeric).map(char::from);
        prefix.chars().chain(letters.take(22)).collect()
    }

    pub(super) fn random_bytes(&mut self) -> [u8; 16] {
        self.rng.random()
    }
}

fn new_vhosts(config: &Config, rng: &mut ChaCha12Rng, meter: &Meter) -> Vhosts {
    Vhosts::new(config, HashSeed::with_seed(rng.next_u64()), Salt(rng.next_u64()), meter.clone())
}
