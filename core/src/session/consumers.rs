//! Every session's consumers, and what can hold one back: its own prefetch, its channel's, its
//! connection's unwritten output, and the broker's memory.

use alloc::collections::BTreeSet;
use core::ops::{Index, IndexMut};

use slotmap::SlotMap;

use super::activity;
pub(super) use super::consumer::{Consumer, Prefetch};
use super::wait_lists::{OutputWaitList, PartlyWoken, PrefetchWaitList, WaitList};
use crate::engine::Engine;
use crate::ids::{ConsumerId, QueueId};
use crate::marks::Mark;
use crate::memory::{Charge, Count};
use crate::queue::{Memory, Outcome, PAGED_OUT_BYTES, Position, Settled, Subscription};
use crate::steps;

/// Why a consumer can take no delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ConsumerBlock {
    Output,
    Memory,
    SharedPrefetch,
    OwnPrefetch,
}

/// How much unwritten output a session may have before its consumers get no more.
#[derive(Debug, Clone, Copy)]
pub(super) struct OutputLimit {
    pub high_water_bytes: usize,
    pub is_memory_short: bool,
}

impl OutputLimit {
    /// Beyond the memory limit, thousands of clients that do not read get one message each. But one
    /// with many consumers gets this much for each other one, so that all of them get turns.
    const SHORT_BYTES_PER_CONSUMER: usize = 128;

    /// `woken` is how many consumers waited at the session's last write.
    #[inline]
    pub fn bytes(self, woken: usize) -> usize {
        match self.is_memory_short {
            true => {
                self.high_water_bytes.min(woken.saturating_sub(1) * Self::SHORT_BYTES_PER_CONSUMER)
            }
            false => self.high_water_bytes,
        }
    }
}

/// Deliveries that await their acks, with consecutive tags and positions. The queue and the
/// consumer may be gone by then.
#[derive(Debug, Clone, Copy)]
pub(super) struct Unacked {
    pub queue: QueueId,
    /// Of the first.
    pub position: Position,
    pub count: u64,
    /// `None` for a `basic.get`, which no prefetch counts.
    pub consumer: Option<ConsumerId>,
    pub since_ms: u64,
}

impl Unacked {
    #[inline]
    pub fn leads_to(&self, next: &Self) -> bool {
        self.position.0 + self.count == next.position.0
            && (self.queue, self.consumer, self.since_ms)
                == (next.queue, next.consumer, next.since_ms)
    }

    /// Takes the first `count` deliveries off the run.
    #[inline]
    pub fn split_front(&mut self, count: u64) -> Self {
        let front = Self { count, ..*self };
        self.position.0 += count;
        self.count -= count;
        front
    }
}

#[derive(Debug)]
pub(super) struct Consumers {
    slots: SlotMap<ConsumerId, Consumer>,
    /// How many there have been.
    started: u64,
    /// Unacked deliveries, and the pages that they are in, take memory that no paging can free. They get a
    /// quarter of the limit, and beyond that only receivers with few of them are served.
    unacked: usize,
    unacked_pages: Count,
    share_bytes: usize,
    unacked_charge: Charge,
    waiting_for_memory: WaitList,
    pub partly_woken: PartlyWoken,
    /// Federated queues, which move to `changed` when their consumers may have more room or less.
    pub watched: BTreeSet<QueueId>,
    pub changed: BTreeSet<QueueId>,
}

impl Consumers {
    /// At worst, a run of its own in a channel's map, whose nodes are half empty.
    const UNACKED_BYTES: usize = 2 * size_of::<(u64, Unacked)>();
    const FEW_UNACKED: u64 = 16;

    pub fn new(memory: &Memory) -> Self {
        Self {
            slots: SlotMap::with_key(),
            started: 0,
            unacked: 0,
            unacked_pages: memory.unacked_pages.clone(),
            share_bytes: Self::share_bytes(memory),
            unacked_charge: memory.meter.charge(0),
            waiting_for_memory: WaitList::default(),
            partly_woken: PartlyWoken::default(),
            watched: BTreeSet::new(),
            changed: BTreeSet::new(),
        }
    }

    #[inline]
    fn note_change(&mut self, queue: QueueId) {
        if !self.watched.is_empty() && self.watched.remove(&queue) {
            self.changed.insert(queue);
        }
    }

    fn share_bytes(memory: &Memory) -> usize {
        memory.limit_bytes / 4
    }

    #[inline]
    fn is_share_full(&self) -> bool {
        // A page also counts while a rejected message waits there to become a dead letter.
        let pages = self.unacked_pages.get().min(self.unacked);
        self.unacked * Self::UNACKED_BYTES + pages * PAGED_OUT_BYTES >= self.share_bytes
    }

    /// Takes up a new memory limit.
    pub fn reconfigure(&mut self, engine: &mut Engine) {
        self.share_bytes = Self::share_bytes(engine.memory());
        self.wake_if_memory_allows(engine);
    }

    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.slots.get(id)
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = ConsumerId> {
        self.slots.keys()
    }

