//! The engine's side of storage: the disk's replies, and the upkeep at the end of each input.

use super::Engine;
use super::editor::Editor;
use super::page_in::Arrivals;
use super::records;
use super::wait::Wait;
use crate::clock::Clock;
use crate::host::{Action, DiskReply, Failure, RequestId};
use crate::marks::Mark;
use crate::store::{DiskPressure, Store};

impl Engine {
    pub fn handle_disk(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<(), Failure> {
        let Self { settings, topology, queues, log, notices, trace, page_in, recovering, .. } =
            self;
        if let Some(store) = log.store_mut() {
            let is_full = |store: &Store| store.pressure(0) == Some(DiskPressure::Full);
            let was_full = is_full(store);
            let page = store.handle_reply(id, reply, now_ms)?;
            if is_full(store) && !was_full {
                // A move stops at a full disk, which may never catch up.
                queues.end_wait(Wait::DiskBacklog);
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
        let editor = Editor { settings, topology, queues, log, notices, trace };
        let it = recovering.as_mut().expect("a disk reply follows a request");
        it.handle_reply(id, reply, now_ms, editor)?;
        if let Some(it) = recovering.take_if(|it| it.files.is_done()) {
            it.finish(Editor { settings, topology, queues, log, notices, trace }, |editor| {
                if editor.log.store().is_some_and(Store::is_inspecting) {
                    page_in.start_scan(editor.queues, |_| true);
                }
            });
        }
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
        let Self { settings, topology, queues, log, notices, page_in, page_out, .. } = self;
        page_out.may_free_more |= queues.is_changed();
        if log.store().is_none_or(Store::is_running) {
            page_out.run(publishers_wait, now_ms, queues, log);
        }
        if let Some(mut snapshot) = log.store().and_then(Store::start_snapshot) {
            records::fill_snapshot(&mut snapshot, settings, topology, queues, log);
            let retiring = log.store_mut().expect("there is a store").install(snapshot, now_ms);
            if !retiring.is_empty() {
                Mark::FilesCompacted.hit();
                page_in.start_scan(queues, |extent| retiring.contains(&extent.file));
            }
        }
        let is_changed = queues.take_change();
        let mut has_arrived =
            page_in.start_reads(now_ms, page_out, &mut Arrivals { topology, queues, log, notices });
        if let Some(store) = log.store_mut() {
            if is_changed {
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

    /// Has free space measured regularly, for a publisher that waits for it.
    pub fn watch_disk_space(&mut self) {
        self.log.store_mut().into_iter().for_each(Store::watch_space);
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let (queues, store) = (&self.queues, self.log.store());
        let while_serving = [
            self.page_out.deadline_ms(),
            queues.scheduler.next_timer_ms().map(|ms| queues.clock().wake_ms(ms)),
            self.paused.resumable(queues, &self.log).next().map(|_| 0),
        ];
        let always = [
            self.recovering.as_ref().and_then(|it| it.files.deadline_ms()),
            store.and_then(Store::deadline_ms),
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
