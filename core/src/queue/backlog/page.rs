//! A run of consecutive messages of one queue. They are in memory, on disk, or both.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;

use super::content::Content;
use super::packing::{Builder, Deadline};
use super::shared_page::{Incoming, Selection};
use super::slots::{MessageInfo, Slots, State};
use super::totals::Totals;
use super::{page_index, slot_runs};
use crate::blob::{Blob, Extent};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::message::Message;
use crate::store::{BadRead, Changes, Entry, EntryKind, NEVER, PageDetails, Store, WriteFor};
use crate::wire::Field;

/// Bounds every scan within a page.
const MAX_MESSAGES: usize = 1024;
/// What a page costs in the maps of its queue and in the allocator, roughly.
const OVERHEAD_BYTES: usize = 112;
/// The least that a page takes while its messages are on disk.
pub(crate) const PAGED_OUT_BYTES: usize = size_of::<Page>() + OVERHEAD_BYTES;

#[derive(Debug)]
pub(crate) struct Page {
    pub slots: Slots,
    content: Option<Content>,
    /// Set if the content is a shared page.
    selection: Option<Box<Selection>>,
    /// Where the messages are on disk, if they are.
    extent: Option<Extent>,
    is_single: bool,
    /// A read has been asked for.
    is_wanted: bool,
    /// A read is under way that moves or verifies it.
    pub is_scanned: bool,
    /// It comes from a checkpoint, so its transient messages are void.
    is_recovered: bool,
    /// Its messages may have been delivered before a crash.
    pub may_be_redelivered: bool,
    /// Damage has emptied the places of messages that were not gone when it was last read.
    has_empty_places: bool,
    /// How many messages the content holds, those that are settled or other queues' included. A
    /// shared page may gain more until it is stored.
    stored_count: u16,
    /// No deadline in the page is earlier.
    earliest: Deadline,
    /// The index and deadline of the head when the page left memory, which saves a read to find
    /// that it is not due.
    evicted_head: Option<(u16, Deadline)>,
    /// In a queue of delayed messages, no ready one is due before this time.
    due_ms: u64,
    /// The indices of those messages, the last to fall due first, if they have been sorted.
    due_order: Vec<u16>,
    charge: Charge,
}

/// Adding and reading messages.
impl Page {
    fn empty(meter: &Meter) -> Self {
        Self {
            slots: Slots::default(),
            content: None,
            selection: None,
            extent: None,
            is_single: false,
            is_wanted: false,
            is_scanned: false,
            is_recovered: false,
            may_be_redelivered: false,
            has_empty_places: false,
            stored_count: 0,
            earliest: NEVER,
            evicted_head: None,
            due_ms: NEVER,
            due_order: Vec::new(),
            charge: meter.charge(0),
        }
    }

    pub fn new(incoming: Incoming, deadline: Deadline, meter: &Meter) -> Self {
        let content = match (incoming.place, incoming.message.shared()) {
            (Some((shared, _)), _) => Content::Shared(shared.clone()),
            (None, Some(blob)) => Content::Single(blob.clone()),
            (None, None) => Content::Open(Builder::default()),
        };
        let mut page = Self {
            is_single: matches!(content, Content::Single(_)),
            selection: incoming.place.map(|_| Box::default()),
            content: Some(content),
            ..Self::empty(meter)
        };
        page.push(0, incoming, deadline);
        page
    }

    /// Whether a message can follow after `gap` empty places.
    #[inline]
    pub fn accepts(&self, gap: u64, incoming: Incoming, page_bytes: usize) -> bool {
        let Incoming { message, place } = incoming;
        let fits = match &self.content {
            Some(Content::Shared(own)) => place.is_some_and(|(shared, _)| own.is(shared)),
            content => {
                let held_bytes = content.as_ref().and_then(Content::packed_bytes);
                held_bytes.is_some_and(|bytes| bytes + message.record().len() <= page_bytes)
                    && message.shared().is_none()
                    && self.selection.is_none()
            }
        };
        fits && gap < (MAX_MESSAGES - self.slots.len()) as u64
            && !(self.is_recovered || self.may_be_redelivered || self.has_empty_places)
    }

