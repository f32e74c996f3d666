//! A queue's messages into a checkpoint, and back out of a checkpoint and a journal.
//!
//! The replaying methods say whether the record made sense, and change nothing if it did not.

use alloc::vec::Vec;

use super::Queue;
use super::backlog::{Deadline, Incoming, MessageInfo, PageList, State, slots_from_format_2};
use super::delivery::Position;
use super::env::{Env, PageKey};
use super::feature::expiry;
use super::reason::Reason;
use crate::blob::Extent;
use crate::steps;
use crate::store::{
    Changes, Entry, EntryKind, LANE_SHIFT, MAX_SERIAL, NEVER, PageDetails, Record, StoredEntry,
    StoredPage, Var, WriteFor,
};
use crate::tally::{Amount, Tally};
use crate::wire::{Field, LongBytes};

/// A message that a replay has taken, and the state and end of back-off that it had.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Replayed {
    pub position: Position,
    state: State,
    until_ms: u64,
}

/// Into a checkpoint.
impl Queue {
    /// Journals the tails that only transient messages have moved. The checkpoint that follows has
    /// them, and so must any other reader of the journal.
    #[inline]
    pub fn log_tails(&mut self, env: &mut Env) {
        if core::mem::take(&mut self.backlog.lanes.has_unlogged_tail) {
            self.tail_records().for_each(|record| env.log.append(record));
        }
    }

    fn tail_records(&self) -> impl Iterator<Item = Record<'static>> {
        let tails = self.backlog.lanes.tails().map(Var);
        tails.filter_map(|position| Some(Record::Tail { queue: self.backlog.stored_id?, position }))
    }

    /// Writes out each page with a persistent message, and records where they all are. Returns how
    /// many bytes that concerned.
    pub fn snapshot(&mut self, env: &mut Env) -> usize {
        let store = env.log.store_mut().expect("only a store takes snapshots");
        let backlog = &mut self.backlog;
        let mut size_bytes = 0;
        if let (Some(queue), Some(stream)) = (backlog.stored_id, self.kind.stream()) {
            store.add_to_snapshot(stream.record(queue));
            stream.offsets.records(queue).for_each(|it| store.add_to_snapshot(it));
            size_bytes += 256 * stream.offsets.len();
        }
        let mut keys: Vec<_> = backlog.pages.keys().chain(backlog.lists.keys()).copied().collect();
        keys.sort();
        steps::count(1 + keys.len());
        let mut entry = Vec::new();
        for key in keys {
            entry.clear();
            let entries = if let Some(page) = backlog.pages.get_mut(&key) {
                if backlog.stored_id.is_some() && page.slots.persistent().count > 0 {
                    size_bytes += page.store(store, WriteFor::Snapshot, &env.memory.meter);
                    page.encode_entry(key, &mut entry);
                }
                page.extent()
                    .into_iter()
                    .for_each(|it| store.keep_for_snapshot(it.file, page.live_bytes(it)));
                &entry[..]
            } else {
                backlog.lists[&key].entries().for_each(|it| store.keep_entry_for_snapshot(&it));
                backlog.lists[&key].bytes()
            };
            size_bytes += 8 * entries.len();
            if let Some(queue) = backlog.stored_id.filter(|_| !entries.is_empty()) {
                store.add_to_snapshot(Record::Entries { queue, entries: LongBytes(entries) });
            }
        }
        if let Some(queue) = backlog.stored_id {
            let backlog = &self.backlog;
            let changes = backlog
                .ttl_changes
                .iter()
                .map(|&it| Record::TtlChange { queue, position: Var(it) });
            let deaths = self.kind.dead_letters().into_iter().flat_map(|it| it.records(backlog));
            let pause = self.is_paused().then_some(Record::Pause { queue, is_paused: true });
            self.tail_records()
                .chain(pause)
                .chain(changes)
                .chain(deaths)
                .for_each(|it| store.add_to_snapshot(it));
        }
        size_bytes
    }
}

/// Out of a checkpoint and a journal.
impl Queue {
    fn is_unused(&self, position: u64) -> bool {
        position % (1 << LANE_SHIFT) < MAX_SERIAL && position >= self.backlog.lanes.tail(position)
    }

