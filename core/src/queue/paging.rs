//! Which of a queue's pages stay in memory, and taking in those that have been read.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::Queue;
use super::backlog::{Page, State};
use super::delivery::Position;
use super::env::{Env, PageKey};
use super::kind::QueueKind;
use crate::blob::Extent;
use crate::host::manage::Discard;
use crate::steps;
use crate::store::{EntryKind, PageRead, WriteFor};

/// Delayed messages that are due within this time stay in memory if there is room.
const DUE_SOON_MS: u64 = 10_000;
/// What moving a page out counts for in a budget, and how many of its bytes count for one more.
const PAGE_COST: usize = 64;
const BYTES_PER_COST: usize = 256;

/// How hard to push pages out of memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// Keep the two ends.
    Gentle,
    /// Keep only what is about to be delivered, and the shared page that is filling. Writing that would
    /// make each of its queues begin a new page.
    Tight,
    /// Keep only what is about to be delivered, since someone waits for memory.
    Hard,
}

/// What came of a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Arrival {
    /// How many messages are gone because of damage.
    pub lost: u64,
    /// Whether the bytes that passed their checksums made sense.
    pub is_well_formed: bool,
}

/// How a scan of a queue goes on.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scanned {
    /// With a read of this page.
    Page {
        key: PageKey,
        extent: Extent,
        is_shared: bool,
    },
    /// Once a stored list has been read. The first time, this gives its mirror.
    Reading(Option<Extent>),
    /// With the next step.
    Passed,
    End,
}

impl Queue {
    /// Whether [`page_out`](Self::page_out) may have something to do, now that the queue has changed.
    #[inline]
    pub fn has_pages_or_lists(&self) -> bool {
        !(self.backlog.pages.is_empty() && self.backlog.lists.is_empty())
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        !self.backlog.lists.is_empty() && self.consumer_count() > 0
    }

    /// Whether [`page_out`](Self::page_out) may have more to do later, even if the queue does not change.
    pub fn needs_another_sweep(&self) -> bool {
        !self.backlog.pages.is_empty() || self.backlog.lists.values().any(|list| list.grace > 0)
    }

    /// Moves pages to the disk and into lists, as far as `budget` goes, and says whether it is done.
    /// Without a disk, it drops the settled messages that pages still hold.
    pub fn page_out(&mut self, pressure: Pressure, budget: &mut usize, env: &mut Env) -> bool {
        let needed = self.needed_pages(pressure, env);
        let (backlog, page_bytes) = (&mut self.backlog, env.memory.page_bytes);
        let stays = |key: PageKey, page: &Page| {
            let end = key + page.slots.len() as u64;
            let is_tail = || page.is_filling(page_bytes) && backlog.lanes.tail(key) == end;
            let is_due = || backlog.is_delayed && page.totals().wake_ms <= env.now_ms + DUE_SOON_MS;
            needed.contains(&key)
                || (pressure == Pressure::Gentle && (is_tail() || is_due()))
                || (pressure != Pressure::Hard && page.is_open_shared())
        };
        let may_leave = |key, page: &Page| page.is_resident() || backlog.may_list(key, page);
        let leaving =
            backlog.pages.iter().filter(|&(&key, page)| may_leave(key, page) && !stays(key, page));
        let leaving: Vec<_> = leaving.map(|(&key, _)| key).collect();
        *budget = budget.saturating_sub(backlog.pages.len() / 16);
        let has_disk = env.log.has_disk();
        for (nth, key) in leaving.into_iter().enumerate() {
            if *budget == 0 && nth > 0 && has_disk {
                return false;
            }
            steps::count(1);
            let is_resident = backlog.pages[&key].is_resident();
            let written_bytes = if is_resident { backlog.page_out(key, env) } else { 0 };
            backlog.move_to_list(key, env);
            *budget = budget.saturating_sub(PAGE_COST + written_bytes / BYTES_PER_COST);
        }
        *budget = budget.saturating_sub(backlog.lists.len());
        backlog.join_lists(&needed, env);
        true
    }

    /// The pages and lists with what is next to be delivered, republished or woken.
    fn needed_pages(&self, pressure: Pressure, env: &Env) -> BTreeSet<PageKey> {
        let window_among = |places| env.memory.window_pages_among(places).max(1);
        if let QueueKind::Stream(stream) = &self.kind {
            let ahead = (pressure == Pressure::Gentle).then(|| window_among(self.consumer_count()));
            return stream.needed_pages(ahead, (&self.backlog, &self.consumers), env);
        }
        let window = match pressure {
            Pressure::Gentle if self.consumer_count() > 0 => window_among(1),
            Pressure::Gentle => 1,
            Pressure::Tight | Pressure::Hard => {
                (self.next_work_ms(env.now_ms) <= env.now_ms).into()
            }
        };
        let backlog = &self.backlog;
        let dead_letter = self.kind.dead_letters().and_then(|it| it.next(backlog));
        let due = backlog.wakes().next().filter(|&(ms, _)| ms <= env.now_ms);
        (backlog.window(0, window, env.memory.page_bytes))
            .chain(dead_letter.map(|(position, _)| backlog.key_of(position)))
            .chain(due.map(|(_, key)| key))
            .collect()
    }

