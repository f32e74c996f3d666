//! A run of consecutive messages of one queue. They are in memory, on disk, or both.

use alloc::vec::Vec;

use super::content::{Builder, Content, Deadline, NEVER};
use super::page_index;
use super::slots::{MessageInfo, Slots, State, Tally};
use crate::blob::{Blob, Extent};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::message::Message;
use crate::store::{BadRead, Store, StoredId, StoredPage, Var};
use crate::wire::LongBytes;

/// Bounds every scan within a page.
const MAX_MESSAGES: usize = 1024;
/// What a page costs in the maps of its queue, roughly.
const INDEX_BYTES: usize = 64;

#[derive(Debug)]
pub(crate) struct Page {
    pub slots: Slots,
    content: Option<Content>,
    /// Where the messages are on disk, if they are.
    extent: Option<Extent>,
    is_single: bool,
    /// A read has been asked for.
    is_wanted: bool,
    /// It comes from a checkpoint, so its transient messages are void.
    is_recovered: bool,
    /// Its messages may have been delivered before a crash.
    pub may_be_redelivered: bool,
    /// Damage has emptied the places of messages that were not gone when it was last read.
    has_empty_places: bool,
    /// How many messages the content holds, settled ones included.
    held: u16,
    /// No deadline in the page is earlier.
    pub earliest: Deadline,
    /// The index and deadline of the head when the page left memory, which saves a read to find
    /// that it is not due.
    evicted_head: (u16, Deadline),
    charge: Charge,
}

impl Page {
    pub fn new(message: Message, deadline: Deadline, meter: &Meter) -> Self {
        let content = match message.shared() {
            Some(blob) => Content::Single(blob.clone()),
            None => Content::Open(Builder::default()),
        };
        let mut page = Self {
            slots: Slots::default(),
            content: Some(content),
            extent: None,
            is_single: message.shared().is_some(),
            is_wanted: false,
            is_recovered: false,
            may_be_redelivered: false,
            has_empty_places: false,
            held: 0,
            earliest: NEVER,
            evicted_head: (0, 0),
            charge: meter.charge(0),
        };
        page.push(0, message, deadline);
        page
    }

    /// Whether `message` can follow after `gap` empty places.
    #[inline]
    pub fn accepts(&self, gap: u64, message: Message, page_bytes: usize) -> bool {
        let held_bytes = self.content.as_ref().and_then(Content::packed_bytes);
        held_bytes.is_some_and(|bytes| bytes + message.record().len() <= page_bytes)
            && message.shared().is_none()
            && gap < (MAX_MESSAGES - self.slots.len()) as u64
            && !(self.is_recovered || self.may_be_redelivered || self.has_empty_places)
    }

    #[inline]
    pub fn push(&mut self, gap: u64, message: Message, deadline: Deadline) {
        if let Some(packed @ Content::Packed(_)) = &mut self.content {
            Mark::PageReopened.hit();
            *packed = Content::Open(packed.rebuild(self.slots.len(), |_| true));
            self.extent = None;
        }
        if let Some(Content::Open(builder)) = &mut self.content {
            for _ in 0..gap {
                builder.push(&[], NEVER);
                self.slots.push_gone();
            }
            builder.push(message.record(), deadline);
        }
        self.slots.push(MessageInfo::of(message));
        self.held += 1;
        self.earliest = self.earliest.min(deadline);
        self.recharge();
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.slots.ready().count > 0
    }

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

    pub fn extent(&self) -> Option<Extent> {
        self.extent
    }

    pub fn has_empty_places(&self) -> bool {
        self.has_empty_places
    }

