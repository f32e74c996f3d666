//! The engine's side of storage: the disk's replies, and the upkeep at the end of each input.

use alloc::vec::Vec;

use super::Engine;
use super::editor::Editor;
use super::page_in::{Arrivals, OutputRead, ReadsUnderWay};
use super::queues::Change;
use super::records;
use super::scan::Scan;
use super::snapshot::MissingDefinitions;
use super::wait::Wait;
use crate::blob::{Blob, Extent};
use crate::clock::Clock;
use crate::host::manage::BackupFile;
use crate::host::{Action, DiskReply, Event, Failure, RequestId};
use crate::ids::SessionId;
use crate::marks::Mark;
use crate::queue::Queue;
use crate::store::{DiskPressure, FileHold, Record, Store, WriteFor};

impl Engine {
    pub fn handle_disk(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<(), Failure> {
        let Self { topology, queues, log, notices, page_in, .. } = self;
        if let Some(store) = log.store_mut() {
            let is_full = |store: &Store| store.pressure(0) == Some(DiskPressure::Full);
            let was_full = is_full(store);
            let page = store.handle_reply(id, reply, now_ms)?;
            if is_full(store) && !was_full {
                // A move stops at a full disk, which may never catch up.
                queues.end_wait(Wait::DiskBacklog);
            }
            while let Some(id) = log.pop_watcher() {
                queues.inspect(id, log, Queue::follow_log);
            }
            if let Some((extent, read)) = page {
                page_in.finish_read(
                    extent,
                    &read,
                    now_ms,
                    &mut Arrivals { topology, queues, log, notices },
                );
            }
            return Ok(());
        }
        let mut it = self.recovering.take().expect("a disk reply follows a request");
        let outcome = it.handle_reply(id, reply, now_ms, self.edit());
        if outcome.is_err() || !it.files.is_done() {
            self.recovering = Some(it);
            return outcome;
        }
        let mut scan = Scan::default();
        it.finish(self.edit(), |editor: &Editor| {
            if editor.log.store().is_some_and(Store::is_inspecting) {
                scan = Scan::of_everything(editor.queues);
            }
        });
        self.page_in.scan = scan;
        Ok(())
    }

    /// The waits that are over. Those that an event has ended are reported once.
    #[inline]
    pub fn ended_waits(&mut self) -> impl Iterator<Item = Wait> {
        let states = [
            self.log.is_serving().then_some(Wait::Recovery),
            (!self.log.is_behind()).then_some(Wait::DiskBacklog),
        ];
        self.queues.drain_ended_waits().chain(states.into_iter().flatten())
    }

    /// Pages out, takes a checkpoint, reads and writes, as far as each is due. No change may be half
    /// made: a transaction is atomic because no batch is cut, and no snapshot taken, anywhere else.
    ///
    /// Returns whether it has brought in a page or opened the store, which may have made work.
    pub fn maintain(&mut self, publishers_wait: bool, now_ms: u64) -> bool {
        if let Some(it) = &mut self.recovering {
            it.files.run(now_ms);
            return false;
        }
        self.record_clock(false);
        if self.log.is_serving() {
            let queue_ms = self.queues.now_ms();
            self.queues.keys.sweep(queue_ms, &mut self.budget.keys, &mut self.log);
            if let Some(count) = self.queues.keys.take_evictions(queue_ms) {
                self.notices.log(Event::KeysEvicted { count });
            }
        }
        self.page_out.has_changed |= self.queues.is_changed();
        if self.may_page_out() {
            let Self { queues, log, page_out, budget, .. } = self;
            page_out.run(publishers_wait, now_ms, &mut budget.paging, queues, log);
        }
        self.take_snapshot(now_ms);
        let Self { topology, queues, log, notices, page_in, page_out, budget, .. } = self;
        let change = queues.take_change();
        let mut arrivals = Arrivals { topology, queues, log, notices };
        let mut has_arrived =
            page_in.start_reads(now_ms, &mut budget.reads, page_out, &mut arrivals);
        if let Some(store) = log.store_mut() {
            if change == Change::Contents {
                store.note_use();
            }
            if change != Change::None {
                store.note_change(now_ms);
            }
            if store.is_inspecting() && page_in.is_idle(queues) {
                store.end_inspection();
            }
            let was_running = store.is_running();
            store.run(now_ms);
            has_arrived |= store.is_running() != was_running;
        }
        has_arrived
    }

    /// An inspection only holds what it would write, which is far less than the pages it has opened.
    fn may_page_out(&self) -> bool {
        !self.log.is_replaying()
            && self.log.store().is_none_or(|store| store.is_running() || store.is_inspecting())
    }

    /// Begins a checkpoint's snapshot if that is due, and adds to it as far as the budget goes.
    fn take_snapshot(&mut self, now_ms: u64) {
        let Self { settings, values, topology, queues, log, missing, budget, .. } = self;
        if log.store().is_some_and(Store::wants_snapshot) && self.unfinished.is_idle() {
            queues.begin_snapshot(log);
            let (store, lists) = log.store_and_lists().expect("there is a store");
            store.begin_snapshot(lists);
            store.add_to_snapshot(records::clock(queues.clock().reading()));
            store.add_to_snapshot(Record::NextQueueId { id: topology.next_stored_id() });
            *missing = MissingDefinitions::all(settings, values, topology);
        }
        let Some(store) = log.store_mut().filter(|it| it.is_taking_snapshot()) else { return };
        missing.advance(topology, store, &mut budget.snapshot);
        if queues.advance_snapshot(log, &mut budget.snapshot)
            && missing.is_empty()
            && let Some((store, lists)) = log.store_and_lists()
            && let Some(to_compact) = store.finish_snapshot(lists, &mut budget.snapshot, now_ms)
        {
            if !to_compact.is_empty() {
                Mark::FilesCompacted.hit();
                self.page_in.scan.add_files(to_compact);
            }
        } else {
            Mark::SnapshotSliced.hit();
        }
    }

    /// Whether queues have asked for pages in this input.
    pub fn has_page_requests(&self) -> bool {
        self.queues.page_request_count() > 0
    }

    pub fn reads_under_way(&self) -> ReadsUnderWay {
        self.page_in.under_way(&self.queues)
    }

    pub fn have_ended(&self, reads: ReadsUnderWay) -> bool {
        self.page_in.have_ended(reads, &self.queues)
    }

    /// Whether sessions should page out their unwritten output now.
    #[inline]
    pub fn take_wish_for_output(&mut self) -> bool {
        core::mem::take(&mut self.page_out.wants_output)
    }

    /// Notes that some output could be paged out, in case someone waits for memory.
    #[inline]
    pub fn note_pageable_output(&mut self) {
        self.page_out.has_changed = true;
    }

    /// Starts writing a part of a session's output, unless it is on disk already.
    pub fn page_out_output(&mut self, blob: &Blob) -> (Extent, FileHold) {
        let store = self.log.store_mut().expect("only a store asks for output");
        let extent = store.write(blob, Default::default(), WriteFor::Memory);
        (extent, store.hold(extent))
    }

    /// The hold must outlast the read, even if the session ends meanwhile.
    pub fn want_output(&mut self, id: SessionId, extent: Extent, hold: FileHold) {
        self.page_in.want_output(id, extent, hold, &self.queues);
    }

    #[inline]
    pub fn pop_output_read(&mut self) -> Option<OutputRead> {
        self.page_in.output_reads.pop()
    }

    /// The reading goes into the batch of the deadlines that depend on it.
    #[inline]
    fn record_clock(&mut self, is_stopping: bool) {
        if let Some(store) = self.log.store().filter(|it| !it.is_inspecting() && !it.is_stopping())
            && self.queues.clock().is_stale(is_stopping || store.journal.unwritten_bytes() > 0)
        {
            self.log.append(records::clock(self.queues.change_clock(Clock::take_reading)));
        }
    }

    /// Reports the end of the journal to the simulator, which judges what a crash may lose by it.
    #[inline]
    pub fn trace_journal(&self) {
        self.trace.journal_end(|| Some(self.log.store()?.journal.end()), self.queues.now_ms());
    }

    /// See [`Store::begin_backup`].
    pub fn begin_backup(&mut self, id: u64) -> Option<Vec<BackupFile>> {
        self.log.store_mut()?.begin_backup(id)
    }

    pub fn end_backup(&mut self, id: u64) {
        self.log.store_mut().into_iter().for_each(|store| store.end_backup(id));
    }

    /// Has free space measured regularly, for a publisher that waits for it.
    pub fn watch_disk_space(&mut self) {
        self.log.store_mut().into_iter().for_each(Store::watch_space);
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let (queues, store) = (&self.queues, self.log.store());
        let while_serving = [
            queues.scheduler.next_timer_ms().map(|ms| queues.clock().wake_ms(ms)),
            queues.keys.deadline_ms().map(|ms| queues.clock().wake_ms(ms)),
            self.paused.resumable(queues, &self.log).next().map(|_| 0),
        ];
        let always = [
            self.recovering.as_ref().and_then(|it| it.files.deadline_ms()),
            store.and_then(Store::deadline_ms),
            store.filter(|it| it.is_taking_snapshot() || it.wants_snapshot()).map(|_| 0),
            self.page_out.deadline_ms().filter(|_| self.may_page_out()),
            self.page_in.deadline_ms().filter(|_| store.is_some_and(|it| !it.is_stopping())),
        ];
        while_serving.into_iter().filter(|_| self.log.is_serving()).chain(always).flatten().min()
    }

    /// Events come first: a host that repairs must hear of damage before any file goes.
    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.notices.pop_event().map(Action::Log).or_else(|| match &mut self.recovering {
            Some(it) => it.files.poll_action(),
            None => self.log.store_mut()?.poll_action(),
        })
    }

    /// Whether the files have been recovered, and any check of them is complete.
    pub fn is_past_inspection(&self) -> bool {
        self.log.store().is_some_and(|it| it.is_running() || it.is_stopping())
    }

    /// Whether a rejected message is still on its way out, and would come back after a restart.
    pub fn has_untried_dead_letters(&self) -> bool {
        self.log.store().is_some_and(|it| it.is_serving() && !it.is_stuck())
            && self
                .queues
                .iter()
                .any(|(_, it)| it.dead_letters().is_some_and(|it| it.has_untried()))
    }

    /// Starts or continues a clean stop, and says whether it is complete.
    pub fn stop(&mut self) -> Result<bool, Failure> {
        self.record_clock(true);
        let Some(store) = self.log.store_mut() else { return Ok(true) };
        store.stop();
        store.failure_to_stop().map_or(Ok(store.has_stopped()), Err)
    }
}
