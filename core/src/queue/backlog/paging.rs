//! Bringing a backlog's pages into memory, and moving them out.

use alloc::vec::Vec;

use super::Backlog;
use crate::queue::delivery::Position;
use crate::queue::env::{Env, PageKey, PageRequest};

/// How many pages from the head on are kept in memory for consumers, if they are of normal size.
pub const WINDOW_PAGES: usize = 8;

impl Backlog {
    /// Asks for the page of `position`, whose message is not in memory, unless it is on its way.
    pub fn want(&mut self, position: Position, env: &mut Env) {
        let key = self.page(position).0;
        let page = self.pages.get_mut(&key).expect("the page exists");
        // The message was damaged while it was unacked. Reading its page again counts the loss.
        if page.has_empty_places() && self.resident_pages.remove(&key) {
            page.evict();
        }
        env.page_requests.extend(page.want().map(|extent| PageRequest {
            queue: env.id,
            key,
            extent,
        }));
    }

    /// Whether there is a ready message, and it is not on its way from the disk.
    #[inline]
    pub fn has_available_head(&self) -> bool {
        self.ready_pages.first().is_some_and(|key| !self.pages[key].is_wanted())
    }

    /// Whether a message is in memory, or else has not been asked for yet.
    pub fn is_available(&self, position: Position) -> bool {
        !self.page(position).1.is_wanted()
    }

    /// The pages that consumers will need next.
    pub fn window(&self, page_bytes: usize) -> impl Iterator<Item = PageKey> {
        let mut room_bytes = WINDOW_PAGES * page_bytes;
        self.ready_pages.iter().copied().take(WINDOW_PAGES).take_while(move |key| {
            let had_room = room_bytes > 0;
            let size_bytes = self.pages[key].extent().map_or(0, |extent| extent.len as usize);
            room_bytes = room_bytes.saturating_sub(size_bytes);
            had_room
        })
    }

    pub fn read_ahead(&mut self, env: &mut Env) {
        if self.resident_pages.len() < self.pages.len() && !env.memory.is_tight(env.log) {
            for key in self.window(env.memory.page_bytes).collect::<Vec<_>>() {
                if !self.resident_pages.contains(&key) {
                    self.want(Position(key), env);
                }
            }
        }
    }

    pub fn page_out(&mut self, key: PageKey, env: &mut Env) {
        let page = self.pages.get_mut(&key).expect("a resident page exists");
        let Some(store) = env.log.store_mut() else { return page.compact(&env.memory.meter) };
        page.store(store, self.stored_id.is_some(), &env.memory.meter);
        page.evict();
        self.resident_pages.remove(&key);
    }
}
