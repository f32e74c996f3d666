//! Reading from the files of pages: for queues, for sockets, and in the background.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::budget::spend;
use super::notices::Notices;
use super::page_out::PageOut;
use super::queues::Queues;
use super::rereads::Rereads;
use super::scan::{Scan, ScanStep};
use super::wait::Wait;
use crate::blob::{Blob, Extent};
use crate::host::{Event, FileKind};
use crate::ids::{QueueId, SessionId};
use crate::log::Log;
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::queue::{Arrival, PageKey, PageRequest};
use crate::store::{self, DiscardedList, FileHold, PageRead};
use crate::topology::Topology;

/// A scan keeps this many reads going, and so does the release of discarded lists.
const BACKGROUND_READS: usize = 4;
/// What a step of a scan and a read count for in a budget.
const SCAN_COST: usize = 8;
const READ_COST: usize = 32;

#[derive(Debug)]
enum Reader {
    Queue(QueueId, PageKey),
    /// It was paged out of a session's unwritten output.
    Output {
        id: SessionId,
        _hold: FileHold,
    },
    Discarded(DiscardedList),
    /// Only damage is of interest.
    Check,
}

/// A part of a session's output that has been read back. It is `None` if that is damaged.
pub(crate) type OutputRead = (SessionId, Extent, Option<Blob>);

/// What the arrival of a page touches. The topology names a queue that has lost messages.
pub(super) struct Arrivals<'a> {
    pub topology: &'a Topology,
    pub queues: &'a mut Queues,
    pub log: &'a mut Log,
    pub notices: &'a mut Notices,
}

/// The reads that were under way at some moment, as the count of those ended once they all have.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReadsUnderWay(u64);

#[derive(Debug)]
pub(super) struct PageIn {
    pub scan: Scan,
    pub output_reads: Vec<OutputRead>,
    /// Who waits for each extent. What queues share is read once for all of them.
    readers: BTreeMap<Extent, Vec<Reader>>,
    /// The extents among them whose reads have not begun, for lack of memory: the small ones, and
    /// apart from them those of large messages, which may have to wait much longer.
    unread: [VecDeque<Extent>; 2],
    rereads: Rereads,
    /// The buffers of the reads that have begun.
    reading: Charge,
    reading_bytes: usize,
    /// The discarded lists that are being read.
    releasing: Vec<DiscardedList>,
    ended_count: u64,
    /// The budget ran out before all was begun that could be.
    has_more: bool,
}

impl PageIn {
    pub fn new(meter: &Meter) -> Self {
        Self {
            scan: Scan::default(),
            output_reads: Vec::new(),
            readers: BTreeMap::new(),
            unread: Default::default(),
            rereads: Rereads::default(),
            reading: meter.charge(0),
            reading_bytes: 0,
            releasing: Vec::new(),
            ended_count: 0,
            has_more: false,
        }
    }

    pub fn is_idle(&self, queues: &Queues) -> bool {
        self.readers.is_empty() && self.scan.is_idle() && queues.page_request_count() == 0
    }

    pub fn under_way(&self, queues: &Queues) -> ReadsUnderWay {
        ReadsUnderWay(self.ended_count + (self.readers.len() + queues.page_request_count()) as u64)
    }

    /// Those of large messages, and those that have failed, do not count: they may wait for long.
    pub fn have_ended(&self, ReadsUnderWay(count): ReadsUnderWay, queues: &Queues) -> bool {
        self.ended_count >= count
            || (self.reading_bytes + self.unread[0].len() + queues.page_request_count() == 0)
    }

    /// When to go on, or to try a read again that has failed.
    pub fn deadline_ms(&self) -> Option<u64> {
        if self.has_more { Some(0) } else { self.rereads.deadline_ms() }
    }

    pub fn want_output(&mut self, id: SessionId, extent: Extent, hold: FileHold, queues: &Queues) {
        self.want(extent, Reader::Output { id, _hold: hold }, queues);
    }

