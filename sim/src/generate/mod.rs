//! Makes scenarios from seeds and from a fuzzer's bytes.
//!
//! Each scenario first draws a profile: which moves it uses and how often, how many clients and
//! names there are, and the broker's limits. Leaving most things out of each one lets the rest go
//! deep. Names come from small pools, so that clients collide.

mod amounts;
mod backlogs;
mod controls;
mod deduplication;
mod definitions;
mod dice;
mod edges;
mod extensions;
mod faults;
mod generator;
mod invalid;
mod keys;
mod messages;
mod operators;
mod pairs;
mod patterns;
mod plan;
mod platform;
mod repeats;
mod searches;
mod slices;
mod storage;
mod stream_fields;
mod streams;
mod topology;
mod tracing;
mod traffic;
mod views;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::{Scenario, Settings};
use dice::{Dice, Rate};
use edges::Edges;
use generator::{Generator, Move};
use plan::Actor;

/// Keeps a fuzzer's longest inputs quick.
const MAX_STEPS: usize = 2000;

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
    (traffic::no_op, 1, false),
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
    (faults::cut_connection, 1, false),
    (faults::clock, 2, false),
    (faults::blunder, 1, false),
    (slices::fan_out, 1, false),
    (storage::flood, 1, false),
    (storage::leave_unfinished, 1, false),
];

/// The moves of a scenario with storage, besides those.
const STORAGE_MOVES: &[(Move, usize, bool)] = &[
    (storage::crash, 2, true),
    (storage::crash_in_checkpoint, 1, false),
    (storage::restart, 1, false),
    (storage::latency, 1, true),
    (storage::space, 1, false),
    (storage::damage, 1, false),
    (platform::backup, 3, false),
    (backlogs::deep_backlog, 2, false),
    (backlogs::unread_output, 1, false),
    (traffic::select_confirms, 3, true),
    (faults::clock, 2, true),
];

/// The moves of a scenario with extensions, besides those.
const EXTENSION_MOVES: &[(Move, usize, bool)] = &[
    (extensions::wait, 5, true),
    (extensions::fail, 4, false),
    (extensions::direct_reply, 2, false),
    (extensions::hash_many, 1, false),
    (extensions::dead_ends, 1, false),
    (extensions::dead_letter_many, 2, true),
];

/// The moves of a scenario with streams, besides those.
const STREAM_MOVES: &[(Move, usize, bool)] = &[
    (streams::read, 4, true),
    (streams::fill, 3, true),
    (streams::deep, 2, false),
    (streams::resume, 2, false),
    (streams::browse, 3, false),
    (streams::view, 2, false),
    (streams::reconfigure, 2, false),
];

/// The moves of a scenario with deduplication, besides those.
const DEDUPLICATION_MOVES: &[(Move, usize, bool)] = &[
    (deduplication::retry, 2, true),
    (deduplication::flood, 1, false),
    (deduplication::set_policy, 1, false),
];

/// The moves of a scenario in which queues are paused, besides those.
const PAUSE_MOVES: &[(Move, usize, bool)] = &[(operators::pause, 3, true)];

/// The moves of a scenario with operators, besides those.
const OPERATOR_MOVES: &[(Move, usize, bool)] = &[
    (operators::permit, 4, false),
    (operators::disconnect, 1, false),
    (slices::delete_busy_vhost, 1, false),
    (operators::set_policy, 4, false),
    (operators::handle_messages, 6, true),
    (operators::publish_many, 1, false),
    (operators::publish_batch, 3, false),
    (patterns::probe, 3, false),
    (operators::limit, 2, false),
    (operators::set_other_setting, 2, false),
    (definitions::define, 5, false),
    (definitions::import, 2, false),
];

/// The moves of a scenario in which an operator asks for reports, besides those.
const VIEW_MOVES: &[(Move, usize, bool)] = &[
    (views::view, 6, true),
    (views::diagnose, 3, false),
    (views::diagnose_consumer, 1, false),
    (views::trace, 3, false),
    (views::view_unconfirmed, 1, false),
];

/// The moves of a scenario in which an operator searches queues, besides those.
const SEARCH_MOVES: &[(Move, usize, bool)] = &[
    (searches::search, 3, true),
    (searches::search_delayed, 2, false),
    (searches::dead_letters, 1, false),
];

/// The moves of a scenario with tracing, besides those.
const TRACING_MOVES: &[(Move, usize, bool)] = &[
    (tracing::look_up, 6, true),
    (tracing::publish, 4, true),
    (tracing::switch, 2, false),
    (tracing::listen, 1, false),
];

/// The moves of a scenario with test controls, besides those.
const CONTROL_MOVES: &[(Move, usize, bool)] = &[
    (controls::advance, 3, false),
    (controls::await_depth, 2, false),
    (controls::inject, 3, false),
];

