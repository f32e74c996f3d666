//! A queue that can be read again. Each consumer has an offset of its own, settling removes nothing,
//! and only retention does.
//!
//! Its messages lie in ordinary pages, in one lane, and stay ready until they are trimmed. A position
//! is an offset. In the place of a deadline each has its time of arrival, which never decreases. The
//! entries of pages and lists therefore are an index by offset and by time.

mod area;
mod commits;
mod filter;
pub(in crate::queue) mod index;
mod offsets;
mod readers;
mod subscription;
#[cfg(test)]
mod tests;
mod trim;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::ops::Range;

use crate::clock::Clock;
use crate::host::QueueEvent;
use crate::host::manage::{LifeEvent, StreamOffset, StreamProgress, StreamReport};
use crate::ids::ConsumerId;
use crate::queue::backlog::{Backlog, Incoming, MessageInfo};
use crate::queue::consumers::Consumers;
use crate::queue::counts::Counts;
use crate::queue::delivery::Receivers;
use crate::queue::env::{Env, PageKey};
use crate::queue::feature::Features;
use crate::store::{Record, StoredEntry, StoredId, Var};
use commits::Commits;
use offsets::StoredOffsets;
pub(in crate::queue) use readers::Start;
use readers::{Readers, Reading};
pub(crate) use subscription::Subscription;
use trim::Trim;

#[derive(Debug)]
pub(in crate::queue) struct Stream {
    pub features: Box<Features>,
    /// All offsets below this one have been trimmed.
    first: u64,
    last_arrival_ms: u64,
    commits: Commits,
    readers: Readers,
    pub offsets: StoredOffsets,
}

/// Adding and removing messages.
impl Stream {
    pub fn new(features: Box<Features>, first: u64) -> Self {
        Self {
            features,
            first,
            last_arrival_ms: 0,
            commits: Commits::up_to(first),
            readers: Readers::default(),
            offsets: StoredOffsets::default(),
        }
    }

    #[inline]
    pub fn admit(&mut self, incoming: Incoming, backlog: &mut Backlog, env: &mut Env) {
        self.note_arrival(env.now_ms);
        let position = backlog.push(0, incoming, self.last_arrival_ms, env);
        self.commits.add(position.0, MessageInfo::of(incoming.message).tally(), env);
    }

    #[inline]
    pub fn note_arrival(&mut self, ms: u64) {
        self.last_arrival_ms = self.last_arrival_ms.max(ms);
    }

    /// Shows readers what the log has committed.
    pub fn follow_log(&mut self, env: &mut Env) {
        self.commits.follow_log(env);
    }

    /// Notes that the log has taken the records that were held back.
    pub fn note_appended(&mut self, env: &mut Env) {
        self.commits.note_appended(env);
    }

    /// Readers come first, so that one with room gets even what retention leaves no room for.
    pub fn pump(
        &mut self,
        (backlog, consumers, counts): (&mut Backlog, &mut Consumers, &mut Counts),
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) {
        // Readers can keep a stream busy for ever, and must not keep it from being trimmed.
        let kept_back = if self.trimming(backlog).due_ms() <= env.now_ms { *budget / 4 } else { 0 };
        let mut left = *budget - kept_back;
        let (end, offsets) = (self.commits.end(), &mut self.offsets);
        let mut reading = Reading { backlog, consumers, counts, offsets, end };
        self.readers.deliver(&mut reading, receivers, &mut left, env);
        *budget = left + kept_back;
        self.trim(backlog, consumers, budget, env);
    }

    fn trimming<'a>(&self, backlog: &'a Backlog) -> Trim<'a> {
        Trim {
            retention: self.features.retention,
            backlog,
            end: self.commits.end(),
            committed: backlog.ready.saturating_sub(self.commits.uncommitted()),
            last_arrival_ms: self.last_arrival_ms,
        }
    }

    fn trim(
        &mut self,
        backlog: &mut Backlog,
        consumers: &mut Consumers,
        budget: &mut usize,
        env: &mut Env,
    ) {
        let (old_first, old_bytes) = (self.first, backlog.ready.bytes);
        while *budget > 0 && self.trimming(backlog).due_ms() <= env.now_ms {
            *budget = budget.saturating_sub(trim::STEP_COST);
            match self.trimming(backlog).next_cut(env.now_ms) {
                Ok(end) => {
                    index::drop_before(backlog, end, None, env);
                    self.first = end;
                }
                Err(position) => backlog.want(position, env),
            }
        }
        if self.first > old_first {
            env.trace.emit(|| QueueEvent::TrimTo(self.first));
            if let Some(tracer) = env.tracer {
                tracer.note_each(0..self.first, |_| Some(LifeEvent::Trimmed));
            }
            if let Some(queue) = backlog.stored_id {
                let body_bytes = Var(old_bytes - backlog.ready.bytes);
                let entry = StoredEntry { queue, position: Var(self.first - 1), body_bytes };
                env.log.append(Record::Trim { entry });
            }
            self.readers.end_reads(0..self.first, consumers);
        }
    }

    /// When there is something to do: 0 for now.
    #[inline]
    pub fn next_work_ms(&self, backlog: &Backlog, consumers: &Consumers) -> u64 {
        let has_reader = consumers.front().is_some() || self.readers.has_news(self.commits.end());
        if has_reader { 0 } else { self.trimming(backlog).due_ms() }
    }
}

