//! Moving a backlog's pages out of memory and into lists, and bringing them back.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use super::Backlog;
use super::lanes::lane_start;
use super::page::Page;
use super::page_list::PageList;
use super::totals::Totals;
use crate::blob::Extent;
use crate::marks::Mark;
use crate::queue::delivery::Position;
use crate::queue::env::{Env, PageKey, PageRequest};
use crate::steps;
use crate::store::{Changes, Entry, EntryKind, PageRead, WriteFor};
use crate::wire::Field;

/// See [`PageList::grace`].
const GRACE_SWEEPS: u8 = 16;

/// Bringing pages in.
impl Backlog {
    /// The list that covers `position`, if any does.
    #[inline]
    pub fn list_at(&self, position: u64) -> Option<(PageKey, &PageList)> {
        let (&key, list) = self.lists.range(..=position).next_back()?;
        (position < list.end()).then_some((key, list))
    }

    /// Takes the entry at `position` out of its list, if it is in one. That of a page becomes the
    /// page. That of a stored list becomes a list of its own, which is returned to be read.
    pub fn open(&mut self, position: u64, env: &mut Env) -> Option<(PageKey, Extent)> {
        let (key, list) = self.list_at(position)?;
        if let [[], own, []] = list.split(position)
            && let Some((entry @ Entry { kind: EntryKind::List(_), .. }, _)) =
                Entry::all_in(own).next()
        {
            return Some((key, entry.extent));
        }
        let list = self.remove_list(key);
        let [before, own, after] = list.split(position);
        self.add_list(before, env);
        self.add_list(after, env).into_iter().for_each(|it| it.grace = list.grace);
        let (entry, _) = Entry::all_in(own).next().expect("a list is well formed");
        if let EntryKind::List(_) = entry.kind {
            self.add_list(own, env);
            return Some((entry.first, entry.extent));
        }
        let page = Page::of_entry(&entry, self.is_delayed, &env.memory.meter);
        let page = page.expect("a list is checked when it is read");
        self.reindex(entry.first, Totals::NONE, page.totals());
        self.pages.insert(entry.first, Box::new(page));
        None
    }

    /// As [`open`](Self::open), and asks for a list that must be read. Says whether none must.
    pub fn open_or_want(&mut self, position: u64, env: &mut Env) -> bool {
        let Some((key, extent)) = self.open(position, env) else { return true };
        let list = self.lists.get_mut(&key).expect("the list exists");
        if !core::mem::replace(&mut list.is_wanted, true) {
            env.page_requests.push(PageRequest { queue: env.id, key, extent });
            self.forget_expiry(key);
        }
        false
    }

    /// Asks for the page of `position`, whose message is not in memory, unless it is on its way.
    pub fn want(&mut self, position: Position, env: &mut Env) {
        if !self.open_or_want(position.0, env) {
            return;
        }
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
        self.forget_expiry(key);
    }

    /// Whether the page or list with this key is being read.
    #[inline]
    pub fn is_wanted(&self, key: PageKey) -> bool {
        self.pages.get(&key).map_or_else(|| self.lists[&key].is_wanted, |page| page.is_wanted())
    }

    /// Whether there is a ready message, and it is not on its way from the disk.
    #[inline]
    pub fn has_available_head(&self) -> bool {
        self.ready_pages.first().is_some_and(|&key| !self.is_wanted(key))
    }

    /// Whether a message is in memory, or else has not been asked for yet.
    pub fn is_available(&self, position: Position) -> bool {
        !self.is_wanted(self.key_of(position))
    }

    /// The pages from `from` on that consumers will need next. The last may be a list.
    pub fn window(
        &self,
        from: PageKey,
        pages: usize,
        page_bytes: usize,
    ) -> impl Iterator<Item = PageKey> {
        let mut room_bytes = pages * page_bytes;
        self.ready_pages.range(from..).copied().take(pages).take_while(move |key| {
            let had_room = room_bytes > 0;
            let size_bytes = |page: &Page| page.extent().map_or(0, |extent| extent.len as usize);
            room_bytes =
                self.pages.get(key).map_or(0, |it| room_bytes.saturating_sub(size_bytes(it)));
            had_room
        })
    }

    #[inline]
    fn is_all_resident(&self) -> bool {
        self.resident_pages.len() == self.pages.len() && self.lists.is_empty()
    }

