//! Moves a scenario's numbers to the edges of the widths that they may be kept in.
//!
//! A number that is cut to 8, 16 or 32 bits shows in two ways. Just below a power of two it
//! overflows, or turns negative. Just above, it becomes a small number, which takes effect within a
//! run where the true one would not.

use std::collections::BTreeMap;

use leveret_core::CounterStarts;

use super::dice::{Dice, Rate};
use crate::model::TEN_YEARS_MS;
use crate::scenario::op::*;
use crate::scenario::{Fields, MAX_CLOCK_MS, MAX_NAME_BYTES, NARROW, Settings, Step, Table, Value};

const WIDTHS: [u32; 14] = [7, 8, 8, 15, 16, 16, 20, 24, 31, 32, 32, 32, 53, 63];

/// What a scenario's channel numbers 1, 2 and 3 may become. Some are equal in one byte.
const CHANNELS: [[u16; 3]; 5] =
    [[255, 256, 257], [1, 257, 513], [256, 512, 2047], [32_767, 32_768, 1], [65_535, 255, 65_534]];

impl Dice<'_> {
    /// A power of two up to `max`.
    pub fn power(&mut self, max: u64) -> u64 {
        1 << self.pick(&WIDTHS[..WIDTHS.partition_point(|&bits| 1 << bits <= max)])
    }

    /// A number up to `max` that is next to a power of two, or `small` above one.
    pub fn edge(&mut self, small: u64, max: u64) -> u64 {
        let power = self.power(max);
        let above = power.saturating_add(small);
        self.pick(&[above, above, above, power - 1, power, power + 1, max - 1, max]).min(max)
    }

    /// A start up to `max`, from which a counter passes a power of two within `reach`.
    fn start(&mut self, reach: &[u64], max: u64) -> u64 {
        self.power(max).saturating_sub(self.pick(reach))
    }
}

/// How one scenario changes its numbers. By default, it does not.
#[derive(Default)]
pub(super) struct Edges {
    rate: Rate,
    channels: Option<[u16; 3]>,
    /// A word, and the length that it is given wherever it stands.
    long_word: Option<(&'static str, usize)>,
    /// What the arguments of queues have become, since a redeclaration must repeat them.
    declared: BTreeMap<(String, String), Value>,
    first_tag: u64,
    /// Where streams and the wall clock start.
    pub first_offset: u64,
    pub start_wall_ms: Option<u64>,
}

impl Edges {
    /// Also changes `settings`.
    pub fn draw(dice: &mut Dice<'_>, settings: &mut Settings) -> Self {
        if dice.one_in(2) {
            start_counters(dice, settings);
        }
        let mut edges = Self {
            first_tag: settings.start_delivery_tags,
            first_offset: settings.start_positions,
            start_wall_ms: settings.start_wall_ms,
            ..Self::default()
        };
        if dice.one_in(3) {
            edges.rate = dice.pick(&[Rate::SELDOM, Rate::OFTEN]);
            edges.channels = dice.maybe(2, &CHANNELS).filter(|_| settings.channel_max.is_none());
            let length = dice.pick(&[127, 128, MAX_NAME_BYTES]);
            edges.long_word = dice.maybe(3, &["q1", "q2", "x1", "a", "c"]).map(|it| (it, length));
            raise_limits(dice, settings);
            if edges.channels.is_some_and(|all| all.iter().any(|&it| it > 2047)) {
                settings.channel_max = Some(u16::MAX);
            }
        }
        edges
    }

    pub fn are_used(&self) -> bool {
        self.rate.is_ever()
    }

    /// The number of a client's `nth` channel, from 0.
    pub fn channel(&self, nth: usize) -> u16 {
        self.channels.map_or(1 + nth as u16, |all| all[nth])
    }