    pub fn replay_entries(&mut self, entries: &[u8], env: &mut Env) -> bool {
        let Some((Entry { first, .. }, _)) = Entry::all_in(entries).next() else { return false };
        if !self.is_unused(first) || !PageList::is_sound(entries, first..u64::MAX) {
            return false;
        }
        let backlog = &mut self.backlog;
        let mut recovered = Vec::with_capacity(entries.len());
        for (mut entry, _) in Entry::all_in(entries) {
            backlog.lanes.extend_to(entry.end());
            backlog.has_deadlines |= entry.earliest != NEVER;
            // The messages of a page that were on their way out are due again.
            if backlog.is_delayed && entry.level() == 0 {
                entry.wake_ms = entry.earliest;
            }
            entry.encode(&mut recovered);
        }
        env.log.lists.note_recovered(env.id, entries);
        let changes = Changes { is_recovered: true, ..Changes::default() };
        backlog.add_list(&PageList::changed(&recovered, changes, true, env.log), env);
        true
    }

    /// A page of format 1 or 2.
    pub fn replay_page(&mut self, page: StoredPage, env: &mut Env) -> bool {
        let Some(slots) = slots_from_format_2(page.slots.0, page.len) else { return false };
        let tally = Tally { count: page.count.into(), bytes: page.body_bytes.0 };
        let earliest = page.deadline_ms.0.wrapping_sub(1);
        let entry = Entry {
            first: page.first.0,
            len: page.len.into(),
            ready: Amount { all: tally, persistent: tally },
            back_off: Amount::default(),
            held: Amount::default(),
            earliest,
            head_deadline: earliest,
            wake_ms: NEVER,
            changes: Changes { may_be_redelivered: page.suspect, ..Changes::default() },
            extent: page.extent,
            kind: EntryKind::Page(PageDetails {
                is_single: page.single,
                is_head_deadline_exact: false,
                stored_count: page.len,
                slots: &slots,
                selection: &[],
            }),
        };
        let mut bytes = Vec::new();
        entry.encode(&mut bytes);
        let is_sound = self.replay_entries(&bytes, env);
        if is_sound {
            self.backlog.join_last_list(entry.first, env);
        }
        is_sound
    }

    pub fn replay_tail(&mut self, position: u64) -> bool {
        let is_sound = position % (1 << LANE_SHIFT) <= MAX_SERIAL;
        is_sound.then(|| self.backlog.lanes.extend_to(position)).is_some()
    }

    /// Positions that only transient messages had may be used again, so it goes no further than the tail.
    pub fn replay_ttl_change(&mut self, position: u64) {
        let position = position.min(self.backlog.lanes.tail(position));
        expiry::add_ttl_change(&mut self.backlog, position);
    }

    pub fn replay_enqueue(
        &mut self,
        position: u64,
        incoming: Incoming,
        deadline: Deadline,
        env: &Env,
    ) -> bool {
        let is_unused = self.is_unused(position);
        if is_unused {
            self.kind.stream_mut().into_iter().for_each(|it| it.note_arrival(deadline));
            self.backlog.push_at(position, incoming, deadline, env.memory);
        }
        is_unused
    }

    /// Applies a record that only a stream has.
    pub fn replay_in_stream(&mut self, record: Record, env: &mut Env) -> Option<()> {
        let (stream, is_sound) = (self.kind.stream_mut()?, |offset: Var| offset.0 < MAX_SERIAL);
        match record {
            Record::Stream { first, last_arrival_ms, .. } if is_sound(first) => {
                stream.replay_record(first.0, last_arrival_ms.0)
            }
            Record::Trim { entry: StoredEntry { position, body_bytes, .. } }
                if is_sound(position) =>
            {
                stream.replay_trim(position.0 + 1, body_bytes.0, &mut self.backlog, env)
            }
            Record::Offset { tag, offset, was_resumed, .. } => {
                stream.offsets.set(tag, offset.0, was_resumed, None, env)
            }
            _ => return None,
        }
        Some(())
    }

    /// Opens the page of a message that a record is about. Returns the stored list that must be read
    /// for that, if there is one.
    pub fn replay_open(&mut self, entry: StoredEntry, env: &mut Env) -> Option<(PageKey, Extent)> {
        self.backlog.open(entry.position.0, env)
    }

