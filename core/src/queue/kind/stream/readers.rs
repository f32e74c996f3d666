//! Where each consumer of a stream is, and delivering to it from there.
//!
//! One that has nothing to read, or waits for the disk, is parked like one that has no room.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use super::filter::Filter;
use super::index;
use super::offsets::StoredOffsets;
use crate::ids::ConsumerId;
use crate::marks::Mark;
use crate::queue::backlog::Backlog;
use crate::queue::consumers::Consumers;
use crate::queue::counts::Counts;
use crate::queue::delivery::{Delivery, Position, Receivers};
use crate::queue::env::Env;
use crate::steps;

/// How many messages one reader gets before the next has its turn.
const TURN_MESSAGES: usize = 64;
/// What a step of a search by time counts for in a budget.
const SEEK_COST: usize = 64;

/// Where reading begins.
#[derive(Debug, Clone, Copy)]
pub(in crate::queue) enum Start {
    Offset(u64),
    /// The first message that arrived at this time of the clock of queues or later, or else `end`.
    Time {
        ms: u64,
        end: u64,
    },
}

#[derive(Debug)]
struct Reader {
    /// The offset that it reads next. During a search by time, the one that it looks at.
    next: u64,
    /// The time that it searches for, and the offset at which the search ends.
    seek: Option<(u64, u64)>,
    filter: Option<Filter>,
}

/// How a reader's turn has ended.
enum Turn {
    MayGoOn,
    NoRoom,
    CaughtUp,
    Reading,
}

/// The parts of a stream that deliveries use.
pub(super) struct Reading<'a> {
    pub backlog: &'a mut Backlog,
    pub consumers: &'a mut Consumers,
    pub counts: &'a mut Counts,
    pub offsets: &'a mut StoredOffsets,
    /// The offset after the last committed message.
    pub end: u64,
}

#[derive(Debug, Default)]
pub(super) struct Readers {
    all: BTreeMap<ConsumerId, Reader>,
    /// Those that wait for their next offset to be committed, and for it to be read from the disk.
    caught_up: BTreeSet<(u64, ConsumerId)>,
    reading: BTreeSet<(u64, ConsumerId)>,
}

impl Readers {
    pub fn add(&mut self, id: ConsumerId, start: Start, filter: Option<Filter>) {
        let (next, seek) = match start {
            Start::Offset(offset) => (offset, None),
            Start::Time { ms, end } => (end, Some((ms, end))),
        };
        self.all.insert(id, Reader { next, seek, filter });
    }

    pub fn remove(&mut self, id: ConsumerId) {
        if let Some(reader) = self.all.remove(&id) {
            self.caught_up.remove(&(reader.next, id));
            self.reading.remove(&(reader.next, id));
        }
    }

    pub fn offsets(&self) -> impl Iterator<Item = (ConsumerId, u64)> {
        self.all.iter().map(|(&id, reader)| (id, reader.next))
    }

    /// `None` while it seeks a time.
    pub fn offset_of(&self, id: ConsumerId) -> Option<u64> {
        self.all.get(&id).filter(|it| it.seek.is_none()).map(|it| it.next)
    }

    /// Whether one that had caught up has something to read before `end`.
    #[inline]
    pub fn has_news(&self, end: u64) -> bool {
        self.caught_up.first().is_some_and(|&(next, _)| next < end)
    }

    /// Wakes those that wait for the disk at one of `offsets`.
    pub fn end_reads(&mut self, offsets: Range<u64>, consumers: &mut Consumers) {
        let waiting = self.reading.range((offsets.start, ConsumerId::lowest())..);
        for it in waiting.take_while(|it| it.0 < offsets.end).copied().collect::<Vec<_>>() {
            self.reading.remove(&it);
            consumers.wake(it.1);
        }
    }

    pub fn deliver(
        &mut self,
        stream: &mut Reading,
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) {
        while *budget > 0 && self.has_news(stream.end) {
            steps::count(1);
            stream.consumers.wake(self.caught_up.pop_first().expect("one has news").1);
            *budget -= 1;
        }
        while *budget > 0
            && let Some(id) = stream.consumers.front()
        {
            steps::count(1);
            *budget -= 1;
            let reader = self.all.get_mut(&id).expect("each consumer of a stream is a reader");
            // Its channel may have woken it.
            self.caught_up.remove(&(reader.next, id));
            self.reading.remove(&(reader.next, id));
            match reader.take_turn(id, stream, receivers, budget, env) {
                Turn::MayGoOn => {
                    stream.consumers.rotate();
                    continue;
                }
                Turn::NoRoom => {}
                Turn::CaughtUp => _ = self.caught_up.insert((reader.next, id)),
                Turn::Reading => _ = self.reading.insert((reader.next, id)),
            }
            stream.consumers.park_front();
        }
    }
}

impl Reader {
    /// Reads one message even without a budget, so that the smallest makes progress.
    fn take_turn(
        &mut self,
        id: ConsumerId,
        stream: &mut Reading,
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) -> Turn {
        if let Some((ms, end)) = self.seek {
            *budget = budget.saturating_sub(SEEK_COST);
            match index::seek_time(stream.backlog, ms, end, env) {
                Ok(offset) => {
                    (self.next, self.seek) = (offset, None);
                    stream.offsets.note_start(id, offset, stream.backlog.stored_id, env);
                }
                Err(Position(wanted)) => {
                    Mark::StreamSeekWaitedForRead.hit();
                    self.next = wanted;
                    return Turn::Reading;
                }
            }
        }
        let ready = (self.next < stream.end).then(|| stream.backlog.first_ready_from(self.next));
        let Some(position) = ready.flatten().filter(|it| it.0 < stream.end) else {
            self.next = self.next.max(stream.end);
            return Turn::CaughtUp;
        };
        self.next = position.0;
        if !receivers.has_room(id, false) {
            return Turn::NoRoom;
        } else if !stream.backlog.find_page(position).is_some_and(|(_, page)| page.is_resident()) {
            Mark::StreamReaderWaitedForRead.hit();
            stream.backlog.want(position, env);
            return Turn::Reading;
        }
        let turn = self.read_page(id, stream, receivers, budget, env);
        let pages = env.memory.window_pages_among(stream.consumers.len());
        stream.backlog.read_ahead_from(stream.backlog.page(position).0, pages, env);
        turn
    }

    /// The reader has room, and its next message is in memory.
    fn read_page(
        &mut self,
        id: ConsumerId,
        Reading { backlog, counts, offsets, end, .. }: &mut Reading,
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) -> Turn {
        let (key, page) = backlog.page(Position(self.next));
        let (mut has_room, is_tracked) = (true, offsets.is_following(id));
        for (index, message) in page.ready_from((self.next - key) as usize).take(TURN_MESSAGES) {
            steps::count(1);
            self.next = key + index as u64;
            if self.next >= *end {
                break;
            } else if self.filter.as_ref().is_none_or(|it| it.admits(message, budget)) {
                if !has_room && !receivers.has_room(id, false) {
                    return Turn::NoRoom;
                }
                receivers.deliver(id, Delivery::from_stream(Position(self.next), message));
                has_room = false;
                counts.traffic.delivered += 1;
                if is_tracked {
                    offsets.note_delivered(id, self.next, backlog.stored_id, env);
                }
            }
            self.next += 1;
            *budget = budget.saturating_sub(1);
            if *budget == 0 {
                break;
            }
        }
        Turn::MayGoOn
    }
}