/// Reading.
impl Stream {
    /// The offsets that can be read.
    pub fn readable(&self, backlog: &Backlog) -> Range<u64> {
        let end = self.commits.end();
        backlog.head().map_or(end, |head| head.0.max(self.first).min(end))..end
    }

    pub fn locate(&self, offset: StreamOffset, clock: &Clock) -> Start {
        let end = self.commits.end();
        match offset {
            StreamOffset::First => Start::Offset(self.first),
            StreamOffset::Last(count) => Start::Offset(end.saturating_sub(count).max(self.first)),
            StreamOffset::Next => Start::Offset(end),
            StreamOffset::Offset(offset) => Start::Offset(offset),
            StreamOffset::Time { unix_ms } => Start::Time { ms: clock.time_at(unix_ms), end },
            StreamOffset::Age { ms } => Start::Time { ms: clock.now_ms().saturating_sub(ms), end },
        }
    }

    pub fn add_reader(
        &mut self,
        id: ConsumerId,
        Subscription { offset, has_seen_offset, filter, tracked_tag }: Subscription,
        clock: &Clock,
        backlog: &mut Backlog,
        env: &mut Env,
    ) {
        let is_new = matches!(offset, StreamOffset::Offset(it) if has_seen_offset && it >= self.commits.end());
        let mut start = self.locate(if is_new { StreamOffset::First } else { offset }, clock);
        if let Some(tag) = &tracked_tag {
            // Beyond the end, a mistaken offset would leave the tag without messages for good.
            let requested = match start {
                Start::Offset(offset) => Some(offset.min(self.commits.end())),
                Start::Time { .. } => None,
            };
            let resumed = self.offsets.follow(id, tag, requested, backlog.stored_id, env);
            start = resumed.map_or(start, Start::Offset);
            if let Start::Time { ms, end } = start
                && let Ok(offset) = index::seek_time(backlog, ms, end, env)
            {
                self.offsets.note_start(id, offset, backlog.stored_id, env);
                start = Start::Offset(offset);
            }
        }
        self.readers.add(id, start, filter);
    }

    pub fn remove_reader(&mut self, id: ConsumerId) {
        self.readers.remove(id);
        self.offsets.note_cancelled(id);
    }

    /// Notes that what lies at these offsets has been read from the disk.
    pub fn end_reads(&mut self, offsets: Range<u64>, consumers: &mut Consumers) {
        self.readers.end_reads(offsets, consumers);
    }

    /// The pages and lists that readers and retention need next. Without `pages_ahead`, only those
    /// that are needed this moment.
    pub fn needed_pages(
        &self,
        pages_ahead: Option<usize>,
        (backlog, consumers): (&Backlog, &Consumers),
        env: &Env,
    ) -> BTreeSet<PageKey> {
        let readers = self.readers.offsets();
        let readers = readers.filter(|&(id, _)| pages_ahead.is_some() || consumers.is_in_line(id));
        let is_trimming = match pages_ahead {
            Some(_) => self.features.retention.is_some(),
            None => self.trimming(backlog).due_ms() <= env.now_ms,
        };
        let windows = readers.map(|(_, offset)| (offset, pages_ahead.unwrap_or(1)));
        (windows.chain(is_trimming.then_some((0, 1))))
            .filter_map(|(offset, pages)| {
                let key = backlog.key_of(backlog.first_ready_from(offset)?);
                Some(backlog.window(key, pages, env.memory.page_bytes))
            })
            .flatten()
            .collect()
    }

    pub fn report(&self, backlog: &Backlog) -> StreamReport {
        let Range { start: first_offset, end: next_offset } = self.readable(backlog);
        StreamReport { first_offset, next_offset, stored_offsets: self.offsets.len() }
    }

    /// `None` while it seeks a time.
    pub fn progress(&self, id: ConsumerId, backlog: &Backlog) -> Option<StreamProgress> {
        let readable = self.readable(backlog);
        let offset = self.readers.offset_of(id)?.max(readable.start);
        Some(StreamProgress { offset, lag: readable.end.saturating_sub(offset) })
    }
}

/// Into a checkpoint and back.
impl Stream {
    pub fn record(&self, queue: StoredId) -> Record<'static> {
        Record::Stream { queue, first: Var(self.first), last_arrival_ms: Var(self.last_arrival_ms) }
    }

    /// Forgets the messages before `end`. `body_bytes` is their size.
    pub fn replay_trim(&mut self, end: u64, body_bytes: u64, backlog: &mut Backlog, env: &mut Env) {
        index::drop_before(backlog, end, Some(body_bytes), env);
        self.first = self.first.max(end);
    }

    pub fn replay_record(&mut self, first: u64, last_arrival_ms: u64) {
        self.first = first;
        self.note_arrival(last_arrival_ms);
    }

    /// No client is served before all that was recovered is durable.
    pub fn finish_replay(&mut self, backlog: &mut Backlog) {
        backlog.lanes.extend_to(self.first);
        self.commits = Commits::up_to(backlog.lanes.tail(0));
    }
}
