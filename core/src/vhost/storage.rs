//! The vhosts' side of storage: recovering at the start, and the chores at the end of each input.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::Vhosts;
use super::replay::{ReplayState, Replayer};
use crate::host::manage::Setting;
use crate::host::{Action, DiskReply, Event, Failure, RequestId, Usage};
use crate::marks::Mark;
use crate::store::{LogIndex, Recovery, Store};

#[derive(Debug)]
pub(super) struct Recovering {
    recovery: Recovery,
    replay: ReplayState,
    /// For a directory that turns out to be new.
    first_settings: Vec<Setting>,
}

impl Recovering {
    pub fn new(recovery: Recovery, first_settings: Vec<Setting>) -> Box<Self> {
        Box::new(Self { recovery, replay: ReplayState::default(), first_settings })
    }
}

impl Vhosts {
    #[inline]
    pub fn store(&self) -> Option<&Store> {
        self.env.store.as_deref()
    }

    pub fn store_mut(&mut self) -> Option<&mut Store> {
        self.env.store.as_deref_mut()
    }

    /// Whether clients may be let in.
    pub fn is_ready(&self) -> bool {
        self.recovering.is_none() && self.store().is_none_or(Store::is_serving)
    }

    /// A ticket for every change so far.
    #[inline]
    pub fn ticket(&mut self) -> LogIndex {
        self.store_mut().map(|store| store.journal.ticket()).unwrap_or_default()
    }

    /// A ticket for every change of topology so far. A client that finds a queue declared already
    /// must wait for it just as the client that declared it.
    pub fn topology_ticket(&self) -> LogIndex {
        self.store().map(|store| store.journal.topology_ticket()).unwrap_or_default()
    }

    #[inline]
    pub fn synced(&self) -> LogIndex {
        self.store().map(|store| store.journal.synced()).unwrap_or_default()
    }

    pub fn handle_disk(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<(), Failure> {
        if let Some(store) = &mut self.env.store {
            if let Some((extent, read)) = store.handle_reply(id, reply, now_ms)? {
                self.finish_read(extent, &read, now_ms);
            }
            return Ok(());
        }
        let mut it = self.recovering.take().expect("a disk reply follows a request");
        self.is_replaying = true;
        let result = it.recovery.handle_reply(
            id,
            reply,
            now_ms,
            &mut Replayer { vhosts: self, state: &mut it.replay },
        );
        self.is_replaying = false;
        if result.is_ok() && it.recovery.is_done() {
            self.end_recovery(*it);
        } else {
            self.recovering = Some(it);
        }
        result
    }

    fn end_recovery(&mut self, Recovering { mut recovery, replay, first_settings }: Recovering) {
        // The log names the damage before what it has cost.
        while let Some(Action::Log(event)) = recovery.poll_action() {
            self.events.push_back(event);
        }
        let mut usage = Usage::default();
        self.count(&mut usage);
        let (queues, messages, clean) =
            (usage.queues, usage.ready_messages + usage.delayed_messages, recovery.is_clean());
        let is_new = recovery.is_new();
        let has_users = self.settings.iter().any(|(_, it)| matches!(it, Setting::User(_)));
        if is_new {
            // The first checkpoint records them.
            self.found(first_settings);
        } else if replay.has_gap && !has_users {
            self.events.push_back(Event::UsersLost);
        }
        let store = self.env.store.insert(Box::new(recovery.finish(&self.env.meter)));
        if store.is_inspecting() {
            self.start_tour(|_| true);
        }
        replay.finish(self);
        if !is_new {
            self.events.push_back(Event::Recovered { queues, messages, clean });
        }
        self.is_changed = true;
    }

    /// Does the chores of storage. No change may be half made: a transaction is atomic because no
    /// batch is cut, and no snapshot taken, anywhere else.
    ///
    /// Returns whether something has happened that a connection may be waiting for.
    pub fn maintain(&mut self, publishers_wait: bool, now_ms: u64) -> bool {
        if let Some(it) = &mut self.recovering {
            it.recovery.run(now_ms);
            return false;
        }
        self.record_clock(false);
        if self.is_changed {
            self.pager.note_change();
        }
        if self.store().is_none_or(Store::is_running) {
            self.relieve_memory(publishers_wait, now_ms);
        }
        if let Some(mut snapshot) = self.store().and_then(Store::start_snapshot) {
            self.fill_snapshot(&mut snapshot);
            let retiring = self.store_mut().expect("there is a store").install(snapshot, now_ms);
            if !retiring.is_empty() {
                Mark::FilesCompacted.hit();
                self.start_tour(|extent| retiring.contains(&extent.file));
            }
        }
        let is_changed = core::mem::take(&mut self.is_changed);
        let mut has_arrived = self.start_reads(now_ms);
        if let Some(store) = &mut self.env.store {
            if is_changed {
                store.note_change(now_ms);
            }
            if store.is_inspecting() && self.pager.is_idle() {
                store.end_inspection();
            }
            let was_running = store.is_running();
            store.run(now_ms);
            has_arrived |= store.is_running() != was_running;
        }
        has_arrived
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let holds_ms = self.ended_holds().next().map(|_| 0);
        let own = [self.pager.deadline_ms(), self.next_timer_ms(), holds_ms].into_iter().flatten();
        let reads_on = self.store().is_some_and(|store| !store.is_stopping());
        let storage = [
            self.recovering.as_ref().and_then(|it| it.recovery.deadline_ms()),
            self.store().and_then(Store::deadline_ms),
            self.pager.rereads.deadline_ms().filter(|_| reads_on),
        ];
        own.filter(|_| self.is_ready()).chain(storage.into_iter().flatten()).min()
    }

    /// Events come first: a host that repairs must hear of damage before any file goes.
    pub fn poll_action(&mut self) -> Option<Action> {
        let event = self.events.pop_front().map(Action::Log);
        event.or_else(|| match &mut self.recovering {
            Some(it) => it.recovery.poll_action(),
            None => self.store_mut()?.poll_action(),
        })
    }

    /// Whether a rejected message is still on its way out, and would come back after a restart.
    pub fn has_dead_letters(&self) -> bool {
        self.store().is_some_and(|it| it.is_serving() && !it.is_stuck())
            && self.queues.values().any(|it| it.queue.has_dead_letters())
    }

    /// Starts or continues a clean stop, and says whether it is complete.
    pub fn stop(&mut self) -> Result<bool, Failure> {
        self.record_clock(true);
        let Some(store) = &mut self.env.store else { return Ok(true) };
        store.stop();
        store.failure_to_stop().map_or(Ok(store.has_stopped()), Err)
    }
}
