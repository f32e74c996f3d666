//! Every session's consumers, and what can hold one back: its own prefetch, its channel's, its
//! connection's unwritten output, and the broker's memory.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::mem;
use core::ops::{Index, IndexMut};

use slotmap::SlotMap;

use crate::engine::Engine;
use crate::ids::{ConsumerId, QueueId, SessionId};
use crate::marks::Mark;
use crate::memory::Charge;
use crate::queue::{ConsumerOptions, Memory, Outcome, Position};
use crate::wire::OwnedTable;

/// A limit on unacked deliveries, and how many there are. A limit of zero is none.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Prefetch {
    pub limit: u16,
    pub unacked: u64,
}

impl Prefetch {
    #[inline]
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.unacked >= self.limit.into()
    }
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub session: SessionId,
    pub channel: u16,
    pub tag: Box<str>,
    pub queue: QueueId,
    pub no_ack: bool,
    pub options: ConsumerOptions,
    /// Its queue has a single active consumer, which one of higher priority replaces.
    pub can_be_outranked: bool,
    pub prefetch: Prefetch,
    pub timeout_ms: Option<u64>,
    /// The connection's count of deliveries when this consumer had its last.
    pub served_at: u64,
    /// Only to be shown.
    pub arguments: OwnedTable,
}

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
    /// Beyond the memory limit, thousands of clients that do not read get one message each. But each
    /// write wakes all of a session's consumers, so one with many gets this much for each other one.
    const SHORT_BYTES_PER_CONSUMER: usize = 128;

    /// `woken` is how many consumers the session's last write woke.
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

/// Consumers that wait for room which they share. The one served longest ago is woken first, so
/// that a busy queue cannot starve a quiet one.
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
    fn wake_all(&mut self, consumers: &SlotMap<ConsumerId, Consumer>, engine: &mut Engine) {
        if !self.0.is_empty() {
            for (_, id) in mem::take(&mut self.0) {
                engine.wake(consumers[id].queue, id);
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Consumers {
    slots: SlotMap<ConsumerId, Consumer>,
    /// How many there have been.
    started: u64,
    /// Unacked deliveries take memory that no paging can free. They get a quarter of the limit, and
    /// beyond that only receivers with few of them are served.
    unacked: usize,
    max_unacked: usize,
    unacked_charge: Charge,
    waiting_for_memory: WaitList,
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
            max_unacked: memory.limit_bytes / 4 / Self::UNACKED_BYTES,
            unacked_charge: memory.meter.charge(0),
            waiting_for_memory: WaitList::default(),
        }
    }

    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.slots.get(id)
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = ConsumerId> {
        self.slots.keys()
    }

    /// For the [`ConsumerOptions`] of a new consumer.
    pub fn next_serial(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    /// Subscribes it to its queue.
    pub fn add(&mut self, consumer: Consumer, engine: &mut Engine) -> ConsumerId {
        let (queue, options) = (consumer.queue, consumer.options);
        let id = self.slots.insert(consumer);
        engine.add_consumer(queue, id, options);
        self.replace_active(queue, engine);
        id
    }

    /// Its deliveries stay unacked.
    pub fn remove(&mut self, id: ConsumerId, engine: &mut Engine) -> Consumer {
        let consumer = self.slots.remove(id).expect("the consumer exists");
        self.waiting_for_memory.remove(id, &consumer);
        engine.edit().remove_consumer(consumer.queue, id);
        consumer
    }

    /// Lets a single active consumer that is outranked, and holds nothing, make way and stand by.
    fn replace_active(&self, queue: QueueId, engine: &mut Engine) {
        // It may itself outrank its successor, if the one that it made way for has gone.
        while let Some(id) = engine.queue(queue).outranked_consumer()
            && self.slots[id].prefetch.unacked == 0
        {
            engine.edit().remove_consumer(queue, id);
            engine.add_consumer(queue, id, self.slots[id].options);
        }
    }

    /// Whether memory forbids more deliveries to a receiver that has `unacked` of them.
    #[inline]
    pub fn is_memory_short_for(&self, unacked: u64) -> bool {
        self.unacked >= self.max_unacked && unacked >= Self::FEW_UNACKED
    }

    pub fn wait_for_memory(&mut self, id: ConsumerId) {
        Mark::UnackedShareReached.hit();
        self.waiting_for_memory.add(id, &self.slots[id]);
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
        engine.settle(run.queue, run.position, run.count, outcome);
        self.unacked -= run.count as usize;
        self.unacked_charge.set(self.unacked * Self::UNACKED_BYTES);
        let Some(id) = run.consumer else { return };
        shared.unacked -= run.count;
        let Some(consumer) = self.slots.get_mut(id) else { return };
        let falls_to_few =
            (Self::FEW_UNACKED..Self::FEW_UNACKED + run.count).contains(&consumer.prefetch.unacked);
        if consumer.prefetch.is_full()
            || (falls_to_few && self.waiting_for_memory.remove(id, consumer))
        {
            engine.wake(run.queue, id);
        }
        consumer.prefetch.unacked -= run.count;
        if consumer.can_be_outranked && engine.topology().has_queue(run.queue) {
            self.replace_active(run.queue, engine);
        }
    }

    #[inline]
    pub fn wake(&self, list: &mut WaitList, engine: &mut Engine) {
        list.wake_all(&self.slots, engine);
    }

    /// Wakes those that wait for memory, if there is some.
    #[inline]
    pub fn wake_if_memory_allows(&mut self, engine: &mut Engine) {
        if self.unacked < self.max_unacked {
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