    #[inline]
    pub fn read_ahead(&mut self, env: &mut Env) {
        if !self.is_all_resident() {
            self.read_ahead_from(0, env.memory.window_pages_among(1), env);
        }
    }

    pub fn read_ahead_from(&mut self, from: PageKey, pages: usize, env: &mut Env) {
        if self.is_all_resident() || env.memory.is_tight(env.log) {
            return;
        }
        loop {
            let is_missing =
                |key: &PageKey| !self.resident_pages.contains(key) && !self.is_wanted(*key);
            let Some(key) = self.window(from, pages, env.memory.page_bytes).find(is_missing) else {
                return;
            };
            self.want(self.head_of(key), env);
        }
    }

    /// The positions that the page or list with this key covers.
    pub fn span_of(&self, key: PageKey) -> Range<u64> {
        let page_end = self.pages.get(&key).map(|page| key + page.slots.len() as u64);
        key..page_end.unwrap_or_else(|| self.lists[&key].end())
    }

    /// Whether the list with this key waits for a read of `extent`.
    pub fn has_list_at(&self, key: PageKey, extent: Extent) -> bool {
        let list = self.lists.get(&key).filter(|list| list.is_wanted);
        list.is_some_and(|list| list.entries().any(|entry| entry.extent == extent))
    }

    /// Puts what was read in the place of the stored list with this key. If that is damaged, the list
    /// is left to be read from its mirror. Returns how many messages are lost for want of one.
    pub fn load_list(&mut self, key: PageKey, read: &PageRead, env: &mut Env) -> u64 {
        let (list, is_durable) = (self.remove_list(key), self.stored_id.is_some());
        let entry = list.entries().next().expect("a list has entries");
        let EntryKind::List(details) = entry.kind else { unreachable!("only a list is read") };
        match read {
            PageRead::Intact(blob) if PageList::is_sound(blob.bytes(), key..entry.end()) => {
                env.log.lists.note_read(entry.extent, blob.bytes(), is_durable);
                if entry.changes.is_recovered {
                    env.log.lists.note_recovered(env.id, blob.bytes());
                }
                let entries = PageList::changed(blob.bytes(), entry.changes, is_durable, env.log);
                self.add_list(&entries, env).into_iter().for_each(|it| it.grace = GRACE_SWEEPS);
            }
            _ if details.mirror == entry.extent => return entry.count(),
            _ => {
                Mark::ListMirrorRead.hit();
                let mut entries = Vec::new();
                Entry { extent: details.mirror, ..entry }.encode(&mut entries);
                self.add_list(&entries, env);
                if !env.log.is_replaying() {
                    self.open_or_want(key, env);
                }
            }
        }
        0
    }
}

/// Moving pages out.
impl Backlog {
    /// Returns how many bytes it had to write.
    pub fn page_out(&mut self, key: PageKey, env: &mut Env) -> usize {
        let page = self.pages.get_mut(&key).expect("a resident page exists");
        let Some(store) = env.log.store_mut() else {
            page.compact(&env.memory.meter);
            return 0;
        };
        let is_durable = self.stored_id.is_some() && page.slots.persistent().count > 0;
        let purpose = if is_durable { WriteFor::DurableMemory } else { WriteFor::Memory };
        let written_bytes = page.store(store, purpose, &env.memory.meter);
        page.evict();
        self.resident_pages.remove(&key);
        written_bytes
    }

    /// Whether expiry looks at a position after the start of these, as it does at a lane's head.
    fn has_ttl_change_within(&self, start: u64, end: u64) -> bool {
        let later = self.ttl_changes.partition_point(|&change| change <= start);
        self.ttl_changes.get(later).is_some_and(|&change| change < end)
    }

    /// Whether the entry of a page could take its place.
    pub fn may_list(&self, key: PageKey, page: &Page) -> bool {
        page.is_idle() && !self.has_ttl_change_within(key, key + page.slots.len() as u64)
    }

    /// Replaces a page by its entry, unless it is in use.
    pub fn move_to_list(&mut self, key: PageKey, env: &mut Env) {
        if !self.may_list(key, &self.pages[&key]) {
            return;
        }
        let page = self.pages.remove(&key).expect("the page exists");
        self.reindex(key, page.totals(), Totals::NONE);
        let is_durable = self.stored_id.is_some() && page.slots.persistent().count > 0;
        if let Some(store) = env.log.store_mut().filter(|_| is_durable && page.slots.is_changed()) {
            store.note_durable_page(page.index_bytes());
        }
        let mut entry = Vec::new();
        page.encode_entry(key, &mut entry);
        match self.list_before(key) {
            Some(before) => self.append_to_list(before, &entry, env),
            None => _ = self.add_list(&entry, env),
        }
    }