    /// For the options of a new consumer.
    pub fn next_serial(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    /// Subscribes it to its queue.
    pub fn add(
        &mut self,
        consumer: Consumer,
        subscription: Option<Subscription>,
        engine: &mut Engine,
    ) -> ConsumerId {
        activity::note_consumer("consumer.created", &consumer, engine);
        let (queue, options) = (consumer.queue, consumer.options);
        let id = self.slots.insert(consumer);
        self.note_change(queue);
        engine.add_consumer(queue, id, (options, subscription));
        self.replace_active(queue, engine);
        id
    }

    /// Its deliveries stay unacked.
    pub fn remove(&mut self, id: ConsumerId, engine: &mut Engine) -> Consumer {
        steps::count(1);
        let consumer = self.slots.remove(id).expect("the consumer exists");
        self.note_change(consumer.queue);
        self.waiting_for_memory.remove(id, &consumer);
        activity::note_consumer("consumer.deleted", &consumer, engine);
        engine.edit().remove_consumer(consumer.queue, id);
        consumer
    }

    /// Lets a single active consumer that is outranked, and holds nothing, make way and stand by.
    fn replace_active(&self, queue: QueueId, engine: &mut Engine) {
        if let Some(id) = engine.queue(queue).outranked_consumer()
            && self.slots[id].prefetch.unacked == 0
        {
            engine.replace_outranked_consumer(queue, self.slots[id].options);
        }
    }

    /// Whether memory forbids more deliveries to a receiver that has `unacked` of them.
    #[inline]
    pub fn is_memory_short_for(&self, unacked: u64) -> bool {
        unacked >= Self::FEW_UNACKED && self.is_share_full()
    }

    pub fn wait_for_memory(&mut self, id: ConsumerId) {
        Mark::UnackedShareReached.hit();
        self.waiting_for_memory.add(id, &self.slots[id]);
    }

    /// Its channel and its session must have taken it off their own lists.
    pub fn wake_from_any_wait(&mut self, id: ConsumerId, engine: &mut Engine) {
        self.waiting_for_memory.remove(id, &self.slots[id]);
        engine.wake(self.slots[id].queue, id);
    }

    /// Counts a delivery or a get that must be acked.
    #[inline]
    pub fn add_unacked(&mut self) {
        self.unacked += 1;
        self.unacked_charge.set(self.unacked * Self::UNACKED_BYTES);
    }

    /// Tells the queue, and gives the deliveries' room back to their consumer and to the prefetch
    /// that it shares.
    #[inline]
    pub fn settle(
        &mut self,
        run: Unacked,
        outcome: Outcome,
        shared: &mut Prefetch,
        engine: &mut Engine,
    ) {
        let Unacked { position: first, count, consumer, .. } = run;
        engine.settle(run.queue, Settled { first, count, consumer, outcome });
        self.note_change(run.queue);
        self.unacked -= run.count as usize;
        self.unacked_charge.set(self.unacked * Self::UNACKED_BYTES);
        let Some(id) = run.consumer else { return };
        shared.unacked -= run.count;
        let Some(consumer) = self.slots.get_mut(id) else { return };
        if !outcome.is_return() {
            consumer.settled_at_ms = Some(engine.now_ms());
        }
        let falls_to_few =
            (Self::FEW_UNACKED..Self::FEW_UNACKED + run.count).contains(&consumer.prefetch.unacked);
        if consumer.prefetch.is_full()
            || (falls_to_few && self.waiting_for_memory.remove(id, consumer))
        {
            engine.wake(run.queue, id);
        }
        consumer.prefetch.unacked -= run.count;
        if consumer.can_be_outranked && engine.has_queue(run.queue) {
            self.replace_active(run.queue, engine);
        }
    }

    /// See [`OutputWaitList::wake`].
    #[inline]
    pub fn wake(&mut self, list: &mut OutputWaitList, is_again: bool, engine: &mut Engine) {
        self.partly_woken.sessions.extend(list.wake(is_again, &self.slots, engine));
    }

    /// See [`PrefetchWaitList::wake`].
    #[inline]
    pub fn wake_within(
        &mut self,
        prefetch: Prefetch,
        list: &mut PrefetchWaitList,
        is_again: bool,
        engine: &mut Engine,
    ) {
        self.partly_woken.channels.extend(list.wake(prefetch, is_again, &self.slots, engine));
    }

    /// Wakes those that wait for memory, if there is some.
    #[inline]
    pub fn wake_if_memory_allows(&mut self, engine: &mut Engine) {
        if !self.is_share_full() {
            self.waiting_for_memory.wake_all(&self.slots, engine);
        }
    }
}

impl Index<ConsumerId> for Consumers {
    type Output = Consumer;

    #[inline]
    fn index(&self, id: ConsumerId) -> &Consumer {
        &self.slots[id]
    }
}

impl IndexMut<ConsumerId> for Consumers {
    #[inline]
    fn index_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        &mut self.slots[id]
    }
}
