//! A queue's messages into a checkpoint, and back out of a checkpoint and a journal.
//!
//! The replaying methods say whether the record made sense, and change nothing if it did not.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::Queue;
use super::backlog::{Deadline, MessageInfo, NEVER, Page};
use super::delivery::{LANE_SHIFT, Position};
use super::env::Env;
use super::feature::expiry;
use super::kind::QueueKind;
use super::reason::Reason;
use crate::message::Message;
use crate::store::{Record, Snapshot, StoredEntry, StoredPage, Var};

/// No lane comes near its end, so a position beyond this is nonsense.
const MAX_SERIAL: u64 = 1 << (LANE_SHIFT - 1);

impl Queue {
    /// Writes out each page with a persistent message, and records where they all are.
    pub fn snapshot(&mut self, snapshot: &mut Snapshot, env: &mut Env) {
        let store = env.log.store_mut().expect("only a store takes snapshots");
        let mut slots = Vec::new();
        for (&key, page) in &mut self.backlog.pages {
            if let Some(id) = self.backlog.stored_id.filter(|_| page.slots.persistent().count > 0) {
                page.store(store, true, &env.memory.meter);
                snapshot.push(Record::of_page(page.to_record(id, key, &mut slots)));
            }
            if let Some(extent) = page.extent() {
                snapshot.keep(extent, page.live_bytes(extent));
            }
        }
        self.snapshot_set_aside(snapshot);
    }

    /// Records changes of the TTL, and the messages that are dead or in back-off. They follow the pages.
    fn snapshot_set_aside(&self, snapshot: &mut Snapshot) {
        let Some(queue) = self.backlog.stored_id else { return };
        for &position in &self.backlog.ttl_changes {
            snapshot.push(Record::TtlChange { queue, position: Var(position) });
        }
        let deaths = self.kind.dead_letters().into_iter().flat_map(|it| it.records(&self.backlog));
        let back_offs = self.kind.retry().into_iter().flat_map(|it| it.records(&self.backlog));
        deaths.chain(back_offs).for_each(|record| snapshot.push(record));
    }

    /// Puts a message back into the back-off that a restart interrupted, if it is still there.
    pub fn replay_back_off(&mut self, entry: StoredEntry, until_ms: u64) {
        if self.kind.retry().is_some()
            && let Some(position) = self.replay_take(entry)
            && let Some(retry) = self.kind.retry_mut()
        {
            retry.restore(position, until_ms);
        }
    }

    /// Sets a message aside again whose dead-lettering a restart interrupted.
    pub fn replay_death(&mut self, entry: StoredEntry, (reason, is_held): (Reason, bool)) {
        if self.kind.dead_letters().is_some()
            && let Some(position) = self.replay_take(entry)
            && let Some(dead_letters) = self.kind.dead_letters_mut()
        {
            dead_letters.restore(position, reason, is_held);
        }
    }

    /// Forgets a message whose record in the journal is damaged. Returns 0 if it had left anyway.
    pub fn replay_damaged(&mut self, entry: StoredEntry, env: &mut Env) -> u64 {
        let Some(position) = self.replay_take(entry) else { return 0 };
        self.backlog.settle(position, env);
        self.counts.add_damaged(1)
    }

    /// Positions that only transient messages had will be used again, so it goes no further than the tail.
    pub fn replay_ttl_change(&mut self, position: u64) {
        let position = position.min(*self.backlog.tail(position));
        expiry::add_ttl_change(&mut self.backlog, position);
    }

    /// Starts the clocks of a queue that has been recovered.
    pub fn finish_replay(&mut self, env: &mut Env) {
        self.renew_lease(env);
        if let QueueKind::Delay(it) = &mut self.kind {
            it.finish_replay(&self.backlog);
        }
    }

    fn is_unused(&mut self, position: u64) -> bool {
        position % (1 << LANE_SHIFT) < MAX_SERIAL && position >= *self.backlog.tail(position)
    }

    pub fn replay_page(&mut self, record: StoredPage, env: &Env) -> bool {
        let key = record.first.0;
        let Some(page) =
            Page::from_record(record, &env.memory.meter).filter(|_| self.is_unused(key))
        else {
            return false;
        };
        *self.backlog.tail(key) = key + page.slots.len() as u64;
        self.backlog.ready += page.slots.ready();
        self.backlog.has_deadlines |= page.earliest != NEVER;
        self.backlog.ready_pages.insert(key);
        self.backlog.pages.insert(key, Box::new(page));
        true
    }

    pub fn replay_enqueue(
        &mut self,
        position: u64,
        message: Message,
        deadline: Deadline,
        env: &Env,
    ) -> bool {
        let is_unused = self.is_unused(position);
        if is_unused {
            self.backlog.push_at(position, message, deadline, env.memory);
        }
        is_unused
    }

    /// Takes the message that a record is about, as its consumer once did.
    pub fn replay_take(&mut self, entry: StoredEntry) -> Option<Position> {
        let position = Position(entry.position.0);
        let info =
            MessageInfo { body_bytes: entry.body_bytes.0.try_into().ok()?, is_persistent: true };
        let (key, page) = self.backlog.pages.range(..=position.0).next_back()?;
        let index = (position.0 - key).try_into().ok()?;
        if !page.slots.may_take(index, info)
            || page.message(index).is_some_and(|it| MessageInfo::of(it).tally() != info.tally())
        {
            return None;
        }
        self.backlog.take(position, info);
        Some(position)
    }

    pub fn replay_purge(&mut self, env: &mut Env) {
        self.backlog.purge(env);
    }

    pub fn replay_settle(&mut self, position: Position, env: &mut Env) {
        self.backlog.settle(position, env);
    }

    /// Makes a taken message ready again. `returned` says that a consumer gave it back.
    pub fn replay_put_back(&mut self, position: Position, returned: bool, env: &mut Env) {
        if returned {
            self.backlog.count_return(position, env);
        }
        self.backlog.put_back(position);
    }

    /// Deliveries do not wait for the disk, so after a crash any message may have been out.
    pub fn note_crash(&mut self) {
        self.backlog.pages.values_mut().for_each(|page| page.may_be_redelivered = true);
    }
}
