//! Reading pages, for all queues: on demand, and in scans that move or verify them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::notices::Notices;
use super::page_out::PageOut;
use super::queues::Queues;
use super::rereads::Rereads;
use super::wait::Wait;
use crate::blob::Extent;
use crate::host::{Event, FileKind};
use crate::ids::QueueId;
use crate::log::Log;
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::queue::{Arrival, PageKey, PageRequest};
use crate::store::{self, PageRead};
use crate::topology::Topology;

/// A scan keeps this many reads going.
const SCAN_READS: usize = 4;

type Readers = Vec<(QueueId, PageKey)>;

/// What the arrival of a page touches. The topology names a queue that has lost messages.
pub(super) struct Arrivals<'a> {
    pub topology: &'a Topology,
    pub queues: &'a mut Queues,
    pub log: &'a mut Log,
    pub notices: &'a mut Notices,
}

#[derive(Debug)]
pub(super) struct PageIn {
    /// The pages that wait for each extent. A shared message is read once for all its queues.
    readers: BTreeMap<Extent, Readers>,
    /// The extents among them whose reads have not begun, for lack of memory.
    unread: VecDeque<Extent>,
    rereads: Rereads,
    /// The buffers of the reads that have begun.
    reading: Charge,
    reading_bytes: usize,
    /// What a scan has yet to read.
    unscanned: BTreeMap<Extent, Readers>,
}

impl PageIn {
    pub fn new(meter: &Meter) -> Self {
        Self {
            readers: BTreeMap::new(),
            unread: VecDeque::new(),
            rereads: Rereads::default(),
            reading: meter.charge(0),
            reading_bytes: 0,
            unscanned: BTreeMap::new(),
        }
    }

    pub fn is_idle(&self, queues: &Queues) -> bool {
        self.readers.is_empty() && self.unscanned.is_empty() && !queues.has_page_requests()
    }

    /// When a read that failed is tried again.
    pub fn deadline_ms(&self) -> Option<u64> {
        self.rereads.deadline_ms()
    }

    /// Plans to read every page whose extent `is_due` accepts.
    pub fn start_scan(&mut self, queues: &Queues, is_due: impl Fn(Extent) -> bool) {
        for (id, queue) in queues.iter() {
            for (key, extent) in queue.extents().filter(|&(_, extent)| is_due(extent)) {
                self.unscanned.entry(extent).or_default().push((id, key));
            }
        }
    }

    /// Begins the reads that memory allows. Returns whether a page has arrived already.
    pub fn start_reads(&mut self, now_ms: u64, page_out: &mut PageOut, to: &mut Arrivals) -> bool {
        let mut has_arrived = false;
        page_out.read_waits = false;
        while let Some(extent) = self.rereads.pop_due(now_ms) {
            self.unread.push_front(extent);
        }
        while let Some(store) = to.log.store_mut().filter(|store| !store.is_stopping()) {
            self.take_requests(to.queues);
            // An inspection writes nothing, so its disk would never catch up.
            if self.readers.len() < SCAN_READS + self.rereads.waiting_count()
                && (!store.is_behind() || store.is_inspecting())
                && let Some((extent, readers)) = self.unscanned.pop_first()
            {
                self.want(extent, readers);
            }
            let Some(&extent) = self.unread.front() else { break };
            // Reads may go beyond the limit, so that consumers can drain what blocks publishers.
            // One waits only for what may yet free memory: another read, a sweep, or a client.
            let (memory, size_bytes) = (to.queues.memory(), extent.len as usize);
            let room_bytes = memory.hard_limit_bytes();
            if !self.is_needed(extent, to.queues) {
                self.forget(extent, to.queues);
            } else if memory.meter.used_bytes() + size_bytes > room_bytes
                && (self.reading_bytes > 0
                    || (page_out.may_free_more && store.is_running())
                    || (size_bytes > memory.page_bytes * 2 && store.has_loaded()))
                && size_bytes <= room_bytes / 2
            {
                Mark::ReadWaitedForMemory.hit();
                page_out.read_waits = true;
                break;
            } else if let Some(read) = store.read(extent, self.rereads.has_failed(extent)) {
                self.deliver(extent, &read, to);
                has_arrived = true;
            } else {
                self.set_reading(self.reading_bytes + size_bytes);
            }
            self.unread.pop_front();
        }
        has_arrived
    }

    pub fn finish_read(&mut self, extent: Extent, read: &PageRead, now_ms: u64, to: &mut Arrivals) {
        self.take_requests(to.queues);
        self.set_reading(self.reading_bytes - extent.len as usize);
        match read {
            PageRead::Bad(_) if !self.is_needed(extent, to.queues) => {
                self.forget(extent, to.queues)
            }
            PageRead::Bad(bad) if self.rereads.plan(extent, bad, now_ms) => {}
            _ => self.deliver(extent, read, to),
        }
    }

    fn deliver(&mut self, extent: Extent, read: &PageRead, to: &mut Arrivals) {
        let had_failed = self.rereads.forget(extent);
        let mut is_reported = matches!(read, PageRead::Bad(_));
        if let PageRead::Bad(bad) = read {
            to.report_damage(extent, bad.cause);
        } else if had_failed {
            Mark::PageReadAgain.hit();
            let (file, offset) = (FileKind::Pages.file(extent.file), extent.offset);
            to.notices.log(Event::ReadRecovered { file, offset });
        }
        for (id, key) in self.readers.remove(&extent).unwrap_or_default() {
            to.queues.end_wait(Wait::Read(id));
            let arrival = to.queues.change(id, to.log, |queue, env| {
                queue.has_page_at(key, extent).then(|| queue.page_arrived(key, read, env))
            });
            let Some(Arrival { lost, is_well_formed }) = arrival.flatten() else { continue };
            if !is_well_formed && !core::mem::replace(&mut is_reported, true) {
                to.report_damage(extent, "a page is malformed");
            }
            to.notices.note_damaged(to.topology, id, lost);
        }
    }

    fn take_requests(&mut self, queues: &mut Queues) {
        for PageRequest { queue, key, extent } in queues.drain_page_requests() {
            self.want(extent, [(queue, key)]);
        }
    }

    fn want(&mut self, extent: Extent, readers: impl IntoIterator<Item = (QueueId, PageKey)>) {
        let entry = self.readers.entry(extent).or_insert_with(|| {
            self.unread.push_back(extent);
            Vec::new()
        });
        entry.extend(readers);
    }

    /// Once no page refers to an extent, its file may be gone.
    fn is_needed(&self, extent: Extent, queues: &Queues) -> bool {
        self.readers[&extent]
            .iter()
            .any(|&(id, key)| queues.get(id).is_some_and(|it| it.has_page_at(key, extent)))
    }

    fn forget(&mut self, extent: Extent, queues: &mut Queues) {
        for (id, _) in self.readers.remove(&extent).unwrap_or_default() {
            queues.end_wait(Wait::Read(id));
        }
        self.rereads.forget(extent);
    }

    fn set_reading(&mut self, bytes: usize) {
        self.reading_bytes = bytes;
        self.reading.set(bytes);
    }
}

impl Arrivals<'_> {
    fn report_damage(&mut self, extent: Extent, cause: &'static str) {
        self.notices.log(Event::Corruption(store::damage(extent, cause)));
        if let Some(store) = self.log.store_mut() {
            store.set_aside(extent);
        }
    }
}