    pub fn change(&mut self, dice: &mut Dice<'_>, op: &mut Op) {
        let rate = self.rate;
        let mut raise =
            |small: u64, max: u64| if dice.at(rate) { dice.edge(small, max) } else { small };
        let mut any = |number: &mut u64| *number = raise(*number, u64::MAX);
        match op {
            Op::Ack(Ack { tag: Some(tag @ 1..), .. })
            | Op::Nack(Nack { tag: Some(tag @ 1..), .. })
            | Op::Reject(Reject { tag: Some(tag @ 1..), .. }) => {
                *tag += self.first_tag;
                any(tag);
            }
            _ if !rate.is_ever() => {}
            Op::AdminPurge(AdminPurge { count: Some(count), .. })
            | Op::Remove(Remove { count: Some(count), .. })
            | Op::Move(Move { count, .. }) => any(count),
            Op::AdminGet(it) => it.max_body.iter_mut().chain([&mut it.count]).for_each(any),
            Op::Browse(it) => {
                it.max_body.iter_mut().chain([&mut it.skip, &mut it.count]).for_each(any)
            }
            Op::Search(it) => it.max_body.iter_mut().chain([&mut it.count]).for_each(any),
            Op::BrowseStream(it) => it.max_body.iter_mut().chain([&mut it.count]).for_each(any),
            Op::AwaitDepth(it) => [&mut it.depth, &mut it.ms].into_iter().for_each(any),
            Op::Advance(it) => it.ms = raise(it.ms, 1 << 32),
            Op::PutLimit(it) => it.value = self.signed(dice, it.value, i64::MAX),
            Op::WallJump(it) => it.ms = self.signed(dice, it.ms, 1 << 32),
            Op::Qos(it) => it.count = raise(it.count.into(), u16::MAX.into()) as u16,
            Op::Connect(it) => {
                it.heartbeat = raise(it.heartbeat.into(), u16::MAX.into()) as u16;
                it.channel_max = it.channel_max.filter(|_| self.channels.is_none());
            }
            Op::Publish(it) => {
                it.priority = it.priority.map(|old| raise(old.into(), u8::MAX.into()) as u8);
                if let Some(ms) = it.expiration.as_ref().and_then(|text| text.parse().ok()) {
                    it.expiration = Some(raise(ms, TEN_YEARS_MS as u64).to_string());
                }
                it.headers.iter_mut().for_each(|headers| self.change_table(dice, headers));
            }
            Op::BindQueue(BindQueue { key, args, .. })
            | Op::BindExchange(BindExchange { key, args, .. }) => {
                // Only the weight of a hashed destination is a number.
                if let Ok(weight) = key.parse() {
                    *key = raise(weight, u32::MAX.into()).to_string();
                }
                self.change_table(dice, args);
            }
            Op::Consume(it) => self.change_table(dice, &mut it.args),
            Op::PutPolicy(it) => {
                it.priority = self.signed(dice, it.priority, i64::MAX);
                self.change_table(dice, &mut it.args);
            }
            Op::DeclareQueue(it) => {
                for (name, value) in &mut it.args.0 {
                    let key = (name.clone(), value.to_string());
                    if !self.declared.contains_key(&key) {
                        self.change_value(dice, name, value);
                    }
                    value.clone_from(self.declared.entry(key).or_insert_with(|| value.clone()));
                }
            }
            _ => {}
        }
    }

    /// Keeps the sign.
    fn signed(&self, dice: &mut Dice<'_>, small: i64, max: i64) -> i64 {
        match dice.at(self.rate) {
            true => dice.edge(small.unsigned_abs(), max as u64) as i64 * (small.signum() | 1),
            false => small,
        }
    }

    fn change_table(&self, dice: &mut Dice<'_>, table: &mut Table) {
        table.0.iter_mut().for_each(|(name, value)| self.change_value(dice, name, value));
    }

    fn change_value(&self, dice: &mut Dice<'_>, name: &str, value: &mut Value) {
        let max = match name.trim_start_matches("x-") {
            "max-priority" => u8::MAX.into(),
            "message-ttl" | "expires" | "delay" | "consumer-timeout" => TEN_YEARS_MS,
            "delayed-retry-min" | "delayed-retry-max" | "cache-ttl" => TEN_YEARS_MS,
            _ => i64::MAX,
        };
        match value {
            &mut (Value::Int(old) | Value::Narrow(_, old)) => {
                let new = self.signed(dice, old, max);
                if new != old {
                    *value = Value::narrow(dice.pick(&NARROW), new).unwrap_or(Value::Int(new));
                }
            }
            Value::List(items) => items.iter_mut().for_each(|it| self.change_value(dice, name, it)),
            Value::Table(table) => self.change_table(dice, table),
            _ => {}
        }
    }