    #[inline(always)]
    pub fn push(&mut self, gap: u64, Incoming { message, place }: Incoming, deadline: Deadline) {
        if let Some(Content::Packed(_)) = &self.content {
            self.reopen();
        }
        match (&mut self.content, &mut self.selection, place) {
            (_, Some(selection), Some((_, index))) => {
                (0..gap).for_each(|_| selection.push(0, NEVER));
                selection.push(index, deadline);
            }
            (Some(Content::Open(builder)), ..) => {
                (0..gap).for_each(|_| builder.push(&[], NEVER));
                builder.push(message.record(), deadline);
            }
            _ => {}
        }
        (0..gap).for_each(|_| self.slots.push_gone());
        self.slots.push(MessageInfo::of(message));
        // A snapshot may have stored the shared page with this message in it already.
        self.stored_count = place.map_or(self.stored_count + 1, |(shared, _)| shared.len() as u16);
        self.earliest = self.earliest.min(deadline);
        self.recharge();
    }

    #[cold]
    fn reopen(&mut self) {
        Mark::PageReopened.hit();
        self.content = Some(Content::Open(self.rebuild()));
        self.set_extent(None);
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.slots.ready().count > 0
    }

    pub fn totals(&self) -> Totals {
        Totals {
            ready: self.slots.ready(),
            back_off: self.slots.back_off_count() as u64,
            held: self.slots.held_count() as u64,
            wake_ms: self.slots.back_off_ends_ms().min(self.due_ms),
        }
    }

    /// A message that is not gone, if the page is resident and damage has spared the message.
    #[inline]
    pub fn message(&self, index: usize) -> Option<Message<'_>> {
        let message = self.message_in(self.content.as_ref()?, index);
        Some(message.expect("content is checked when it is read"))
            .filter(|it| !it.record().is_empty())
    }

    /// The ready messages of a resident page from `index` on, each with its index.
    #[inline]
    pub fn ready_from(&self, index: usize) -> impl Iterator<Item = (usize, Message<'_>)> {
        let indices = self.slots.head().max(index)..self.slots.len();
        let ready = indices.filter(|&at| self.slots.state(at) == State::Ready);
        ready.map(|at| (at, self.message(at).expect("a ready message of a resident page is there")))
    }

    #[inline(always)]
    fn message_in<'a>(&self, content: &'a Content, index: usize) -> Option<Message<'a>> {
        content.get(self.selection.as_ref().map_or(index, |it| it.index(index)), self.content_len())
    }

    /// How many places the content has.
    #[inline]
    fn content_len(&self) -> usize {
        if self.selection.is_some() { self.stored_count.into() } else { self.slots.len() }
    }

    /// The deadline of a message or, if that would take a read, a time no later.
    #[inline]
    pub fn deadline(&self, index: usize) -> Deadline {
        match (&self.selection, &self.content, self.evicted_head) {
            _ if self.earliest == NEVER || self.is_single => self.earliest,
            (Some(selection), ..) => selection.deadline(index),
            (_, Some(content), _) => content.deadline(index, self.slots.len()),
            (.., Some((head, deadline))) if usize::from(head) == index => deadline,
            _ => self.earliest,
        }
    }

    pub fn earliest_deadline(&self) -> Deadline {
        self.earliest
    }

    pub fn knows_deadline(&self, index: usize) -> bool {
        self.is_single
            || self.content.is_some()
            || self.selection.is_some()
            || self.evicted_head.is_some_and(|(head, _)| usize::from(head) == index)
    }

    #[inline]
    pub fn recharge(&mut self) {
        self.charge.set(self.index_bytes() + self.content.as_ref().map_or(0, Content::own_bytes));
    }

    /// Its memory other than the messages.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        let selection_bytes = self.selection.as_ref().map_or(0, |it| it.memory_bytes());
        let list_bytes =
            self.slots.memory_bytes() + selection_bytes + self.due_order.capacity() * 2;
        PAGED_OUT_BYTES + list_bytes
    }
}

/// Delayed messages.
impl Page {
    pub fn note_delayed(&mut self, due_ms: u64) {
        self.due_ms = self.due_ms.min(due_ms);
        self.due_order.clear();
    }

    /// Takes the message that is due first, if `is_due` accepts its time and index. The page must be
    /// resident.
    pub fn take_due(&mut self, is_due: impl Fn(u64, usize) -> bool) -> Option<usize> {
        let mut order = mem::take(&mut self.due_order);
        let is_ready = |index: u16| self.slots.state(index.into()) == State::Ready;
        if order.is_empty() {
            order.extend((0..self.slots.len() as u16).filter(|&index| is_ready(index)));
            order.sort_unstable_by_key(|&index| Reverse((self.deadline(index.into()), index)));
        }
        let found = order.pop_if(|&mut index| is_due(self.deadline(index.into()), index.into()));
        self.due_ms = order.last().map_or(NEVER, |&index| self.deadline(index.into()));
        self.due_order = order;
        let index = usize::from(found?);
        let message = self.message(index).expect("a ready message of a resident page is there");
        self.slots.take(index, MessageInfo::of(message));
        Some(index)
    }
}

