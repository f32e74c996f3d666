//! The entries of consecutive pages of one lane that are on disk and that nobody is using.
//!
//! An entry takes some 30 bytes. When a list grows long, a run of its entries is written out, and one
//! entry takes their place. So memory stays the same whatever the backlog.

use alloc::vec::Vec;
use core::ops::Range;

use super::lanes::lane_start;
use super::page::Page;
use super::totals::Totals;
use crate::blob::Extent;
use crate::log::Log;
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::steps;
use crate::store::{Changes, Entry, EntryKind, FileRanges, ListDetails, NEVER};
use crate::tally::Amount;
use crate::wire::Field;

/// What a list costs in the maps of its queue and in the allocator, roughly.
const OVERHEAD_BYTES: usize = 80;
/// The entry of a stored list is no larger, so writing out anything larger is a gain.
const LIST_ENTRY_BYTES: usize = 96;

#[derive(Debug)]
pub(crate) struct PageList {
    /// Never empty, once the list is in a backlog.
    entries: Vec<u8>,
    /// The position after its last entry.
    end: u64,
    /// The start of the first entry with a ready message, and that message's deadline or a time no
    /// later.
    head: u64,
    head_deadline: u64,
    totals: Totals,
    /// Its only entry is a stored list, which is being read.
    pub is_wanted: bool,
    /// It has just been read, and is left as it is by so many sweeps, for whoever asked for it.
    pub grace: u8,
    charge: Charge,
}

impl PageList {
    /// `entries` must be in order, and [sound](Self::is_sound) if they come from a disk.
    pub fn new(entries: &[u8], meter: &Meter) -> Self {
        let mut list = Self {
            entries: Vec::new(),
            end: 0,
            head: 0,
            head_deadline: NEVER,
            totals: Totals::NONE,
            is_wanted: false,
            grace: 0,
            charge: meter.charge(0),
        };
        list.append(entries);
        list
    }

    /// Whether `entries` are well formed, in order, and within `positions` and one lane.
    pub fn is_sound(entries: &[u8], positions: Range<u64>) -> bool {
        let (mut end, mut size_bytes, meter) = (positions.start, 0, Meter::default());
        let are_all_sound = Entry::all_in(entries).all(|(entry, entry_bytes)| {
            size_bytes += entry_bytes;
            core::mem::replace(&mut end, entry.end()) <= entry.first
                && lane_start(entry.first) == lane_start(positions.start)
                && (entry.level() > 0 || Page::of_entry(&entry, false, &meter).is_some())
                && (entry.level() > 0) == matches!(entry.kind, EntryKind::List(_))
        });
        are_all_sound && size_bytes == entries.len() && end <= positions.end
    }

    /// `entries` with `changes` applied. Those that this leaves empty are discarded.
    pub fn changed(entries: &[u8], changes: Changes, is_durable: bool, log: &mut Log) -> Vec<u8> {
        let mut changed = Vec::with_capacity(entries.len());
        for (mut entry, _) in Entry::all_in(entries) {
            entry.apply(changes);
            match entry.count() {
                0 => log.lists.discard(&entry, is_durable),
                _ => entry.encode(&mut changed),
            }
        }
        changed
    }

    pub fn bytes(&self) -> &[u8] {
        &self.entries
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        Entry::all_in(&self.entries).map(|(entry, _)| entry)
    }

    /// The entries that reach beyond `position`.
    pub fn entries_from(&self, position: u64) -> impl Iterator<Item = Entry<'_>> {
        self.entries().skip_while(move |entry| entry.end() <= position)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// A time no later than the deadline of the first ready message from `position` on.
    pub fn deadline(&self, position: u64) -> u64 {
        if position <= self.head {
            return self.head_deadline;
        }
        self.entries_from(position).next().map_or(NEVER, |entry| match entry.first < position {
            true => entry.earliest,
            false => entry.head_deadline,
        })
    }

    /// Adds entries that come after its own.
    pub fn append(&mut self, entries: &[u8]) {
        steps::count(1);
        for (entry, _) in Entry::all_in(entries) {
            let totals = &mut self.totals;
            if totals.ready.count == 0 {
                (self.head, self.head_deadline) = (entry.first, entry.head_deadline);
            }
            totals.ready += entry.ready.all;
            totals.back_off += entry.back_off.all.count;
            totals.held += entry.held.all.count;
            totals.wake_ms = totals.wake_ms.min(entry.wake_ms);
            self.end = entry.end();
        }
        self.entries.reserve_exact(entries.len());
        self.entries.extend_from_slice(entries);
        self.recharge();
    }

