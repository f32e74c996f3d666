//! All of one queue's messages, ready and unacked, in delivery order.
//!
//! A message keeps its [`Position`] from publish to settlement, and stays in its page while it is
//! unacked. So a requeue is a change of state: it moves nothing and cannot change the order.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::mem;

use super::page::Page;
use crate::memory::Meter;
use crate::message::Message;

/// A message's place in its queue. It is never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u64);

/// The message that is next in line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delivery<'a> {
    pub position: Position,
    pub message: Message<'a>,
    pub redelivered: bool,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Keyed by the position of each page's first message.
    pages: BTreeMap<u64, Box<Page>>,
    /// The keys of the pages that have a ready message.
    ready_pages: BTreeSet<u64>,
    next_position: u64,
    ready: u64,
    unacked: u64,
}

impl Backlog {
    pub fn ready(&self) -> u64 {
        self.ready
    }

    pub fn unacked(&self) -> u64 {
        self.unacked
    }

    #[inline]
    pub fn push(&mut self, message: Message, page_bytes: usize, meter: &Meter) {
        let position = self.next_position;
        self.next_position += 1;
        self.ready += 1;
        if let Some((&first, page)) = self.pages.iter_mut().next_back()
            && first + page.len() as u64 == position
            && page.accepts(message, page_bytes)
        {
            if !page.has_ready() {
                self.ready_pages.insert(first);
            }
            page.push(message);
        } else {
            self.pages.insert(position, Box::new(Page::new(message, meter)));
            self.ready_pages.insert(position);
        }
    }

    #[inline]
    pub fn head(&self) -> Option<Delivery<'_>> {
        let first = self.ready_pages.first()?;
        let page = &self.pages[first];
        let (index, returns) = page.head();
        let position = Position(first + index as u64);
        Some(Delivery { position, message: page.message(index), redelivered: returns > 0 })
    }

    /// Makes the message that [`head`](Self::head) gave unacked.
    #[inline]
    pub fn take_head(&mut self) {
        let first = self.ready_pages.first().expect("there is a head");
        let page = self.pages.get_mut(first).expect("a ready page exists");
        page.take_head();
        if !page.has_ready() {
            self.ready_pages.pop_first();
        }
        self.ready -= 1;
        self.unacked += 1;
    }

    #[inline]
    pub fn settle(&mut self, position: Position) {
        let (first, page) = page_at(&mut self.pages, position);
        page.settle((position.0 - first) as usize);
        if page.is_spent() {
            self.pages.remove(&first);
        }
        self.unacked -= 1;
    }

    #[inline]
    pub fn requeue(&mut self, position: Position) {
        let (first, page) = page_at(&mut self.pages, position);
        if !page.has_ready() {
            self.ready_pages.insert(first);
        }
        page.requeue((position.0 - first) as usize);
        self.unacked -= 1;
        self.ready += 1;
    }

    /// Forgets the ready messages, and says how many they were.
    pub fn purge(&mut self) -> u64 {
        for first in mem::take(&mut self.ready_pages) {
            let page = self.pages.get_mut(&first).expect("a ready page exists");
            page.purge();
            if page.is_spent() {
                self.pages.remove(&first);
            }
        }
        mem::take(&mut self.ready)
    }
}

#[inline]
fn page_at(pages: &mut BTreeMap<u64, Box<Page>>, position: Position) -> (u64, &mut Page) {
    let found = pages.range_mut(..=position.0).next_back();
    let (&first, page) = found.expect("an unacked message keeps its page");
    (first, page)
}