/// Moving between memory and the disk.
impl Page {
    #[inline]
    pub fn is_resident(&self) -> bool {
        self.content.is_some()
    }

    /// Whether some of its ready slots may turn out to be void.
    pub fn is_uncounted(&self) -> bool {
        self.is_recovered && !self.is_resident()
    }

    /// Whether more messages are likely to join, so that writing it now would be wasteful.
    pub fn is_filling(&self, page_bytes: usize) -> bool {
        let held_bytes = self.content.as_ref().and_then(Content::packed_bytes);
        held_bytes.is_some_and(|bytes| bytes < page_bytes / 2)
            && self.slots.len() < MAX_MESSAGES / 2
    }

    pub fn is_open_shared(&self) -> bool {
        matches!(&self.content, Some(Content::Shared(shared)) if shared.is_open())
    }

    /// Whether other queues may have the same extent.
    pub fn may_be_shared(&self) -> bool {
        self.is_single || self.selection.is_some()
    }

    /// Whether its entry could take its place.
    pub fn is_idle(&self) -> bool {
        !(self.is_resident() || self.is_wanted || self.is_scanned) && self.slots.taken_count() == 0
    }

    pub fn extent(&self) -> Option<Extent> {
        self.extent
    }

    /// A read of the old extent will not arrive.
    fn set_extent(&mut self, extent: Option<Extent>) {
        (self.extent, self.is_scanned) = (extent, false);
    }

    pub fn has_empty_places(&self) -> bool {
        self.has_empty_places
    }

