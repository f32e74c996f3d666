//! Consumers that wait for room which they share, and how many of them are woken when there is some.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use slotmap::SlotMap;

use super::consumer::{Consumer, Prefetch};
use crate::engine::{Engine, ReadsUnderWay};
use crate::ids::{ConsumerId, SessionId};
use crate::steps;

type Slots = SlotMap<ConsumerId, Consumer>;

/// The one served longest ago is woken first, so that a busy queue cannot starve a quiet one.
#[derive(Debug, Default)]
pub(super) struct WaitList(BTreeSet<(u64, ConsumerId)>);

impl WaitList {
    pub fn add(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.0.insert((consumer.served_at, id));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Says whether the consumer was waiting here.
    pub fn remove(&mut self, id: ConsumerId, consumer: &Consumer) -> bool {
        self.0.remove(&(consumer.served_at, id))
    }

    #[inline]
    pub fn wake_all(&mut self, consumers: &Slots, engine: &mut Engine) {
        if !self.0.is_empty() {
            steps::count(self.0.len());
            for (_, id) in mem::take(&mut self.0) {
                engine.wake(consumers[id].queue, id);
            }
        }
    }

    /// Wakes the first `count`, and returns the last of them.
    fn wake_first<'a>(
        &mut self,
        count: usize,
        consumers: &'a Slots,
        engine: &mut Engine,
    ) -> Option<&'a Consumer> {
        steps::count(count);
        let ids = core::iter::from_fn(|| self.0.pop_first()).take(count).map(|(_, id)| id);
        ids.inspect(|&id| engine.wake(consumers[id].queue, id)).last().map(|id| &consumers[id])
    }
}

/// Consumers that wait for their session's output to be written. They are woken a few at a time, since
/// each may have a page read that would be evicted again before there is room for its messages.
#[derive(Debug, Default)]
pub(super) struct OutputWaitList {
    list: WaitList,
    /// How many were woken last, unless one has found no room since.
    woken: usize,
}

impl OutputWaitList {
    const FIRST_WOKEN: usize = 8;

    pub fn add(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.woken = 0;
        self.list.add(id, consumer);
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn remove(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.list.remove(id, consumer);
    }

    /// With `is_again` it wakes twice as many as last time, if those have all found room. Returns the
    /// session if some are left.
    #[inline]
    pub fn wake(
        &mut self,
        is_again: bool,
        consumers: &Slots,
        engine: &mut Engine,
    ) -> Option<SessionId> {
        self.woken = if is_again { 2 * self.woken } else { Self::FIRST_WOKEN }.min(self.len());
        let last =
            (self.woken > 0).then(|| self.list.wake_first(self.woken, consumers, engine))??;
        (self.len() > 0).then_some(last.session)
    }
}

/// Consumers that wait for a prefetch which they share. An ack wakes only as many as it makes room for.
#[derive(Debug, Default)]
pub(super) struct PrefetchWaitList {
    equal: WaitList,
    /// Those that may have priority over others of their queue. They cannot wait their turn.
    ranked: WaitList,
    /// How many were woken last, while the channel is among the [`PartlyWoken`].
    woken: usize,
}

impl PrefetchWaitList {
    pub fn add(&mut self, id: ConsumerId, consumer: &Consumer, is_ranked: bool) {
        if is_ranked { &mut self.ranked } else { &mut self.equal }.add(id, consumer);
    }

    pub fn remove(&mut self, id: ConsumerId, consumer: &Consumer) {
        self.equal.remove(id, consumer);
        self.ranked.remove(id, consumer);
    }

    /// Wakes as many as `prefetch` has room for, and returns their channel. With `is_again` it wakes
    /// twice as many as last time, since those have left room.
    #[inline]
    pub fn wake(
        &mut self,
        prefetch: Prefetch,
        is_again: bool,
        consumers: &Slots,
        engine: &mut Engine,
    ) -> Option<(SessionId, u16)> {
        let before = if is_again { mem::take(&mut self.woken) } else { 0 };
        if prefetch.is_full() {
            return None;
        }
        self.ranked.wake_all(consumers, engine);
        if self.woken > 0 || self.equal.len() == 0 {
            return None;
        }
        let room = if prefetch.limit == 0 {
            u64::MAX
        } else {
            u64::from(prefetch.limit) - prefetch.unacked
        };
        self.woken = (room as usize).max(2 * before).min(self.equal.len());
        self.equal.wake_first(self.woken, consumers, engine).map(|it| (it.session, it.channel))
    }
}

/// Those who have woken only some of their consumers. These may turn out to need no room, so each looks
/// again once the queues have had their turns.
#[derive(Debug, Default)]
pub(super) struct PartlyWoken {
    pub channels: Vec<(SessionId, u16)>,
    pub sessions: BTreeSet<SessionId>,
    /// Sessions that first wait for the pages which those turns have asked for.
    reading: BTreeSet<SessionId>,
    reads: ReadsUnderWay,
}

impl PartlyWoken {
    #[inline]
    pub fn has_due(&self, engine: &Engine) -> bool {
        !(self.channels.is_empty() && self.sessions.is_empty())
            || (!self.reading.is_empty() && engine.have_ended(self.reads))
    }

    /// The sessions that look again now. Call it once the queues have had their turns.
    pub fn take_sessions(&mut self, engine: &Engine) -> BTreeSet<SessionId> {
        let mut due = BTreeSet::new();
        if engine.have_ended(self.reads) {
            due = mem::take(&mut self.reading);
        }
        if self.reading.is_empty() {
            self.reads = engine.reads_under_way();
        }
        let mut sessions = mem::take(&mut self.sessions);
        match engine.has_page_requests() {
            true => self.reading.extend(sessions),
            false => due.append(&mut sessions),
        }
        due
    }
}