    /// Joins neighbouring lists other than those that `stay`, and shortens the long ones.
    pub fn join_lists(&mut self, stay: &BTreeSet<PageKey>, env: &mut Env) {
        steps::count(self.lists.len());
        for key in self.lists.keys().copied().collect::<Vec<_>>() {
            let list = self.lists.get_mut(&key).expect("only an earlier list takes this one");
            list.grace = list.grace.saturating_sub(1);
            if list.grace > 0 || list.is_wanted || stay.contains(&key) {
                continue;
            } else if let Some(before) = self.list_before(key).filter(|it| !stay.contains(it)) {
                let list = self.remove_list(key);
                self.append_to_list(before, list.bytes(), env);
            } else if self.lists[&key].bytes().len() > env.memory.max_list_bytes() {
                self.append_to_list(key, &[], env);
            }
        }
    }

    /// Adds a new list to the one before it, unless that is long already. It writes nothing.
    pub fn join_last_list(&mut self, key: PageKey, env: &mut Env) {
        let is_short = |it: &PageKey| self.lists[it].bytes().len() < env.memory.max_list_bytes();
        if let Some(before) = self.list_before(key).filter(is_short) {
            let list = self.remove_list(key);
            self.append_to_list(before, list.bytes(), env);
        }
    }

    /// The list that could take an entry which starts at `key`.
    fn list_before(&self, key: PageKey) -> Option<PageKey> {
        let (&before, list) = self.lists.range(lane_start(key)..key).next_back()?;
        let is_free = list.grace == 0 && !list.is_wanted;
        let is_next = self.pages.range(before..key).next().is_none();
        (is_free && is_next && !self.has_ttl_change_within(before, key + 1)).then_some(before)
    }

    fn append_to_list(&mut self, key: PageKey, entries: &[u8], env: &mut Env) {
        let list = self.lists.get_mut(&key).expect("the list exists");
        let before = list.totals();
        list.append(entries);
        list.shorten(env.memory.max_list_bytes(), self.stored_id.is_some(), env.log);
        let after = list.totals();
        self.reindex(key, before, after);
    }

    /// Makes a list of `entries`, unless there are none.
    pub fn add_list(&mut self, entries: &[u8], env: &Env) -> Option<&mut PageList> {
        let key = Entry::all_in(entries).next()?.0.first;
        let list = PageList::new(entries, &env.memory.list_meter);
        self.reindex(key, Totals::NONE, list.totals());
        Some(self.lists.entry(key).or_insert(Box::new(list)))
    }

    /// Forgets the first entry of the list with this key.
    pub fn drop_first_entry(&mut self, key: u64, env: &mut Env) {
        let list = self.remove_list(key);
        let (entry, size_bytes) = Entry::all_in(list.bytes()).next().expect("a list has entries");
        env.log.lists.discard(&entry, self.stored_id.is_some());
        self.add_list(&list.bytes()[size_bytes..], env)
            .into_iter()
            .for_each(|it| it.grace = list.grace);
    }

    fn remove_list(&mut self, key: PageKey) -> Box<PageList> {
        let list = self.lists.remove(&key).expect("the list exists");
        self.reindex(key, list.totals(), Totals::NONE);
        list
    }

    /// Applies to every list what has happened to all of the queue's messages.
    pub fn change_lists(&mut self, changes: Changes, env: &mut Env) {
        for key in self.lists.keys().copied().collect::<Vec<_>>() {
            let old = self.remove_list(key);
            let entries =
                PageList::changed(old.bytes(), changes, self.stored_id.is_some(), env.log);
            self.add_list(&entries, env).into_iter().for_each(|it| it.is_wanted = old.is_wanted);
        }
    }

    /// Forgets every list, with its messages.
    pub fn discard_lists(&mut self, env: &mut Env) {
        while let Some((&key, _)) = self.lists.first_key_value() {
            steps::count(1);
            for entry in self.remove_list(key).entries() {
                env.log.lists.discard(&entry, self.stored_id.is_some());
            }
        }
    }
}
