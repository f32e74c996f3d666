//! A queue's messages into a checkpoint, and back out of a checkpoint and a journal.
//!
//! The replaying methods say whether the record made sense, and change nothing if it did not.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::backlog::{LANE_SHIFT, Position};
use super::content::{Deadline, NEVER};
use super::env::Env;
use super::page::Page;
use super::slots::Weight;
use super::{Queue, Reason};
use crate::message::Message;
use crate::store::{Record, Snapshot, StoredEntry, StoredPage, Var};

/// No lane comes near its end, so a position beyond this is nonsense.
const MAX_SERIAL: u64 = 1 << (LANE_SHIFT - 1);

impl Queue {
    /// Writes out each page with a persistent message, and records where they all are.
    pub fn snapshot(&mut self, snapshot: &mut Snapshot, env: &mut Env) {
        let store = env.store.as_mut().expect("only a store takes snapshots");
        let mut slots = Vec::new();
        for (&key, page) in &mut self.backlog.pages {
            if let Some(id) = self.backlog.stored_id.filter(|_| page.slots.persistent().count > 0) {
                page.store(store, true, &env.meter);
                snapshot.push(Record::of_page(page.to_record(id, key, &mut slots)));
            }
            if let Some(extent) = page.extent() {
                snapshot.keep(extent, page.live_bytes(extent));
            }
        }
    }

    /// Records changes of the TTL, and the messages that are dead or in back-off. They follow the pages.
    pub fn snapshot_set_aside(&self, snapshot: &mut Snapshot) {
        let Some(queue) = self.stored_id() else { return };
        for &position in &self.backlog.ttl_changes {
            snapshot.push(Record::TtlChange { queue, position: Var(position) });
        }
        for (position, reason, is_held) in self.dead_letters().iter().flat_map(|it| it.all()) {
            if let Some((entry, reason)) =
                self.backlog.stored_entry(position).zip(reason.stored(is_held))
            {
                snapshot.push(Record::Death { entry, reason });
            }
        }
        for &(until_ms, position) in
            self.feature(|it| it.retry.as_ref()).iter().flat_map(|it| &it.waiting)
        {
            if let Some(entry) = self.backlog.stored_entry(position) {
                snapshot.push(Record::BackOff { entry, until_ms: Var(until_ms) });
            }
        }
    }

    /// Puts a message back into the back-off that a restart interrupted, if it is still there.
    pub fn replay_back_off(&mut self, entry: StoredEntry, until_ms: u64) {
        if self.feature(|it| it.retry.as_ref()).is_some()
            && let Some(position) = self.replay_take(entry)
            && let Some(retry) = self.feature_mut(|it| it.retry.as_mut())
        {
            retry.waiting.insert((until_ms, position));
        }
    }

    /// Sets a message aside again whose dead-lettering a restart interrupted.
    pub fn replay_death(&mut self, entry: StoredEntry, (reason, is_held): (Reason, bool)) {
        if self.republishes()
            && let Some(position) = self.replay_take(entry)
            && let Some(dead_letters) = self.feature_mut(|it| it.dead_letters.as_mut())
        {
            match is_held {
                true => _ = dead_letters.held.letters.insert(position, reason),
                false => dead_letters.pending.push_back((position, reason)),
            }
        }
    }

    /// Positions that only transient messages had will be used again, so it goes no further than the tail.
    pub fn replay_ttl_change(&mut self, position: u64) {
        let position = position.min(*self.backlog.tail(position));
        self.backlog.add_ttl_change(position);
    }

    /// Starts the clocks of a queue that has been recovered.
    pub fn finish_replay(&mut self, env: &mut Env) {
        self.renew_lease(env);
        if let Some(schedule) = self.features.as_mut().and_then(|it| it.schedule.as_mut()) {
            self.backlog.pages.iter().for_each(|(&key, page)| schedule.note(key, page.earliest));
        }
    }

    fn is_unused(&mut self, position: u64) -> bool {
        position % (1 << LANE_SHIFT) < MAX_SERIAL && position >= *self.backlog.tail(position)
    }

    pub fn replay_page(&mut self, record: StoredPage, env: &Env) -> bool {
        let key = record.first.0;
        let Some(page) = Page::from_record(record, &env.meter).filter(|_| self.is_unused(key))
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
            self.backlog.push_at(position, message, deadline, env);
        }
        is_unused
    }

    /// Takes the message that a record is about, as its consumer once did.
    pub fn replay_take(&mut self, entry: StoredEntry) -> Option<Position> {
        let position = Position(entry.position.0);
        let weight =
            Weight { body_bytes: entry.body_bytes.0.try_into().ok()?, is_persistent: true };
        let (key, page) = self.backlog.pages.range(..=position.0).next_back()?;
        let index = (position.0 - key).try_into().ok()?;
        if !page.slots.may_take(index, weight)
            || page.message(index).is_some_and(|it| Weight::of(it).tally() != weight.tally())
        {
            return None;
        }
        self.backlog.take(position, weight);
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
        self.backlog.pages.values_mut().for_each(|page| page.is_suspect = true);
    }
}