    /// Makes the changes that need the whole scenario.
    pub fn finish(&self, steps: &mut [Step]) {
        // An advance stops at every try of a held dead letter, and those come each second.
        let holds = |op: &Op| match op {
            Op::DeclareQueue(DeclareQueue { args, .. })
            | Op::PutQueue(PutQueue { args, .. })
            | Op::PutPolicy(PutPolicy { args, .. }) => {
                args.0.iter().any(|(name, _)| name.ends_with("dead-letter-strategy"))
            }
            _ => false,
        };
        let may_hold = steps.iter().any(|it| holds(&it.op));
        for step in steps {
            if let (Op::Advance(it), true) = (&mut step.op, may_hold) {
                it.ms = it.ms.min(66_000);
            }
            let Some((word, length)) = self.long_word else { continue };
            for (_, field) in step.op.fields() {
                let Some(mut value) = field.get() else { continue };
                lengthen(&mut value, word, length);
                field.set(Some(&value)).expect("a name may be so long");
            }
        }
    }
}

fn lengthen(value: &mut Value, word: &str, length: usize) {
    match value {
        Value::Text(text) if text == word => *text = format!("{word:-<length$}"),
        Value::List(items) => items.iter_mut().for_each(|it| lengthen(it, word, length)),
        Value::Table(table) => table.0.iter_mut().for_each(|it| lengthen(&mut it.1, word, length)),
        _ => {}
    }
}

fn start_counters(dice: &mut Dice<'_>, settings: &mut Settings) {
    const FEW: &[u64] = &[0, 1, 2, 3, 5, 12];
    const MANY: &[u64] = &[0, 1, 3, 10, 40];
    const TIMES_MS: &[u64] = &[1, 10, 100, 1000, 10_000];
    settings.start_delivery_tags = dice.start(FEW, CounterStarts::MAX_TAG);
    settings.start_confirms = dice.start(FEW, CounterStarts::MAX_TAG);
    settings.start_ids = dice.start(FEW, CounterStarts::MAX_TAG);
    settings.start_positions = dice.start(MANY, CounterStarts::MAX);
    settings.start_statistics = dice.start(FEW, CounterStarts::MAX);
    settings.start_clock_ms = dice.start(TIMES_MS, MAX_CLOCK_MS);
    if settings.storage {
        settings.start_log_indexes = dice.start(MANY, CounterStarts::MAX);
        settings.start_disk_requests = dice.start(MANY, CounterStarts::MAX);
        settings.start_queue_ids = dice.start(FEW, CounterStarts::MAX);
        // A file's name has eight digits at least.
        let longer_name = 100_000_000 - dice.pick(MANY);
        settings.start_file_numbers =
            if dice.one_in(8) { longer_name } else { dice.start(MANY, CounterStarts::MAX) };
    }
    // The low 32 bits of milliseconds wrap in 2029, 41 bits in 2039, and seconds in 2038 and 2106.
    let wraps_ms = [440 << 32, 1 << 41, 1000 << 31, 1000 << 32];
    settings.start_wall_ms = Some(dice.pick(&wraps_ms) - dice.pick(TIMES_MS));
}

/// Sets some of the limits that the scenario has left alone.
fn raise_limits(dice: &mut Dice<'_>, settings: &mut Settings) {
    let counts = [
        &mut settings.max_consumers_per_channel,
        &mut settings.slice_messages,
        &mut settings.page_bytes,
        &mut settings.max_message_bytes,
    ];
    for limit in counts.into_iter().filter(|it| it.is_none()) {
        *limit = dice.one_in(4).then(|| dice.edge(1, 1 << 24) as u32);
    }
    if settings.frame_max_bytes.is_none() {
        settings.frame_max_bytes = dice.maybe(4, &[65_535, 65_536, 65_544, (1 << 20) + 4096]);
    }
    if settings.memory_limit_bytes.is_none() {
        settings.memory_limit_bytes = dice.maybe(4, &[1 << 31, 1 << 32, (1 << 32) + 10_000]);
    }
    let sizes = [
        &mut settings.journal_bytes,
        &mut settings.page_file_bytes,
        &mut settings.free_limit_bytes,
    ];
    for limit in sizes.into_iter().flatten() {
        *limit += dice.maybe(8, &[1 << 16, 1 << 32]).unwrap_or(0);
    }
    if let Some(ms) = &mut settings.consumer_timeout_ms {
        *ms = dice.edge(*ms, u64::MAX);
    }
}