    /// Begins the reads that memory and `budget` allow. Returns whether a page has arrived already.
    pub fn start_reads(
        &mut self,
        now_ms: u64,
        budget: &mut usize,
        page_out: &mut PageOut,
        to: &mut Arrivals,
    ) -> bool {
        (page_out.read_waits, self.has_more) = (false, false);
        if to.log.store().is_none_or(|store| store.is_stopping()) {
            return false;
        }
        while let Some(extent) = self.rereads.pop_due(now_ms) {
            self.unread[0].push_front(extent);
        }
        let mut has_arrived = false;
        loop {
            self.plan_background_reads(budget, to);
            self.take_requests(to.queues);
            let mut firsts = (0..2).filter_map(|size| Some((size, *self.unread[size].front()?)));
            let Some((size, extent)) = firsts.find(|&(_, extent)| {
                let must_wait =
                    self.must_wait(extent, page_out, to) && self.is_needed(extent, to.queues);
                page_out.read_waits |= must_wait;
                !must_wait
            }) else {
                return has_arrived;
            };
            if *budget == 0 {
                self.has_more = true;
                return has_arrived;
            }
            spend(budget, READ_COST);
            self.unread[size].pop_front();
            let store = to.log.store_mut().expect("there is a store");
            if !self.is_needed(extent, to.queues) {
                self.forget(extent, to.queues);
            } else if let Some(read) = store.read(extent, self.rereads.has_failed(extent)) {
                self.deliver(extent, &read, to);
                has_arrived = true;
            } else {
                self.set_reading(self.reading_bytes + extent.len as usize);
            }
        }
    }

    /// Reads may go beyond the limit, so that consumers can drain what blocks publishers. One waits
    /// only for what may yet free memory: another read, a sweep, or a client.
    fn must_wait(&self, extent: Extent, page_out: &PageOut, to: &Arrivals) -> bool {
        let (memory, size_bytes) = (to.queues.memory(), extent.len as usize);
        let store = to.log.store().expect("there is a store");
        let (room_bytes, is_large) = (memory.hard_limit_bytes(), is_large(extent, to.queues));
        let loaded_bytes = store.loaded_bytes() + self.reading_bytes + size_bytes;
        let is_short = memory.used_bytes() + size_bytes > room_bytes
            || (!is_large && loaded_bytes > memory.limit_bytes / 2);
        // An inspection has no clients, and writes nothing.
        let may_come_free = store.is_running()
            && (page_out.may_free_more() || (is_large && store.loaded_bytes() > 0));
        let must_wait =
            is_short && (self.reading_bytes > 0 || may_come_free) && size_bytes <= room_bytes / 2;
        if must_wait {
            Mark::ReadWaitedForMemory.hit();
        }
        must_wait
    }

    fn plan_background_reads(&mut self, budget: &mut usize, to: &mut Arrivals) {
        let store = to.log.store().expect("there is a store");
        // An inspection writes nothing, so its disk would never catch up.
        let may_scan = !store.is_behind() || store.is_inspecting();
        if !to.log.lists.overcounted.is_empty() && may_scan && store.is_serving() {
            self.read_overcounted_lists(budget, to);
        }
        while self.releasing.len() < BACKGROUND_READS
            && let Some(list) = to.log.lists.discarded().find(|it| !self.releasing.contains(it))
        {
            self.releasing.push(list);
            self.want(list.extent, Reader::Discarded(list), to.queues);
        }
        while may_scan
            && !self.scan.is_idle()
            && self.readers.len() < BACKGROUND_READS + self.rereads.waiting_count()
        {
            self.has_more = *budget == 0;
            if self.has_more {
                return;
            }
            match self.scan.step(to.queues, to.log) {
                ScanStep::Read(id, key, extent) => {
                    self.want(extent, Reader::Queue(id, key), to.queues)
                }
                ScanStep::Verify(extent) => self.want(extent, Reader::Check, to.queues),
                ScanStep::Nothing => {}
                // This costs nothing, or a small budget would never reach the read that it waits for.
                ScanStep::Rest => return,
            }
            spend(budget, SCAN_COST);
        }
    }

