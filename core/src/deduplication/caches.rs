//! The caches of all queues and exchanges: their share of memory, their expiry, and their records.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use super::Key;
use super::cache::{Cache, Entry};
use crate::hash::HashSeed;
use crate::host::TraceEvent;
use crate::ids::Destination;
use crate::log::Log;
use crate::marks::Mark;
use crate::memory::Meter;
use crate::steps;
use crate::store::{NEVER, Record, StoredId, StoredKey, Var};
use crate::time::{Alarm, Timers};
use crate::trace::Trace;
use crate::wire::LongBytes;

/// Keys cannot be paged out, so they may take only this share of the memory limit.
const SHARE_DIVISOR: usize = 8;
/// An expired key is never found, so its removal can wait this long for others.
const SWEEP_INTERVAL_MS: u64 = 1000;
const REPORT_INTERVAL_MS: u64 = 60_000;
/// What removing a key, or adding it to a snapshot, counts for in a budget.
const KEY_COST: usize = 2;
/// A cache with more keys than this is freed in slices.
const FEW_KEYS: usize = 256;

/// How records name the queue or exchange of a cache.
#[derive(Debug)]
pub(crate) enum Owner {
    Queue(StoredId),
    Exchange { vhost: Box<str>, name: Box<str> },
}

impl Owner {
    fn record<'a>(&'a self, key: StoredKey<'a>) -> Record<'a> {
        match self {
            &Self::Queue(queue) => Record::QueueKey { queue, key },
            Self::Exchange { vhost, name } => Record::ExchangeKey { vhost, exchange: name, key },
        }
    }
}

/// A key as a checkpoint has it.
fn stored(bytes: &[u8], expires_ms: u64) -> StoredKey<'_> {
    let (bytes, expires_ms) = (LongBytes(bytes), Var(expires_ms.wrapping_add(1)));
    StoredKey { bytes, seen_ms: Var(0), expires_ms, max_keys: Var(0) }
}

#[derive(Debug)]
struct Slot {
    cache: Cache,
    /// `None` unless it survives a restart.
    owner: Option<Owner>,
    /// The serial numbers of the keys that the snapshot under way still lacks.
    missing_in_snapshot: Range<u64>,
    /// Its place in [`KeyCaches::by_size`].
    size_class: u32,
    alarm: Alarm,
}

impl Slot {
    fn evict_oldest(&mut self, log: &mut Log) {
        steps::count(1);
        if let Some((serial, entry)) = self.cache.remove_oldest()
            && self.missing_in_snapshot.contains(&serial)
        {
            Mark::KeyAddedToSnapshotEarly.hit();
            add_to_snapshot(self.owner.as_ref(), &entry, log);
        }
    }

    /// Says whether the snapshot has all of its keys.
    fn advance_snapshot(&mut self, budget: &mut usize, log: &mut Log) -> bool {
        while let Some((serial, entry)) = self.cache.first_in(self.missing_in_snapshot.clone()) {
            if *budget == 0 {
                return false;
            }
            steps::count(1);
            add_to_snapshot(self.owner.as_ref(), entry, log);
            *budget = budget.saturating_sub(KEY_COST);
            self.missing_in_snapshot.start = serial + 1;
        }
        self.missing_in_snapshot = 0..0;
        true
    }
}

fn add_to_snapshot(owner: Option<&Owner>, entry: &Entry, log: &mut Log) {
    if let (Some(owner), Some(store)) = (owner.filter(|_| entry.is_stored), log.store_mut()) {
        store.add_to_snapshot(owner.record(stored(&entry.bytes, entry.expires_ms)));
    }
}

/// Only a cache that has keys exists.
#[derive(Debug)]
pub(crate) struct KeyCaches {
    slots: BTreeMap<Destination, Box<Slot>>,
    /// By the number of bits in their size.
    by_size: BTreeSet<(u32, Destination)>,
    timers: Timers<Destination>,
    /// Those of deleted queues and exchanges.
    abandoned: Vec<Cache>,
    missing_in_snapshot: Vec<Destination>,
    meter: Meter,
    max_bytes: usize,
    unreported_evictions: u64,
    next_report_ms: u64,
    seed: HashSeed,
    trace: Trace,
}

