//! Makes scenarios from seeds and from a fuzzer's bytes.
//!
//! Each scenario first draws a profile: which moves it uses and how often, how many clients and
//! names there are, and the broker's limits. Leaving most things out of each one lets the rest go
//! deep. Names come from small pools, so that clients collide.

mod controls;
mod definitions;
mod dice;
mod extensions;
mod faults;
mod onlookers;
mod operators;
mod storage;
mod topology;
mod traffic;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::{ClientId, Op, Scenario, Settings, Step};
use dice::{Dice, Rate};

/// Keeps a fuzzer's longest inputs quick.
const MAX_STEPS: usize = 2000;

/// Something that a generator can do. It adds any number of steps.
type Move = fn(&mut Generator<'_>);

/// Each move with its usual weight, and whether every scenario has it.
const MOVES: &[(Move, usize, bool)] = &[
    (traffic::publish, 16, true),
    (traffic::consume, 5, true),
    (traffic::get, 5, false),
    (traffic::ack, 6, false),
    (traffic::refuse, 6, false),
    (traffic::cancel, 3, false),
    (traffic::qos, 4, false),
    (traffic::recover, 1, false),
    (traffic::select_confirms, 2, false),
    (traffic::transact, 5, false),
    (traffic::formality, 1, false),
    (topology::declare_queue, 4, true),
    (topology::declare_exchange, 2, false),
    (topology::bind, 5, false),
    (topology::unbind, 2, false),
    (topology::purge, 2, false),
    (topology::delete_queue, 2, false),
    (topology::delete_exchange, 1, false),
    (faults::close_channel, 2, false),
    (faults::reconnect, 2, false),
    (faults::link, 2, false),
    (faults::stall, 1, false),
    (faults::cut, 1, false),
    (faults::clock, 2, false),
    (faults::blunder, 1, false),
    (storage::flood, 1, false),
    (storage::hoard, 1, false),
];

/// The moves of a scenario with storage, besides those.
const STORAGE_MOVES: &[(Move, usize, bool)] = &[
    (storage::crash, 2, true),
    (storage::crash_in_checkpoint, 1, false),
    (storage::restart, 1, false),
    (storage::latency, 1, true),
    (storage::space, 1, false),
    (storage::damage, 1, false),
    (traffic::select_confirms, 3, true),
    (faults::clock, 2, true),
];

/// The moves of a scenario with extensions, besides those.
const EXTENSION_MOVES: &[(Move, usize, bool)] = &[
    (extensions::wait, 5, true),
    (extensions::fail, 4, false),
    (extensions::call, 2, false),
    (extensions::scatter, 1, false),
    (extensions::avalanche, 2, true),
];

/// The moves of a scenario with operators, besides those.
const OPERATOR_MOVES: &[(Move, usize, bool)] = &[
    (operators::permit, 4, false),
    (operators::expel, 1, false),
    (operators::set_policy, 4, false),
    (operators::handle_messages, 6, true),
    (operators::limit, 2, false),
    (operators::annotate, 2, false),
    (definitions::define, 5, false),
    (definitions::import, 2, false),
];

/// The moves of a scenario in which someone watches the broker, besides those.
const ONLOOKER_MOVES: &[(Move, usize, bool)] =
    &[(onlookers::look, 6, true), (onlookers::diagnose, 3, false), (onlookers::trace, 3, false)];

/// The moves of a scenario with test controls, besides those.
const CONTROL_MOVES: &[(Move, usize, bool)] = &[
    (controls::advance, 3, false),
    (controls::await_depth, 2, false),
    (controls::inject, 3, false),
];

impl Scenario {
    /// The scenario of a seed. A seed keeps its meaning only within one commit.
    pub fn from_seed(seed: u64) -> Self {
        Self::from_bytes(&Self::bytes_of_seed(seed))
    }

    /// A scenario from any bytes. More bytes give more steps.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Generator::new(Dice::new(bytes)).run()
    }

    /// The bytes from which [`Scenario::from_bytes`] makes the scenario of `seed`, to start a
    /// fuzzer's corpus.
    pub fn bytes_of_seed(seed: u64) -> Vec<u8> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut bytes = vec![0; [500, 1000, 2000, 2000, 3000, 8000][rng.next_u32() as usize % 6]];
        rng.fill_bytes(&mut bytes);
        bytes
    }
}

/// A client and one of its channels.
type Actor = (ClientId, u16);

struct Generator<'a> {
    dice: Dice<'a>,
    steps: Vec<Step>,
    has_storage: bool,
    has_extensions: bool,
    has_operators: bool,
    /// It has no disk, and little memory.
    is_cramped: bool,
    clients: usize,
    channels: usize,
    /// How often a step does not wait for the network to fall quiet.
    hurry: Rate,
    /// Turns `hurry` round, so that long runs of steps are in flight together.
    rushed: bool,
    no_wait: Rate,
    /// How often a request is one that the broker should refuse.
    mistakes: Rate,
    extensions: extensions::Plan,
    topology: topology::Plan,
    traffic: traffic::Plan,
}

