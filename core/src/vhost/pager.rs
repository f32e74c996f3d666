//! Moving pages between memory and disk, for all queues: reads on demand, writes under pressure,
//! and tours that visit pages to move or to verify them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::{QueueId, Vhosts};
use crate::blob::{Blob, Extent};
use crate::host::{Config, Damage, Event};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::queue::{Arrival, PageKey, Pressure};
use crate::store::{self, Store};

/// A tour keeps this many reads going.
const TOUR_READS: usize = 4;
/// While someone waits for memory, all queues are swept this often.
const RELIEF_INTERVAL_MS: u64 = 20;

type Readers = Vec<(QueueId, PageKey)>;

#[derive(Debug)]
pub(super) struct Pager {
    /// The pages that wait for each extent. A shared message is read once for all its queues.
    readers: BTreeMap<Extent, Readers>,
    /// The extents among them whose reads have not begun, for lack of memory.
    unread: VecDeque<Extent>,
    /// The buffers of the reads that have begun.
    reading: Charge,
    reading_bytes: usize,
    tour: BTreeMap<Extent, Readers>,
    /// The least memory in use since the last sweep, and how much it may grow before the next.
    floor_bytes: usize,
    growth_bytes: usize,
    /// Whether a sweep might find anything that the last hard one did not.
    may_relieve: bool,
    /// Who waits for memory: a publisher, or a read.
    publishers_wait: bool,
    is_starved: bool,
    relief_ms: u64,
}

impl Pager {
    pub fn new(config: &Config, meter: &Meter) -> Self {
        let share_bytes = config.memory_limit_bytes / 8;
        Self {
            readers: BTreeMap::new(),
            unread: VecDeque::new(),
            reading: meter.charge(0),
            reading_bytes: 0,
            tour: BTreeMap::new(),
            floor_bytes: 0,
            growth_bytes: config
                .storage
                .as_ref()
                .map_or(usize::MAX, |it| it.page_out_bytes.min(share_bytes)),
            may_relieve: false,
            publishers_wait: false,
            is_starved: false,
            relief_ms: 0,
        }
    }

    /// Takes over the reads that a queue has asked for.
    pub fn file(&mut self, id: QueueId, wanted: &mut Vec<(PageKey, Extent)>) {
        wanted.drain(..).for_each(|(key, extent)| self.want(extent, [(id, key)]));
    }

    fn want(&mut self, extent: Extent, readers: impl IntoIterator<Item = (QueueId, PageKey)>) {
        let entry = self.readers.entry(extent).or_insert_with(|| {
            self.unread.push_back(extent);
            Vec::new()
        });
        entry.extend(readers);
    }

    pub fn note_change(&mut self) {
        self.may_relieve = true;
    }

    pub fn is_idle(&self) -> bool {
        self.readers.is_empty() && self.tour.is_empty()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        ((self.publishers_wait || self.is_starved) && self.may_relieve).then_some(self.relief_ms)
    }

    fn set_reading(&mut self, bytes: usize) {
        self.reading_bytes = bytes;
        self.reading.set(bytes);
    }
}

impl Vhosts {
    /// Plans to read every page whose extent `is_due` accepts.
    pub(super) fn start_tour(&mut self, is_due: impl Fn(Extent) -> bool) {
        for (id, hosted) in &self.queues {
            for (key, extent) in hosted.queue.extents().filter(|&(_, extent)| is_due(extent)) {
                self.pager.tour.entry(extent).or_default().push((id, key));
            }
        }
    }