impl KeyCaches {
    pub fn new(meter: &Meter, memory_limit_bytes: usize, seed: HashSeed, trace: Trace) -> Self {
        Self {
            slots: BTreeMap::new(),
            by_size: BTreeSet::new(),
            timers: Timers::default(),
            abandoned: Vec::new(),
            missing_in_snapshot: Vec::new(),
            meter: meter.part(),
            max_bytes: memory_limit_bytes / SHARE_DIVISOR,
            unreported_evictions: 0,
            next_report_ms: 0,
            seed,
            trace,
        }
    }

    pub fn set_memory_limit(&mut self, limit_bytes: usize) {
        self.max_bytes = limit_bytes / SHARE_DIVISOR;
    }

    /// With those that have expired and are still there.
    pub fn key_count(&self, id: Destination) -> usize {
        self.slots.get(&id).map_or(0, |it| it.cache.len())
    }

    pub fn contains(&self, id: Destination, key: &Key, now_ms: u64) -> bool {
        self.slots.get(&id).is_some_and(|it| it.cache.contains(&key.bytes, now_ms))
    }

    /// Remembers a key. It is journalled if it `is_stored` and has an owner.
    pub fn insert(
        &mut self,
        id: Destination,
        owner: impl FnOnce() -> Option<Owner>,
        key: Key,
        is_stored: bool,
        log: &mut Log,
    ) {
        let (used_bytes, max_keys, now_ms) = (self.meter.used_bytes(), key.max_keys, key.seen_ms);
        let slot = self.slots.entry(id).or_insert_with(|| {
            let (cache, alarm) = (Cache::new(&self.meter, &self.seed), Alarm::default());
            Box::new(Slot {
                cache,
                owner: owner(),
                missing_in_snapshot: 0..0,
                size_class: 0,
                alarm,
            })
        });
        if let Some(owner) = slot.owner.as_ref().filter(|_| is_stored) {
            let (seen_ms, max_keys) = (Var(now_ms), Var(max_keys.unwrap_or(0)));
            log.append(owner.record(StoredKey {
                seen_ms,
                max_keys,
                ..stored(&key.bytes, key.expires_ms)
            }));
        }
        slot.cache.insert(key, is_stored);
        while max_keys.is_some_and(|max| slot.cache.len() as u64 > max) {
            if !slot.cache.remove_expired(now_ms) {
                slot.evict_oldest(log);
            }
        }
        self.follow_change(id);
        // What a lowered limit leaves over is for the sweep.
        while self.meter.used_bytes() > self.max_bytes.max(used_bytes) {
            self.free_one(now_ms, log);
        }
    }

    /// Forgets the keys of a queue or an exchange that is being deleted.
    pub fn remove(&mut self, id: Destination, log: &mut Log) {
        if let Some(mut slot) = self.remove_slot(id) {
            slot.advance_snapshot(&mut { usize::MAX }, log);
            self.abandoned.extend(Some(slot.cache).filter(|it| it.len() > FEW_KEYS));
        }
    }

    fn remove_slot(&mut self, id: Destination) -> Option<Box<Slot>> {
        let mut slot = self.slots.remove(&id)?;
        self.by_size.remove(&(slot.size_class, id));
        self.timers.clear(id, &mut slot.alarm);
        Some(slot)
    }

    fn follow_change(&mut self, id: Destination) {
        let slot = self.slots.get_mut(&id).expect("the cache exists");
        let Some(size_class) = slot.cache.size_bytes().checked_ilog2() else {
            self.remove_slot(id);
            return;
        };
        if size_class != slot.size_class {
            self.by_size.remove(&(slot.size_class, id));
            self.by_size.insert((size_class, id));
            slot.size_class = size_class;
        }
        let expiry_ms = slot.cache.next_expiry_ms();
        if expiry_ms != NEVER {
            let sweep_ms = expiry_ms.saturating_add(SWEEP_INTERVAL_MS);
            self.timers.set_no_later_than(id, &mut slot.alarm, sweep_ms);
        }
    }