    /// Takes the message that a record is about, whether it is ready or set aside.
    pub fn replay_take(&mut self, entry: StoredEntry) -> Option<Replayed> {
        let position = Position(entry.position.0);
        let info =
            MessageInfo { body_bytes: entry.body_bytes.0.try_into().ok()?, is_persistent: true };
        let (key, page) = self.backlog.find_page(position)?;
        let index = (position.0 - key) as usize;
        let state = page.slots.state(index);
        if let State::BackOff | State::Held(_) = state {
            return Some(Replayed {
                position,
                state,
                until_ms: self.backlog.take_set_aside(position),
            });
        } else if !page.slots.may_take(index, info)
            || page.message(index).is_some_and(|it| MessageInfo::of(it).tally() != info.tally())
        {
            return None;
        }
        self.backlog.take(position, info);
        Some(Replayed { position, state, until_ms: NEVER })
    }

    /// Gives a message the state back that it had before [`replay_take`](Self::replay_take).
    pub fn replay_restore(
        &mut self,
        Replayed { position, state, until_ms }: Replayed,
        env: &mut Env,
    ) {
        match state {
            State::Ready => self.backlog.put_back(position),
            _ => self.backlog.set_aside(position, state, until_ms, env),
        }
    }

    pub fn replay_back_off(&mut self, taken: Replayed, until_ms: u64, env: &mut Env) {
        let state = if self.is_delay_queue() { State::Ready } else { State::BackOff };
        self.replay_restore(Replayed { state, until_ms: until_ms.min(NEVER - 1), ..taken }, env);
    }

    pub fn replay_hold(&mut self, taken: Replayed, reason: Reason, env: &mut Env) {
        self.replay_restore(Replayed { state: State::Held(reason), ..taken }, env);
    }

    /// Makes a taken message ready again. `returned` says that a consumer gave it back.
    pub fn replay_put_back(&mut self, position: Position, returned: bool, env: &mut Env) {
        if returned {
            self.backlog.count_return(position, env);
        }
        self.backlog.put_back(position);
    }

    pub fn replay_settle(&mut self, position: Position, env: &mut Env) {
        self.backlog.settle(position, env);
    }

    pub fn replay_purge(&mut self, env: &mut Env) {
        self.backlog.purge(env);
    }

    pub fn replay_revive_all(&mut self, held: bool, env: &mut Env) {
        self.backlog.revive_all(held, env);
    }

    /// Sets a message aside again whose dead-lettering a restart interrupted.
    pub fn replay_death(&mut self, entry: StoredEntry, reason: Reason) {
        if self.kind.dead_letters().is_some()
            && let Some(taken) = self.replay_take(entry)
            && let Some(dead_letters) = self.kind.dead_letters_mut()
        {
            dead_letters.restore(taken.position, reason);
        }
    }

    /// Forgets a message whose record in the journal is damaged. Returns 0 if it had left anyway.
    pub fn replay_damaged(&mut self, entry: StoredEntry, env: &mut Env) -> u64 {
        let Some(taken) = self.replay_take(entry) else { return 0 };
        self.backlog.settle(taken.position, env);
        self.counts.add_damaged(1)
    }

    /// Starts the clocks of a queue that has been recovered. Damage may have taken the policy for which
    /// messages were set aside.
    pub fn finish_replay(&mut self, env: &mut Env) {
        if let Some(stream) = self.kind.stream_mut() {
            return stream.finish_replay(&mut self.backlog);
        }
        self.renew_lease(env);
        expiry::read_pages_at_changes(&mut self.backlog, env);
        if self.kind.features().is_none_or(|it| it.retry.is_none()) {
            self.backlog.revive_all(false, env);
        }
        if self.kind.dead_letters().is_none() {
            self.backlog.revive_all(true, env);
        }
    }

    /// Deliveries do not wait for the disk, so after a crash any message may have been out.
    pub fn note_crash(&mut self, env: &mut Env) {
        self.backlog.pages.values_mut().for_each(|page| page.may_be_redelivered = true);
        self.backlog.change_lists(Changes { may_be_redelivered: true, ..Changes::default() }, env);
    }
}