    /// Begins the reads that memory allows. Returns whether a page has arrived already.
    pub(super) fn start_reads(&mut self) -> bool {
        let mut has_arrived = false;
        self.pager.is_starved = false;
        while let Some(store) = self.env.store.as_mut().filter(|store| !store.is_stopping()) {
            // An inspection writes nothing, so its disk would never catch up.
            if self.pager.readers.len() < TOUR_READS
                && (!store.is_behind() || store.is_inspecting())
                && let Some((extent, readers)) = self.pager.tour.pop_first()
            {
                self.pager.want(extent, readers);
            }
            let Some(&extent) = self.pager.unread.front() else { break };
            // Once no page refers to an extent, its file may be gone.
            let is_needed = self.pager.readers[&extent].iter().any(|&(id, key)| {
                self.queues.get(id).is_some_and(|it| it.queue.has_page_at(key, extent))
            });
            // Reads may go beyond the limit, so that consumers can drain what blocks publishers.
            // One waits only for what may yet free memory: another read, a sweep, or a client.
            let room_bytes =
                self.env.memory_limit_bytes.saturating_add(self.env.memory_limit_bytes / 4);
            let size_bytes = extent.len as usize;
            if !is_needed {
                self.pager.readers.remove(&extent);
            } else if self.env.meter.used_bytes() + size_bytes > room_bytes
                && (self.pager.reading_bytes > 0
                    || (self.pager.may_relieve && store.is_running())
                    || (size_bytes > self.env.page_bytes * 2 && store.has_loaded()))
                && size_bytes <= room_bytes / 2
            {
                Mark::ReadWaitedForMemory.hit();
                self.pager.is_starved = true;
                break;
            } else if let Some(blob) = store.read(extent) {
                self.deliver_page(extent, Ok(blob));
                has_arrived = true;
            } else {
                self.pager.set_reading(self.pager.reading_bytes + size_bytes);
            }
            self.pager.unread.pop_front();
        }
        has_arrived
    }

    pub(super) fn finish_read(&mut self, extent: Extent, result: Result<Blob, Damage>) {
        self.pager.set_reading(self.pager.reading_bytes - extent.len as usize);
        self.deliver_page(extent, result);
    }

    fn deliver_page(&mut self, extent: Extent, result: Result<Blob, Damage>) {
        let mut is_reported = result.is_err();
        let blob = result.map_err(|damage| self.events.push_back(Event::Corruption(damage))).ok();
        for (id, key) in self.pager.readers.remove(&extent).unwrap_or_default() {
            let arrival = self.change(id, |queue, env| {
                queue.has_page_at(key, extent).then(|| queue.page_arrived(key, blob.clone(), env))
            });
            if let Some(Some(Arrival::Lost(count))) = arrival {
                if !core::mem::replace(&mut is_reported, true) {
                    self.events
                        .push_back(Event::Corruption(store::damage(extent, "a page is malformed")));
                }
                let hosted = &self.queues[id];
                let vhost = (*self.vhosts[hosted.vhost].name).into();
                let queue = (*hosted.queue.definition.name).into();
                self.events.push_back(Event::MessagesLost { vhost, queue, count });
            }
        }
    }

    /// Pages out if memory has grown by enough since the last time, or if someone waits for it.
    pub(super) fn relieve_memory(&mut self, publishers_wait: bool, now_ms: u64) {
        let used_bytes = self.env.meter.used_bytes();
        let pager = &mut self.pager;
        pager.floor_bytes = pager.floor_bytes.min(used_bytes);
        pager.publishers_wait = publishers_wait;
        let is_relief_due = pager.deadline_ms().is_some_and(|relief_ms| relief_ms <= now_ms);
        if used_bytes - pager.floor_bytes > pager.growth_bytes {
            self.sweep(Pressure::Gentle);
        } else if !is_relief_due {
            return;
        }
        if is_relief_due || self.env.is_tight() {
            Mark::SweptHard.hit();
            self.sweep(Pressure::Hard);
            // Without a disk, a sweep walks every page, and seldom finds much.
            let interval_ms = RELIEF_INTERVAL_MS * if self.env.store.is_some() { 1 } else { 50 };
            (self.pager.may_relieve, self.pager.relief_ms) = (false, now_ms + interval_ms);
        }
        self.pager.floor_bytes = self.env.meter.used_bytes();
    }

    fn sweep(&mut self, pressure: Pressure) {
        let unwritten_bytes = self.store().map(Store::unwritten_bytes);
        for hosted in self.queues.values_mut() {
            hosted.queue.page_out(pressure, &mut self.env);
        }
        // A checkpoint's own memory can cause a sweep, which must not call for the next one.
        self.is_changed |= self.store().map(Store::unwritten_bytes) != unwritten_bytes;
    }
}