    /// Frees a key that nobody has any more or that has expired, or else the oldest of the largest cache.
    /// So a flood in one queue costs only that one.
    fn free_one(&mut self, now_ms: u64, log: &mut Log) {
        if let Some(cache) = self.abandoned.last_mut() {
            steps::count(1);
            if cache.remove_oldest().is_none() {
                self.abandoned.pop();
                self.abandoned.shrink_to_fit();
            }
            return;
        }
        if let Some(id) = self.timers.due(now_ms.min(NEVER / 2) + SWEEP_INTERVAL_MS) {
            return self.expire_one(id, now_ms);
        }
        Mark::KeyEvictedForMemory.hit();
        self.unreported_evictions += 1;
        self.trace.emit(|| TraceEvent::KeysEvicted);
        let &(_, id) = self.by_size.last().expect("some cache takes the memory");
        self.slots.get_mut(&id).expect("the cache exists").evict_oldest(log);
        self.follow_change(id);
    }

    /// Removes an expired key from a cache whose timer is due, or else sets that anew.
    fn expire_one(&mut self, id: Destination, now_ms: u64) {
        steps::count(1);
        let slot = self.slots.get_mut(&id).expect("a timer has a cache");
        if !slot.cache.remove_expired(now_ms) {
            self.timers.clear(id, &mut slot.alarm);
        }
        self.follow_change(id);
    }

    /// How many keys have been forgotten early, if it is time to tell.
    #[inline]
    pub fn take_evictions(&mut self, now_ms: u64) -> Option<u64> {
        (self.unreported_evictions > 0 && self.next_report_ms <= now_ms).then(|| {
            self.next_report_ms = now_ms + REPORT_INTERVAL_MS;
            core::mem::take(&mut self.unreported_evictions)
        })
    }

    #[inline]
    fn has_surplus(&self) -> bool {
        !self.abandoned.is_empty() || self.meter.used_bytes() > self.max_bytes
    }

    /// When to [`sweep`](Self::sweep), by the clock of queues.
    #[inline]
    pub fn deadline_ms(&self) -> Option<u64> {
        if self.has_surplus() { Some(0) } else { self.timers.next_ms() }
    }

    /// Removes the keys that have expired or have no room, as far as `budget` goes.
    #[inline]
    pub fn sweep(&mut self, now_ms: u64, budget: &mut usize, log: &mut Log) {
        while *budget > 0
            && let Some(id) = self.timers.due(now_ms)
        {
            self.expire_one(id, now_ms);
            *budget = budget.saturating_sub(KEY_COST);
        }
        while *budget > 0 && self.has_surplus() {
            self.free_one(now_ms, log);
            *budget = budget.saturating_sub(KEY_COST);
        }
    }

    /// From now on, a key is added to the snapshot before it is evicted.
    pub fn begin_snapshot(&mut self) {
        let stored = self.slots.iter_mut().filter(|(_, slot)| slot.owner.is_some());
        let ids = stored.map(|(&id, slot)| {
            slot.missing_in_snapshot = slot.cache.serials();
            id
        });
        self.missing_in_snapshot = ids.collect();
    }

    /// Adds keys to the snapshot as far as `budget` goes, and says whether it has them all.
    pub fn advance_snapshot(&mut self, budget: &mut usize, log: &mut Log) -> bool {
        while let Some(id) = self.missing_in_snapshot.last() {
            if !self.slots.get_mut(id).is_none_or(|slot| slot.advance_snapshot(budget, log)) {
                return false;
            }
            self.missing_in_snapshot.pop();
        }
        self.missing_in_snapshot = Vec::new();
        true
    }
}
