//! Moving pages between memory and disk, for all queues: reads on demand, writes under pressure,
//! and tours that visit pages to move or to verify them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use slotmap::SlotMap;

use super::rereads::Rereads;
use super::{HostedQueue, QueueId, Vhosts};
use crate::blob::Extent;
use crate::host::manage::Discard;
use crate::host::{Config, Event, FileKind};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::queue::{Arrival, PageKey, Pressure};
use crate::store::{self, PageRead, Store};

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
    pub rereads: Rereads,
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
            rereads: Rereads::default(),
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

    /// Once no page refers to an extent, its file may be gone.
    fn is_needed(&self, extent: Extent, queues: &SlotMap<QueueId, HostedQueue>) -> bool {
        self.readers[&extent]
            .iter()
            .any(|&(id, key)| queues.get(id).is_some_and(|it| it.queue.has_page_at(key, extent)))
    }

    fn forget(&mut self, extent: Extent) {
        self.readers.remove(&extent);
        self.rereads.forget(extent);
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
    pub(super) fn start_reads(&mut self, now_ms: u64) -> bool {
        let mut has_arrived = false;
        self.pager.is_starved = false;
        while let Some(extent) = self.pager.rereads.pop_due(now_ms) {
            self.pager.unread.push_front(extent);
        }
        while let Some(store) = self.env.store.as_mut().filter(|store| !store.is_stopping()) {
            // An inspection writes nothing, so its disk would never catch up.
            if self.pager.readers.len() < TOUR_READS + self.pager.rereads.waiting_count()
                && (!store.is_behind() || store.is_inspecting())
                && let Some((extent, readers)) = self.pager.tour.pop_first()
            {
                self.pager.want(extent, readers);
            }
            let Some(&extent) = self.pager.unread.front() else { break };
            let is_needed = self.pager.is_needed(extent, &self.queues);
            // Reads may go beyond the limit, so that consumers can drain what blocks publishers.
            // One waits only for what may yet free memory: another read, a sweep, or a client.
            let room_bytes =
                self.env.memory_limit_bytes.saturating_add(self.env.memory_limit_bytes / 4);
            let size_bytes = extent.len as usize;
            if !is_needed {
                self.pager.forget(extent);
            } else if self.env.meter.used_bytes() + size_bytes > room_bytes
                && (self.pager.reading_bytes > 0
                    || (self.pager.may_relieve && store.is_running())
                    || (size_bytes > self.env.page_bytes * 2 && store.has_loaded()))
                && size_bytes <= room_bytes / 2
            {
                Mark::ReadWaitedForMemory.hit();
                self.pager.is_starved = true;
                break;
            } else if let Some(read) = store.read(extent, self.pager.rereads.has_failed(extent)) {
                self.deliver_page(extent, &read);
                has_arrived = true;
            } else {
                self.pager.set_reading(self.pager.reading_bytes + size_bytes);
            }
            self.pager.unread.pop_front();
        }
        has_arrived
    }

    pub(super) fn finish_read(&mut self, extent: Extent, read: &PageRead, now_ms: u64) {
        self.pager.set_reading(self.pager.reading_bytes - extent.len as usize);
        match read {
            PageRead::Bad(_) if !self.pager.is_needed(extent, &self.queues) => {
                self.pager.forget(extent);
            }
            PageRead::Bad(bad) if self.pager.rereads.plan(extent, bad, now_ms) => {}
            _ => self.deliver_page(extent, read),
        }
    }

    fn deliver_page(&mut self, extent: Extent, read: &PageRead) {
        let had_failed = self.pager.rereads.forget(extent);
        let mut is_reported = matches!(read, PageRead::Bad(_));
        if let PageRead::Bad(bad) = read {
            self.report_damage(extent, bad.cause);
        } else if had_failed {
            Mark::PageReadAgain.hit();
            let (file, offset) = (FileKind::Pages.file(extent.file), extent.offset);
            self.events.push_back(Event::ReadRecovered { file, offset });
        }
        for (id, key) in self.pager.readers.remove(&extent).unwrap_or_default() {
            let arrival = self.change(id, |queue, env| {
                queue.has_page_at(key, extent).then(|| queue.page_arrived(key, read, env))
            });
            let Some(Arrival { lost, is_well_formed }) = arrival.flatten() else { continue };
            if !is_well_formed && !core::mem::replace(&mut is_reported, true) {
                self.report_damage(extent, "a page is malformed");
            }
            self.report_loss(id, lost);
        }
    }

    fn report_damage(&mut self, extent: Extent, cause: &'static str) {
        self.events.push_back(Event::Corruption(store::damage(extent, cause)));
        if let Some(store) = &mut self.env.store {
            store.set_aside(extent);
        }
    }

    /// Logs that damage has cost a queue `count` messages, unless that is none.
    pub(super) fn report_loss(&mut self, id: QueueId, count: u64) {
        if count > 0 {
            let hosted = &self.queues[id];
            let vhost = (*self.vhosts[hosted.vhost].name).into();
            let queue = (*hosted.queue.definition.name).into();
            self.events.push_back(Event::MessagesLost { vhost, queue, count });
            self.note_loss(id, Discard::Damaged, count, None);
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
