//! Which of a queue's pages stay in memory, and taking in those that have been read.

use alloc::vec::Vec;

use super::Queue;
use super::backlog::{Page, WINDOW_PAGES};
use super::delivery::Position;
use super::env::{Env, PageKey};
use crate::blob::Extent;
use crate::store::PageRead;

/// Delayed messages that are due within this time stay in memory if there is room.
const DUE_SOON_MS: u64 = 10_000;

/// How hard to push pages out of memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// Keep the two ends.
    Gentle,
    /// Keep only what is about to be delivered.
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

impl Queue {
    /// Moves pages to the disk. Without one, it drops the settled messages that pages still hold.
    pub fn page_out(&mut self, pressure: Pressure, env: &mut Env) {
        let window = match pressure {
            Pressure::Gentle if self.consumer_count() > 0 => WINDOW_PAGES,
            Pressure::Gentle => 1,
            Pressure::Hard => (self.next_work_ms() <= env.now_ms).into(),
        };
        let mut window: Vec<_> = self.backlog.window(env.memory.page_bytes).take(window).collect();
        let dead_letter = self.kind.dead_letters().and_then(|it| it.next());
        window.extend(dead_letter.map(|(position, _)| self.backlog.page(position).0));
        let soon_ms = env.now_ms + if pressure == Pressure::Gentle { DUE_SOON_MS } else { 0 };
        let schedule = self.kind.schedule();
        let due_ms = |key: &PageKey| schedule?.bound(*key);
        let first_due = schedule.and_then(|it| it.first());
        let is_due = |key: &PageKey| {
            due_ms(key).is_some_and(|due_ms| due_ms <= soon_ms)
                && (pressure == Pressure::Gentle || first_due == Some(*key))
        };
        let backlog = &mut self.backlog;
        let is_tail = |key: &PageKey| {
            let page = &backlog.pages[key];
            page.is_filling(env.memory.page_bytes) && backlog.is_tail(key + page.slots.len() as u64)
        };
        let stays = |key| {
            window.contains(key) || is_due(key) || (pressure == Pressure::Gentle && is_tail(key))
        };
        let leaving: Vec<_> =
            backlog.resident_pages.iter().filter(|key| !stays(*key)).copied().collect();
        for key in leaving {
            backlog.page_out(key, env);
        }
    }

    /// Each page that is on disk.
    pub fn extents(&self) -> impl Iterator<Item = (PageKey, Extent)> {
        self.backlog.pages.iter().filter_map(|(&key, page)| Some((key, page.extent()?)))
    }

    pub fn has_page_at(&self, key: PageKey, extent: Extent) -> bool {
        self.backlog.pages.get(&key).is_some_and(|page| page.extent() == Some(extent))
    }

    /// Takes the result of reading a page's extent. The page moves if that is damaged or its file is
    /// being emptied, and stays in memory only if it was wanted there.
    pub fn page_arrived(&mut self, key: PageKey, read: &PageRead, env: &mut Env) -> Arrival {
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
                Some(store) if stays => page.store(store, false, &env.memory.meter),
                _ => backlog.page_out(key, env),
            }
        }
        Arrival { lost, is_well_formed }
    }

    /// Forgets the damaged messages of a page that are dead or in back-off, and says how many they
    /// were. An unacked one is not lost yet, since its consumer has it: its empty place stays, and
    /// counts as a loss only if the message is needed again.
    fn forget_set_aside_in(&mut self, key: PageKey, env: &mut Env) -> u64 {
        let mut count = 0;
        let mut stays = |position: Position| {
            let is_lost =
                self.backlog.page(position).0 == key && self.backlog.delivery(position).is_none();
            if is_lost {
                self.backlog.settle(position, env);
                count += 1;
            }
            !is_lost
        };
        self.kind.dead_letters_mut().into_iter().for_each(|it| it.retain(&mut stays));
        self.kind.retry_mut().into_iter().for_each(|it| it.retain(&mut stays));
        count
    }
}