    /// A message that is not gone, if the page is resident and damage has spared the message.
    #[inline]
    pub fn message(&self, index: usize) -> Option<Message<'_>> {
        let message = self.content.as_ref()?.get(index, self.slots.len());
        Some(message.expect("content is checked when it is read"))
            .filter(|it| !it.record().is_empty())
    }

    /// The deadline of a message or, if that would take a read, a time no later.
    #[inline]
    pub fn deadline(&self, index: usize) -> Deadline {
        match (&self.content, self.evicted_head) {
            _ if self.earliest == NEVER || self.is_single => self.earliest,
            (Some(content), _) => content.deadline(index, self.slots.len()),
            (None, (head, deadline)) if usize::from(head) == index => deadline.max(self.earliest),
            (None, _) => self.earliest,
        }
    }

    pub fn knows_deadline(&self, index: usize) -> bool {
        self.is_single || self.content.is_some() || usize::from(self.evicted_head.0) == index
    }

    #[inline]
    pub fn recharge(&mut self) {
        let content_bytes = self.content.as_ref().map_or(0, Content::own_bytes);
        self.charge
            .set(size_of::<Self>() + INDEX_BYTES + self.slots.memory_bytes() + content_bytes);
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
        core::mem::take(&mut self.is_wanted)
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
                page_index::salvage(read, self.slots.len(), self.earliest, meter)
            }
        };
        (self.is_single, self.extent) = (false, None);
        self.set_content(Content::Open(builder))
    }

    fn set_content(&mut self, mut content: Content) -> bool {
        let len = self.slots.len();
        self.has_empty_places = false;
        let mut live = (0..len).filter(|&index| self.slots.state(index) != State::Gone);
        let is_well_formed = live.all(|index| {
            content.get(index, len).is_some_and(|message| {
                let is_empty = message.record().is_empty() && !self.is_single;
                self.has_empty_places |= is_empty;
                is_empty || message.is_well_formed()
            })
        });
        if !is_well_formed {
            content = Content::Open(Builder::of_empty_places(len, self.earliest));
            (self.is_single, self.extent, self.has_empty_places) = (false, None, true);
        }
        if self.is_recovered || self.has_empty_places {
            self.slots.recount(|index| {
                let message = content.get(index, len).filter(|it| !it.record().is_empty())?;
                Some(MessageInfo::of(message)).filter(|it| it.is_persistent || !self.is_recovered)
            });
        }
        self.content = Some(content);
        self.recharge();
        is_well_formed
    }

    /// Drops the settled messages once they are most of the page.
    pub fn compact(&mut self, meter: &Meter) {
        if let Some(content) = &mut self.content
            && !self.is_single
            && self.slots.live() * 2 <= self.held.into()
        {
            Mark::PageThinned.hit();
            let is_live = |index| self.slots.state(index) != State::Gone;
            *content = Content::Packed(content.rebuild(self.slots.len(), is_live).pack(meter));
            (self.held, self.extent) = (self.slots.live() as u16, None);
            self.recharge();
        }
    }

    /// Makes sure that resident messages have a place on disk, in a file that will stay.
    pub fn store(&mut self, store: &mut Store, is_durable: bool, meter: &Meter) {
        if self.extent.is_some_and(|extent| store.keeps(extent)) {
            return;
        }
        self.compact(meter);
        if let Some(content) = &mut self.content {
            let is_durable = is_durable && self.slots.persistent().count > 0;
            let index = page_index::build(content, self.slots.len());
            self.extent = Some(store.write(content.blob(meter), index, is_durable));
            self.recharge();
        }
    }

    /// Drops messages that have been [stored](Self::store) from memory.
    pub fn evict(&mut self) {
        assert!(self.extent.is_some(), "a page is stored before it is evicted");
        self.evicted_head = (self.slots.head() as u16, self.deadline(self.slots.head()));
        self.content = None;
    }

    /// An estimate of how much of the extent is still needed.
    pub fn live_bytes(&self, extent: Extent) -> u64 {
        let held = u64::from(self.held);
        extent.stored_bytes() * held.min(self.slots.live() as u64) / held
    }

    /// The record of a stored page. `slots` is the buffer that it borrows.
    pub fn to_record<'a>(
        &self,
        queue: StoredId,
        first: u64,
        slots: &'a mut Vec<u8>,
    ) -> StoredPage<'a> {
        *slots = self.slots.encode();
        let Tally { count, bytes } = self.slots.persistent();
        StoredPage {
            queue,
            first: Var(first),
            len: self.slots.len() as u16,
            extent: self.extent.expect("a page is stored before it is recorded"),
            single: self.is_single,
            suspect: self.may_be_redelivered,
            count: count as u16,
            body_bytes: Var(bytes),
            deadline_ms: Var(self.earliest.wrapping_add(1)),
            slots: LongBytes(slots),
        }
    }

    pub fn from_record(record: StoredPage, meter: &Meter) -> Option<Self> {
        let max_len = if record.single { 1 } else { MAX_MESSAGES };
        let Extent { offset, index_len, .. } = record.extent;
        if usize::from(record.len) > max_len
            || record.body_bytes.0 > u64::from(record.count) * u64::from(u32::MAX)
            || offset < index_len.into()
        {
            return None;
        }
        let persistent = Tally { count: record.count.into(), bytes: record.body_bytes.0 };
        let mut page = Self {
            slots: Slots::decode(record.slots.0, record.len.into(), persistent)?,
            content: None,
            extent: Some(record.extent),
            is_single: record.single,
            is_wanted: false,
            is_recovered: true,
            may_be_redelivered: record.suspect,
            has_empty_places: false,
            held: record.len,
            earliest: record.deadline_ms.0.wrapping_sub(1),
            evicted_head: (0, 0),
            charge: meter.charge(0),
        };
        page.recharge();
        Some(page)
    }
}
