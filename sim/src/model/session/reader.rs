//! A consumer of a stream: where it starts, what it must get next, and what is stored for its tag.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use leveret_core::manage::StreamOffset;
use leveret_core::wire::{BasicConsume, Value};

use crate::model::answer::{AmqpResult, Refusal};
use crate::model::arguments::age_ms;
use crate::model::code::PRECONDITION_FAILED;
use crate::model::engine::{Engine, Outcome, Queue};
use crate::model::env::Env;
use crate::model::filter::Filter;
use crate::model::ids::QueueId;
use crate::model::values::integer;

#[derive(Debug)]
pub(crate) struct Reader<'a> {
    pub filter: Filter<'a>,
    /// It has had all that it must of the offsets below this.
    pub next: u64,
    queue: QueueId,
    /// The stream stores an offset for its tag.
    pub is_tracked: bool,
    /// It has started from a stored offset, or else from a time.
    pub has_resumed: bool,
    starts_at_time: bool,
    pub has_had_delivery: bool,
    /// The offsets that it was given and has neither acked nor rejected.
    unfinished: BTreeSet<u64>,
}

/// The offset at which a consumer or an operator begins to read.
pub(crate) fn locate(from: StreamOffset, queue: &Queue<'_>, env: &Env<'_>) -> u64 {
    let start = queue.stream.as_ref().map_or(0, |it| it.start);
    match from {
        StreamOffset::First => start,
        StreamOffset::Last(count) => queue.committed_end().saturating_sub(count).max(start),
        StreamOffset::Next => queue.committed_end(),
        StreamOffset::Offset(offset) => offset,
        StreamOffset::Time { unix_ms } => {
            queue.offset_at_time(i128::from(unix_ms) - env.clocks.unix_lead_ms())
        }
        StreamOffset::Age { ms } => {
            queue.offset_at_time(i128::from(env.clock_ms()) - i128::from(ms))
        }
    }
}

fn requested(value: Option<Value<'_>>, is_lavinmq: bool) -> Option<StreamOffset> {
    let Some(value) = value else {
        return Some(if is_lavinmq { StreamOffset::First } else { StreamOffset::Next });
    };
    Some(match (value, value.as_str(), integer(value)) {
        (_, Some("first"), _) => StreamOffset::First,
        (_, Some("last"), _) => StreamOffset::Last(1),
        (_, Some("next"), _) => StreamOffset::Next,
        (_, _, Some(offset @ 0..)) => StreamOffset::Offset(offset as u64),
        (_, _, Some(back)) if is_lavinmq => StreamOffset::Last(back.unsigned_abs()),
        (_, _, Some(_)) => StreamOffset::First,
        (Value::Timestamp(s), ..) => StreamOffset::Time { unix_ms: s.saturating_mul(1000) },
        _ => StreamOffset::Age { ms: age_ms(value)? },
    })
}

impl<'a> Reader<'a> {
    /// It changes nothing before [`start`](Self::start).
    pub(super) fn new(
        id: QueueId,
        consume: BasicConsume<'a>,
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Self> {
        let (queue, offset) = (engine.queue(id), consume.arguments.get("x-stream-offset"));
        let is_lavinmq = queue.arguments.is_lavinmq;
        let from = requested(offset, is_lavinmq)
            .ok_or(Refusal(PRECONDITION_FAILED, "the offset cannot be read"))?;
        let filter = Filter::of(consume.arguments, is_lavinmq)?;
        let is_tracked = match consume.arguments.get("x-stream-automatic-offset-tracking") {
            None => is_lavinmq && offset.is_none() && !consume.consumer_tag.is_empty(),
            Some(Value::Bool(flag)) => flag,
            Some(_) => return Err(Refusal(PRECONDITION_FAILED, "tracking is on or off")),
        };
        Ok(Self {
            filter,
            next: locate(from, queue, env),
            queue: id,
            is_tracked,
            has_resumed: false,
            starts_at_time: matches!(from, StreamOffset::Time { .. } | StreamOffset::Age { .. }),
            has_had_delivery: false,
            unfinished: BTreeSet::new(),
        })
    }

    pub(super) fn start(&mut self, tag: &str, engine: &mut Engine<'a>, env: &Env<'a>) {
        if self.is_tracked
            && let Some(offset) = engine.stream_mut(self.queue).resume(tag)
        {
            (self.next, self.has_resumed, self.starts_at_time) = (offset, true, false);
        } else if !self.starts_at_time {
            self.store(tag, self.next.min(engine.queue(self.queue).committed_end()), engine, env);
        }
    }

    fn store(&self, tag: &str, offset: u64, engine: &mut Engine<'a>, env: &Env<'a>) {
        if self.is_tracked && !engine.queue(self.queue).deleted {
            engine.stream_mut(self.queue).store_offset(
                tag,
                offset,
                env.config().max_stream_offsets,
            );
        }
    }

    /// The position of the message that it must get next, if there is one yet.
    pub fn due(&self, engine: &Engine<'_>) -> Option<usize> {
        let queue = engine.queue(self.queue);
        let headers = |position| engine.messages()[queue.copy(position).message].headers();
        queue.readable_from(self.next).find(|&position| self.filter.admits(headers(position)))
    }

    /// Finding a time may take reads from the disk.
    pub fn may_be_seeking(&self) -> bool {
        self.starts_at_time && !self.has_had_delivery
    }

    /// Where the broker may say that it stands. It may or may not have passed what it will not get.
    pub fn whereabouts(&self, engine: &Engine<'a>) -> RangeInclusive<u64> {
        let queue = engine.queue(self.queue);
        let latest = self.due(engine).map_or(queue.committed_end(), |it| queue.offset_of(it));
        self.next.max(queue.first_offset()).min(latest.max(self.next))..=latest.max(self.next)
    }

    pub(super) fn receive(
        &mut self,
        tag: &str,
        offset: u64,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        if !std::mem::replace(&mut self.has_had_delivery, true) {
            self.store(tag, offset, engine, env);
        }
        self.next = offset + 1;
        self.unfinished.insert(offset);
    }

    pub(super) fn settle(
        &mut self,
        tag: &str,
        (offset, outcome): (u64, Outcome),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        if matches!(outcome, Outcome::Ack | Outcome::Reject) {
            self.unfinished.remove(&offset);
        }
        self.store(tag, self.unfinished.first().copied().unwrap_or(self.next), engine, env);
    }
}