    /// Otherwise a queue without consumers would keep the files of messages that it has lost.
    fn read_overcounted_lists(&mut self, budget: &mut usize, to: &mut Arrivals) {
        while self.readers.len() < BACKGROUND_READS + self.rereads.waiting_count() {
            self.has_more |= *budget == 0;
            let Some((id, position)) = to.log.lists.overcounted.pop_if(|_| *budget > 0) else {
                return;
            };
            Mark::OvercountedListRead.hit();
            to.queues.change_unscheduled(id, to.log, |queue, env| queue.want_list(position, env));
            self.take_requests(to.queues);
            spend(budget, SCAN_COST);
        }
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
        self.ended_count += 1;
        let had_failed = self.rereads.forget(extent);
        let blob = match read {
            PageRead::Intact(blob) => Some(blob),
            PageRead::Bad(bad) => {
                to.report_damage(extent, bad.cause);
                None
            }
        };
        if had_failed && blob.is_some() {
            Mark::PageReadAgain.hit();
            let (file, offset) = (FileKind::Pages.file(extent.file), extent.offset);
            to.notices.log(Event::ReadRecovered { file, offset });
        }
        for reader in self.readers.remove(&extent).unwrap_or_default() {
            match reader {
                Reader::Queue(id, key) if to.give(id, key, extent, read) => {
                    self.scan.note_intact(extent)
                }
                Reader::Queue(..) | Reader::Check => {}
                Reader::Output { id, .. } => self.output_reads.push((id, extent, blob.cloned())),
                Reader::Discarded(list) if blob.is_none() && extent != list.mirror => {
                    self.want(list.mirror, reader, to.queues)
                }
                Reader::Discarded(list) => {
                    Mark::DiscardedListRead.hit();
                    self.releasing.retain(|it| *it != list);
                    to.log.lists.release(list, blob.map_or(&[], |it| it.bytes()));
                    to.queues.note_change();
                }
            }
        }
    }

    fn take_requests(&mut self, queues: &mut Queues) {
        for PageRequest { queue, key, extent } in queues.take_page_requests() {
            self.want(extent, Reader::Queue(queue, key), queues);
        }
    }

    fn want(&mut self, extent: Extent, reader: Reader, queues: &Queues) {
        let readers = self.readers.entry(extent).or_insert_with(|| {
            self.unread[usize::from(is_large(extent, queues))].push_back(extent);
            Vec::new()
        });
        readers.push(reader);
    }

    /// Once no page refers to an extent, its file may be gone.
    fn is_needed(&self, extent: Extent, queues: &Queues) -> bool {
        self.readers[&extent].iter().any(|reader| match *reader {
            Reader::Queue(id, key) => queues.get(id).is_some_and(|it| it.has_page_at(key, extent)),
            Reader::Output { .. } | Reader::Discarded(_) | Reader::Check => true,
        })
    }

    fn forget(&mut self, extent: Extent, queues: &mut Queues) {
        self.ended_count += 1;
        for reader in self.readers.remove(&extent).unwrap_or_default() {
            if let Reader::Queue(id, _) = reader {
                queues.end_wait(Wait::Read(id));
            }
        }
        self.rereads.forget(extent);
    }

    fn set_reading(&mut self, bytes: usize) {
        self.reading_bytes = bytes;
        self.reading.set(bytes);
    }
}

fn is_large(extent: Extent, queues: &Queues) -> bool {
    extent.len as usize > 2 * queues.memory().page_bytes
}

impl Arrivals<'_> {
    /// Gives a queue what was read. Says whether that was sound.
    fn give(&mut self, id: QueueId, key: PageKey, extent: Extent, read: &PageRead) -> bool {
        self.queues.end_wait(Wait::Read(id));
        self.queues.note_paging();
        let arrival = self.queues.inspect(id, self.log, |queue, env| {
            queue.has_page_at(key, extent).then(|| queue.page_arrived(key, read, env))
        });
        let Some(Arrival { lost, is_well_formed }) = arrival.flatten() else { return false };
        let is_intact = matches!(read, PageRead::Intact(_));
        if is_intact && !is_well_formed {
            self.report_damage(extent, "a page is malformed");
        }
        self.notices.note_damaged(self.topology, id, lost);
        is_intact && is_well_formed
    }

    /// Queues that share a page each find its damage, and the log tells of it once.
    fn report_damage(&mut self, extent: Extent, cause: &'static str) {
        if self.log.store_mut().is_some_and(|store| store.set_aside(extent)) {
            self.notices.log(Event::Corruption(store::damage(extent, cause)));
        }
    }
}