impl<'a> Generator<'a> {
    fn new(mut dice: Dice<'a>) -> Self {
        let (has_storage, has_extensions) = (!dice.one_in(3), !dice.one_in(3));
        let extensions =
            if has_extensions { extensions::Plan::draw(&mut dice) } else { Default::default() };
        Self {
            steps: Vec::new(),
            has_storage,
            has_extensions,
            is_cramped: false,
            has_operators: dice.one_in(3),
            extensions,
            clients: if dice.one_in(50) { 300 } else { dice.pick(&[1, 2, 2, 3, 3, 4, 8]) },
            channels: dice.pick(&[1, 1, 2, 3]),
            hurry: dice.rate(),
            rushed: dice.one_in(5),
            no_wait: dice.rate(),
            mistakes: dice.low_rate(),
            topology: topology::Plan::draw(&mut dice, has_storage, extensions),
            traffic: traffic::Plan::draw(&mut dice, has_storage),
            dice,
        }
    }

    fn run(mut self) -> Scenario {
        let mut settings = self.settings();
        self.is_cramped = !settings.storage && settings.memory_limit_bytes.is_some();
        let has_operators = self.has_operators;
        let sets = [
            (has_operators, OPERATOR_MOVES),
            (has_operators || self.dice.one_in(3), ONLOOKER_MOVES),
            (settings.test_controls, CONTROL_MOVES),
            (true, MOVES),
            (self.has_storage, STORAGE_MOVES),
            (self.has_extensions, EXTENSION_MOVES),
        ];
        let moves: Vec<_> =
            sets.iter().filter(|set| set.0).flat_map(|set| set.1).copied().collect();
        let weights: Vec<_> = (moves.iter())
            .map(|&(_, weight, always)| {
                weight * self.dice.pick(if always { &[1, 1, 2] } else { &[0, 0, 1, 1, 3][..] })
            })
            .collect();
        if has_operators {
            operators::prepare(&mut self);
        }
        topology::prepare(&mut self);
        while !self.dice.is_spent() && self.steps.len() < MAX_STEPS {
            moves[self.dice.weighted(&weights)].0(&mut self);
        }
        controls::spare_damaged_brokers(&mut self, &mut settings);
        faults::finish(&mut self, settings.seed);
        Scenario { settings, steps: self.steps }
    }

    fn settings(&mut self) -> Settings {
        let dice = &mut self.dice;
        let mut settings = Settings {
            seed: dice.below(256) as u32,
            password_delay_ms: dice.pick(&[0, 0, 1, 20]),
            channel_max: dice.maybe(12, &[2, 3]),
            frame_max_bytes: dice.maybe(3, &[4096, 5000]),
            max_message_bytes: dice.maybe(8, &[64, 4096]),
            max_consumers_per_channel: dice.maybe(10, &[1, 2]),
            handshake_timeout_ms: dice.maybe(8, &[50, 500]),
            close_timeout_ms: dice.maybe(4, &[10, 200]),
            output_high_water_bytes: dice.maybe(2, &[1, 100, 1000]),
            unread_replies_bytes: dice.maybe(3, &[1, 50, 500]),
            page_bytes: dice.maybe(2, &[1, 64, 200, 1000]),
            slice_messages: dice.maybe(2, &[1, 2, 7]),
            consumer_timeout_ms: self.extensions.broker_timeout_ms(dice),
            record: dice.one_in(16),
            ..Settings::default()
        };
        // An import is rehearsed without the bindings and delay queues that count against these.
        if !self.has_operators && dice.one_in(12) {
            settings.max_queues = dice.maybe(2, &[1, 2, 4]);
            settings.max_exchanges = dice.maybe(2, &[11, 12]);
            settings.max_bindings = dice.maybe(2, &[1, 3]);
        }
        controls::draw_settings(dice, &mut settings);
        storage::draw_limits(dice, self.has_storage, &mut settings);
        settings
    }

    fn actor(&mut self) -> Actor {
        let client = ClientId(self.dice.below(self.clients) as u16);
        (client, 1 + self.dice.below(self.channels) as u16)
    }

    /// One of the last few of `actors` as a rule, since the step makes most sense for them.
    fn likely(&mut self, actors: impl Fn(&Self) -> &[Actor]) -> Actor {
        let count = actors(self).len();
        if count == 0 || self.dice.one_in(8) {
            return self.actor();
        }
        let back = self.dice.below(count.min(4));
        actors(self)[count - 1 - back]
    }

    fn no_wait(&mut self) -> bool {
        self.dice.at(self.no_wait)
    }

    fn mistake(&mut self) -> bool {
        self.dice.at(self.mistakes)
    }

    fn add(&mut self, (client, channel): Actor, op: impl Into<Op>) {
        let hurried = self.dice.at(self.hurry) != self.rushed;
        self.steps.push(Step { hurried, ..Step::new(client, channel, op) });
    }

    fn add_for_anyone(&mut self, op: impl Into<Op>) {
        let actor = self.actor();
        self.add(actor, op);
    }
}