    /// Takes a step towards the next page from `from` on that lies in a file which `is_due` finds in a
    /// range, and moves `from` past what is done.
    pub fn scan(
        &mut self,
        from: &mut u64,
        is_due: impl Fn(RangeInclusive<u64>) -> bool,
        env: &mut Env,
    ) -> Scanned {
        steps::count(1);
        let backlog = &mut self.backlog;
        let next_list = || backlog.lists.range(*from..).next().map(|(&key, list)| (key, &**list));
        let page_key = backlog.pages.range(*from..).next().map(|(&key, _)| key);
        let list = backlog.list_at(*from).or_else(next_list);
        let Some((key, list)) = list.filter(|&(key, _)| page_key.is_none_or(|it| key < it)) else {
            let Some(key) = page_key else { return Scanned::End };
            let page = backlog.pages.get_mut(&key).expect("the page exists");
            *from = key + page.slots.len() as u64;
            let extent = page.extent().filter(|it| is_due(it.file..=it.file));
            page.is_scanned |= extent.is_some();
            let is_shared = page.may_be_shared();
            return extent.map_or(Scanned::Passed, |extent| Scanned::Page {
                key,
                extent,
                is_shared,
            });
        };
        let Some(entry) = list.entries_from(*from).find(|entry| entry.files().each().any(&is_due))
        else {
            *from = list.end();
            backlog.lists.get_mut(&key).expect("the list exists").grace = 0;
            return Scanned::Passed;
        };
        let mirror = match entry.kind {
            EntryKind::List(it) => {
                Some(it.mirror).filter(|&it| !list.is_wanted && it != entry.extent)
            }
            EntryKind::Page(_) => None,
        };
        // Going back to the start of a list could repeat for ever, if sweeps keep making new ones.
        *from = if entry.level() > 0 { entry.first.max(*from) } else { entry.first };
        // A page that was left open until the next step could be put back into a list by then.
        if backlog.open_or_want(*from, env) {
            self.scan(from, is_due, env)
        } else {
            Scanned::Reading(mirror)
        }
    }

    /// Asks for the stored list at `position`, if one is still there.
    pub fn want_list(&mut self, position: u64, env: &mut Env) {
        self.backlog.open_or_want(position, env);
    }

    /// Ends the scan of a page that needs no read, since another queue's has shown it to be intact.
    pub fn skip_scan_of(&mut self, key: PageKey) {
        self.backlog.pages.get_mut(&key).into_iter().for_each(|page| page.is_scanned = false);
    }

    /// Whether the page or list with this key lies at `extent`.
    pub fn has_page_at(&self, key: PageKey, extent: Extent) -> bool {
        self.backlog.pages.get(&key).is_some_and(|page| page.extent() == Some(extent))
            || self.backlog.has_list_at(key, extent)
    }

    /// Takes the result of reading the extent of a page or list. A page moves if that is damaged or its
    /// file is being emptied, and stays in memory only if it was wanted there.
    pub fn page_arrived(&mut self, key: PageKey, read: &PageRead, env: &mut Env) -> Arrival {
        let arrival = self.load(key, read, env);
        if arrival.lost > 0 {
            self.trace_missing(Discard::Damaged, env);
        }
        arrival
    }

    fn load(&mut self, key: PageKey, read: &PageRead, env: &mut Env) -> Arrival {
        steps::count(1);
        if let QueueKind::Stream(stream) = &mut self.kind {
            stream.end_reads(self.backlog.span_of(key), &mut self.consumers);
        }
        if self.backlog.lists.contains_key(&key) {
            let lost = self.counts.add_damaged(self.backlog.load_list(key, read, env));
            return Arrival { lost, is_well_formed: lost == 0 };
        }
        let was_ready = self.backlog.ready.count;
        let (stays, is_well_formed, has_empty_places) =
            self.backlog.change_page(key, |page: &mut Page| {
                let stays = page.end_want() || page.is_resident();
                let is_well_formed = match read {
                    _ if page.is_resident() => true,
                    PageRead::Intact(blob) => page.load(blob.clone()),
                    PageRead::Bad(read) => page.salvage(read, &env.memory.meter),
                };
                (stays, is_well_formed, page.has_empty_places())
            });
        let mut lost = 0;
        if has_empty_places {
            let lost_ready = was_ready.saturating_sub(self.backlog.ready.count);
            let lost_set_aside = self.forget_set_aside_in(key, env);
            lost = self.counts.add_damaged(lost_ready + lost_set_aside);
        }
        let backlog = &mut self.backlog;
        if let Some(page) = backlog.pages.get_mut(&key) {
            backlog.resident_pages.insert(key);
            match env.log.store_mut() {
                Some(store) if stays => _ = page.store(store, WriteFor::Memory, &env.memory.meter),
                _ => _ = backlog.page_out(key, env),
            }
        }
        Arrival { lost, is_well_formed }
    }

    /// Forgets the damaged messages of a page that are dead or in back-off, and says how many they
    /// were. An unacked one is not lost yet, since its consumer has it: its empty place stays, and
    /// counts as a loss only if the message is needed again.
    fn forget_set_aside_in(&mut self, key: PageKey, env: &mut Env) -> u64 {
        let Some(page) = self.backlog.pages.get(&key) else { return 0 };
        let damaged = |state: fn(State) -> bool| {
            let found = (0..page.slots.len())
                .filter(|&at| state(page.slots.state(at)) && page.message(at).is_none());
            found.map(|at| Position(key + at as u64)).collect::<Vec<_>>()
        };
        let mut lost = damaged(|it| matches!(it, State::BackOff | State::Held(_)));
        let taken = damaged(|it| it == State::Taken);
        lost.iter().for_each(|&position| _ = self.backlog.take_set_aside(position));
        if let Some(dead_letters) = self.kind.dead_letters_mut() {
            dead_letters.retain(|position| {
                let is_lost = taken.contains(&position);
                lost.extend(is_lost.then_some(position));
                !is_lost
            });
        }
        lost.iter().for_each(|&position| self.backlog.settle(position, env));
        lost.len() as u64
    }
}
