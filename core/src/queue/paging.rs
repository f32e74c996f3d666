//! Which of a queue's pages are in memory: reading ahead, and writing out the middle.

use alloc::vec::Vec;

use super::backlog::{Backlog, Position};
use super::env::{Env, PageKey};
use super::{Queue, page::Page};
use crate::blob::Extent;
use crate::store::PageRead;

/// How many pages from the head on are kept in memory for consumers, if they are of normal size.
const WINDOW_PAGES: usize = 8;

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

impl Backlog {
    /// Asks for the page of `position`, whose message is not in memory, unless it is on its way.
    pub(super) fn want(&mut self, position: Position, env: &mut Env) {
        let key = self.page(position).0;
        let page = self.pages.get_mut(&key).expect("the page exists");
        // The message was damaged while it was unacked. Reading its page again counts the loss.
        if page.has_empty_places() && self.resident_pages.remove(&key) {
            page.evict();
        }
        env.wanted.extend(page.want().map(|extent| (key, extent)));
    }

    /// Whether there is a ready message, and it is not on its way from the disk.
    #[inline]
    pub(super) fn has_head_at_hand(&self) -> bool {
        self.ready_pages.first().is_some_and(|key| !self.pages[key].is_wanted())
    }

    /// The pages that consumers will need next.
    fn window(&self, page_bytes: usize) -> impl Iterator<Item = PageKey> {
        let mut room_bytes = WINDOW_PAGES * page_bytes;
        self.ready_pages.iter().copied().take(WINDOW_PAGES).take_while(move |key| {
            let had_room = room_bytes > 0;
            let size_bytes = self.pages[key].extent().map_or(0, |extent| extent.len as usize);
            room_bytes = room_bytes.saturating_sub(size_bytes);
            had_room
        })
    }

    pub(super) fn read_ahead(&mut self, env: &mut Env) {
        if self.resident_pages.len() < self.pages.len() && !env.is_tight() {
            for key in self.window(env.page_bytes).collect::<Vec<_>>() {
                if !self.resident_pages.contains(&key) {
                    self.want(Position(key), env);
                }
            }
        }
    }

    fn page_out(&mut self, key: PageKey, env: &mut Env) {
        let page = self.pages.get_mut(&key).expect("a resident page exists");
        let Some(store) = &mut env.store else { return page.thin(&env.meter) };
        page.store(store, self.stored_id.is_some(), &env.meter);
        page.evict();
        self.resident_pages.remove(&key);
    }
}

impl Queue {
    /// Moves pages to the disk. Without one, it drops the settled messages that pages still hold.
    pub fn page_out(&mut self, pressure: Pressure, env: &mut Env) {
        let window = match pressure {
            Pressure::Gentle if self.consumer_count() > 0 => WINDOW_PAGES,
            Pressure::Gentle => 1,
            Pressure::Hard => (self.next_work_ms() <= env.now_ms).into(),
        };
        let mut window: Vec<_> = self.backlog.window(env.page_bytes).take(window).collect();
        let features = self.features.as_deref();
        let dead_letter = features.and_then(|it| it.dead_letters.as_ref()?.next());
        window.extend(dead_letter.map(|(position, _)| self.backlog.page(position).0));
        let soon_ms = env.now_ms + if pressure == Pressure::Gentle { DUE_SOON_MS } else { 0 };
        let due_ms = |key: &PageKey| features.and_then(|it| it.schedule.as_ref()?.bound(*key));
        let first_due = features.and_then(|it| it.schedule.as_ref()?.first());
        let is_due = |key: &PageKey| {
            due_ms(key).is_some_and(|due_ms| due_ms <= soon_ms)
                && (pressure == Pressure::Gentle || first_due == Some(*key))
        };
        let backlog = &mut self.backlog;
        let is_tail = |key: &PageKey| {
            let page = &backlog.pages[key];
            page.is_filling(env.page_bytes) && backlog.is_tail(key + page.slots.len() as u64)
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
                    PageRead::Sound(blob) => page.load(blob.clone()),
                    PageRead::Bad(read) => page.salvage(read, &env.meter),
                };
                (stays, is_well_formed, page.has_empty_places())
            });
        let mut lost = 0;
        if has_empty_places {
            let lost_ready = was_ready.saturating_sub(self.backlog.ready.count);
            let lost_set_aside = self.forget_set_aside_in(key, env);
            lost = self.note_damaged(lost_ready + lost_set_aside);
        }
        let backlog = &mut self.backlog;
        if let Some(page) = backlog.pages.get_mut(&key) {
            backlog.resident_pages.insert(key);
            match &mut env.store {
                Some(store) if stays => page.store(store, false, &env.meter),
                _ => backlog.page_out(key, env),
            }
        }
        Arrival { lost, is_well_formed }
    }
}