    /// The extent to read, if the messages are not in memory and nobody has asked for them yet.
    pub fn want(&mut self) -> Option<Extent> {
        let extent = self.extent.filter(|_| !self.is_resident() && !self.is_wanted)?;
        self.is_wanted = true;
        Some(extent)
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Notes that a read has ended, and says whether the page had asked for it.
    pub fn end_want(&mut self) -> bool {
        self.is_scanned = false;
        mem::take(&mut self.is_wanted)
    }

    /// Takes what was read from the page's extent, and says whether it is well formed. The ready
    /// messages that it lacks are gone.
    pub fn load(&mut self, blob: Blob) -> bool {
        self.set_content(if self.is_single { Content::Single(blob) } else { Content::Packed(blob) })
    }

    /// As [`load`](Self::load), with what is intact of a damaged extent. The page must then be
    /// stored anew.
    pub fn salvage(&mut self, read: &BadRead, meter: &Meter) -> bool {
        if let Some(blob) = &read.intact {
            return self.load(blob.clone());
        }
        let builder = match self.is_single {
            true => Builder::of_empty_places(1, self.earliest),
            false => {
                Mark::PageSalvaged.hit();
                page_index::salvage(read, self.content_len(), self.earliest, meter)
            }
        };
        (self.is_single, self.extent) = (false, None);
        self.set_content(Content::Open(builder))
    }

    fn set_content(&mut self, mut content: Content) -> bool {
        let mut has_empty_places = false;
        let mut live = (0..self.slots.len()).filter(|&at| self.slots.state(at) != State::Gone);
        let is_well_formed = live.all(|index| {
            self.message_in(&content, index).is_some_and(|message| {
                let is_empty = message.record().is_empty() && !self.is_single;
                has_empty_places |= is_empty;
                is_empty || message.is_well_formed()
            })
        });
        if !is_well_formed {
            content = Content::Open(Builder::of_empty_places(self.content_len(), self.earliest));
            (self.is_single, self.extent) = (false, None);
        }
        self.has_empty_places = has_empty_places || !is_well_formed;
        if self.is_recovered || self.has_empty_places {
            let (len, selection) = (self.content_len(), self.selection.as_deref());
            self.slots.recount(|index| {
                let message = content.get(selection.map_or(index, |it| it.index(index)), len);
                let info = MessageInfo::of(message.filter(|it| !it.record().is_empty())?);
                (info.is_persistent || !self.is_recovered).then_some(info)
            });
        }
        self.content = Some(content);
        self.recharge();
        is_well_formed
    }

    /// A copy of the small messages that are not gone.
    fn rebuild(&self) -> Builder {
        let mut builder = Builder::default();
        for index in 0..self.slots.len() {
            if self.slots.state(index) == State::Gone {
                builder.push(&[], NEVER);
            } else {
                builder
                    .push(self.message(index).map_or(&[], Message::record), self.deadline(index));
            }
        }
        builder
    }

    /// Drops the messages that it does not need, once they are most of the content. That of a shared
    /// page is copied only if all of its holders together would need half.
    pub fn compact(&mut self, meter: &Meter) {
        let (holders, stored_count) = match &self.content {
            None | Some(Content::Single(_)) => return,
            Some(Content::Shared(shared)) => (shared.holders(), shared.len()),
            Some(_) => (1, self.stored_count.into()),
        };
        if self.slots.live() * holders * 2 <= stored_count {
            Mark::PageThinned.hit();
            self.content = Some(Content::Packed(self.rebuild().pack(meter)));
            (self.stored_count, self.selection) = (self.slots.live() as u16, None);
            self.set_extent(None);
            self.recharge();
        }
    }

    /// Makes sure that resident messages have a place on disk, in a file that will stay. Returns how
    /// many bytes that concerned.
    pub fn store(&mut self, store: &mut Store, purpose: WriteFor, meter: &Meter) -> usize {
        if self.extent.is_some_and(|extent| store.keeps(extent)) {
            return 0;
        }
        self.compact(meter);
        let (len, before_bytes) = (self.content_len(), store.unwritten_bytes());
        let extent = match &mut self.content {
            None => return 0,
            Some(Content::Shared(shared)) => {
                self.stored_count = shared.len() as u16;
                shared.store(store, purpose, meter)
            }
            Some(content) => {
                let blob = content.blob(meter);
                let index = if self.is_single { Vec::new() } else { page_index::build(blob, len) };
                store.write(blob, index, purpose)
            }
        };
        self.set_extent(Some(extent));
        self.recharge();
        store.unwritten_bytes() - before_bytes
    }

    /// Drops messages that have been [stored](Self::store) from memory.
    pub fn evict(&mut self) {
        assert!(self.extent.is_some(), "a page is stored before it is evicted");
        let head = self.slots.head();
        self.evicted_head = self.has_ready().then(|| (head as u16, self.deadline(head)));
        (self.content, self.due_order) = (None, Vec::new());
        self.slots.shrink();
        self.recharge();
    }

    /// An estimate of how much of the extent is still needed.
    pub fn live_bytes(&self, extent: Extent) -> u64 {
        extent.share_bytes(self.slots.live() as u64, self.stored_count.into())
    }

    /// Appends the entry of a stored page to `out`. Its taken messages count as ready.
    pub fn encode_entry(&self, first: u64, out: &mut Vec<u8>) {
        let (slots, slot_runs::Amounts { ready, back_off, held }) = slot_runs::encode(&self.slots);
        let selection = self.selection.as_ref().map(|it| it.encode()).unwrap_or_default();
        let (head, has_taken) = (self.slots.head(), self.slots.taken_count() > 0);
        let is_head_deadline_exact = self.has_ready() && !has_taken && self.knows_deadline(head);
        let Self { is_single, stored_count, is_recovered, may_be_redelivered, earliest, .. } =
            *self;
        let entry = Entry {
            first,
            len: self.slots.len() as u64,
            ready,
            back_off,
            held,
            earliest,
            head_deadline: if is_head_deadline_exact { self.deadline(head) } else { earliest },
            wake_ms: self.totals().wake_ms,
            changes: Changes { is_recovered, may_be_redelivered, ..Changes::default() },
            extent: self.extent.expect("a page is stored before it has an entry"),
            kind: EntryKind::Page(PageDetails {
                is_single,
                is_head_deadline_exact,
                stored_count,
                slots: &slots,
                selection: &selection,
            }),
        };
        entry.encode(out);
    }

    /// `None` if the entry makes no sense. `is_delayed` says that its deadlines are times to fall due.
    pub fn of_entry(entry: &Entry, is_delayed: bool, meter: &Meter) -> Option<Self> {
        let EntryKind::Page(details) = entry.kind else { return None };
        let PageDetails { is_single, is_head_deadline_exact, stored_count, .. } = details;
        (entry.len <= if is_single { 1 } else { MAX_MESSAGES as u64 }).then_some(())?;
        let selection = match details.selection {
            [] => None,
            bytes => Some(Box::new(Selection::decode(bytes, entry.len as usize, stored_count)?)),
        };
        let slots = slot_runs::decode(details.slots, entry)?;
        let mut page = Self {
            evicted_head: is_head_deadline_exact
                .then_some((slots.head() as u16, entry.head_deadline)),
            slots,
            selection,
            extent: Some(entry.extent),
            is_single,
            is_recovered: entry.changes.is_recovered,
            may_be_redelivered: entry.changes.may_be_redelivered,
            stored_count,
            earliest: entry.earliest,
            due_ms: if is_delayed { entry.wake_ms } else { NEVER },
            ..Self::empty(meter)
        };
        page.recharge();
        Some(page)
    }
}