/// The moves of a scenario with tokens, besides those.
const TOKEN_MOVES: &[(Move, usize, bool)] = &[
    (platform::connect_with_token, 4, true),
    (platform::renew_token, 4, false),
    (platform::manage_with_token, 4, false),
];

/// The moves of a scenario with an event exchange, besides those.
const EVENT_MOVES: &[(Move, usize, bool)] = &[(platform::listen_to_events, 3, true)];

/// The moves of a scenario whose settings change, besides those.
const RELOAD_MOVES: &[(Move, usize, bool)] = &[(platform::reconfigure, 2, true)];

/// The moves of a scenario with numbers at their edges, besides those.
const EDGE_MOVES: &[(Move, usize, bool)] =
    &[(amounts::long_pause, 1, false), (amounts::large_amount, 1, false)];

/// The moves of a scenario that is steered to rare pairs of features, besides those.
const PAIR_MOVES: &[(Move, usize, bool)] = &[(pairs::combine, 8, true)];

impl Scenario {
    /// The scenario of a seed. A seed keeps its meaning only within one commit.
    pub fn from_seed(seed: u64) -> Self {
        Self::from_bytes(&Self::bytes_of_seed(seed))
    }

    /// A scenario from any bytes. More bytes give more steps.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        generate(Generator::new(Dice::new(bytes)))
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

fn generate(mut g: Generator<'_>) -> Scenario {
    let mut settings = draw_settings(&mut g);
    g.is_low_on_memory = !settings.storage && settings.memory_limit_bytes.is_some();
    g.has_small_pages = settings.page_bytes.is_some() && settings.memory_limit_bytes.is_some();
    g.edges = Edges::draw(&mut g.dice, &mut settings);
    let (has_operators, repeats) = (g.has_operators, g.dice.one_in(40));
    let is_traced = g.dice.one_in(if has_operators { 3 } else { 10 });
    let sets = [
        (has_operators, OPERATOR_MOVES),
        (has_operators || g.dice.one_in(3), VIEW_MOVES),
        (settings.test_controls, CONTROL_MOVES),
        (true, MOVES),
        (g.dice.one_in(if has_operators { 4 } else { 10 }), TOKEN_MOVES),
        (settings.event_vhost.is_some(), EVENT_MOVES),
        (g.dice.one_in(10), RELOAD_MOVES),
        (g.has_storage, STORAGE_MOVES),
        (g.has_extensions, EXTENSION_MOVES),
        (g.extensions.streams.is_ever(), STREAM_MOVES),
        (g.extensions.deduplication.is_ever(), DEDUPLICATION_MOVES),
        (g.dice.one_in(if has_operators { 3 } else { 12 }), PAUSE_MOVES),
        (g.dice.one_in(if has_operators { 3 } else { 10 }), SEARCH_MOVES),
        (is_traced, TRACING_MOVES),
        (g.edges.are_used(), EDGE_MOVES),
        (g.has_extensions && g.dice.one_in(2), PAIR_MOVES),
    ];
    let moves: Vec<_> = sets.iter().filter(|set| set.0).flat_map(|set| set.1).copied().collect();
    let weights: Vec<_> = (moves.iter())
        .map(|&(_, weight, always)| {
            weight * g.dice.pick(if always { &[1, 1, 2] } else { &[0, 0, 1, 1, 3][..] })
        })
        .collect();
    if has_operators {
        operators::prepare(&mut g);
    }
    topology::prepare(&mut g);
    if is_traced && !g.dice.one_in(4) {
        tracing::switch_on(&mut g);
    }
    while !g.dice.is_spent() && g.steps.len() < MAX_STEPS {
        moves[g.dice.weighted(&weights)].0(&mut g);
    }
    controls::simplify_if_damaged(&mut g, &mut settings);
    faults::finish(&mut g, settings.seed);
    g.edges.finish(&mut g.steps);
    if repeats {
        repeats::shorten(&mut g.steps, &mut settings);
    }
    Scenario { settings, steps: g.steps }
}

fn draw_settings(g: &mut Generator<'_>) -> Settings {
    let dice = &mut g.dice;
    let mut settings = Settings {
        seed: dice.below(256) as u64,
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
        consumer_timeout_ms: g.extensions.broker_timeout_ms(dice),
        record: dice.one_in(16),
        count_heap: dice.one_in(6),
        max_incidents: dice.maybe(3, &[1, 3]),
        max_stream_offsets: dice.maybe(2, &[1, 2, 3]).filter(|_| g.extensions.streams.is_ever()),
        ..Settings::default()
    };
    // The model does not count what an import adds against these limits.
    if !g.has_operators && dice.one_in(12) {
        settings.max_queues = dice.maybe(2, &[1, 2, 4]);
        settings.max_exchanges = dice.maybe(2, &[13, 14]);
        settings.max_bindings = dice.maybe(2, &[1, 3]);
    }
    controls::draw_settings(dice, &mut settings);
    platform::draw_settings(dice, &mut settings);
    storage::draw_limits(dice, g.has_storage, &mut settings);
    settings
}