    /// The entries before the first that reaches beyond `position`, that one, and those after it.
    pub fn split(&self, position: u64) -> [&[u8]; 3] {
        let mut start = 0;
        for (entry, size_bytes) in Entry::all_in(&self.entries) {
            if entry.end() > position {
                let (before, rest) = self.entries.split_at(start);
                return [before, &rest[..size_bytes], &rest[size_bytes..]];
            }
            start += size_bytes;
        }
        unreachable!("the list reaches beyond the position")
    }

    /// Writes out runs of entries until it has `max_bytes` at most, or no more can go.
    pub fn shorten(&mut self, max_bytes: usize, is_durable: bool, log: &mut Log) {
        while self.entries.len() > max_bytes
            && let Some(run) = self.run_to_store()
            && let Some((store, lists)) = log.store_and_lists()
        {
            Mark::ListStored.hit();
            steps::count(1);
            let entries = &self.entries[run.clone()];
            lists.note_written(entries, is_durable);
            let entry = entry_of_list(entries, store.write_list(entries));
            self.entries.splice(run, entry);
            self.entries.shrink_to_fit();
            // The head may now be in the stored list, which is known only by its start.
            let head = self.entries().find(|it| it.ready.all.count > 0).map(|it| it.first);
            self.head = head.unwrap_or(self.head);
            self.recharge();
        }
    }

    /// The longest run of entries of one level, which keeps the tree of lists balanced. Failing that,
    /// the two lowest neighbours.
    fn run_to_store(&self) -> Option<Range<usize>> {
        let mut end = 0;
        let spans: Vec<_> = Entry::all_in(&self.entries)
            .map(|(entry, size_bytes)| {
                end += size_bytes;
                (entry.level(), end - size_bytes..end)
            })
            .collect();
        let joined = |run: &[(u8, Range<usize>)]| run[0].1.start..run[run.len() - 1].1.end;
        let is_gain = |run: &&[(u8, Range<usize>)]| {
            run.len() > 1 || (run[0].0 == 0 && run[0].1.len() > LIST_ENTRY_BYTES)
        };
        let runs = spans.chunk_by(|a, b| a.0 == b.0).filter(is_gain).map(joined);
        runs.max_by_key(Range::len)
            .or_else(|| spans.windows(2).min_by_key(|two| two[0].0.max(two[1].0)).map(joined))
    }

    fn recharge(&mut self) {
        self.charge.set(size_of::<Self>() + OVERHEAD_BYTES + self.entries.capacity());
    }
}

/// The entry that stands for `entries`, which lie at these two extents.
fn entry_of_list(entries: &[u8], [extent, mirror]: [Extent; 2]) -> Vec<u8> {
    let mut details = ListDetails { level: 1, mirror, files: FileRanges::NONE };
    let mut all = Entry::all_in(entries).map(|(entry, _)| entry).peekable();
    let mut sum = Entry {
        first: all.peek().expect("a list has entries").first,
        len: 0,
        ready: Amount::default(),
        back_off: Amount::default(),
        held: Amount::default(),
        earliest: NEVER,
        head_deadline: NEVER,
        wake_ms: NEVER,
        changes: Changes::default(),
        extent,
        kind: EntryKind::List(details),
    };
    for entry in all {
        if sum.ready.all.count == 0 {
            sum.head_deadline = entry.head_deadline;
        }
        sum.len = entry.end() - sum.first;
        sum.ready += entry.ready;
        sum.back_off += entry.back_off;
        sum.held += entry.held;
        sum.earliest = sum.earliest.min(entry.earliest);
        sum.wake_ms = sum.wake_ms.min(entry.wake_ms);
        details.level = details.level.max(entry.level().saturating_add(1));
        details.files = details.files.join(entry.files());
    }
    let mut bytes = Vec::new();
    Entry { kind: EntryKind::List(details), ..sum }.encode(&mut bytes);
    bytes
}
