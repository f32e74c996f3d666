//! Small messages that go to many queues. They lie in one page, in memory and on disk, and each queue
//! notes only which of them are its own.

use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell};

use super::packing::{Builder, Deadline};
use super::page_index;
use crate::blob::{Blob, Extent};
use crate::memory::{Charge, Meter};
use crate::message::Message;
use crate::store::{NEVER, Store, Var, WriteFor};
use crate::wire::{Field, Reader};

/// So that an index is one byte.
const MAX_MESSAGES: usize = 256;
/// Below this size, a copy for a socket or the journal is cheaper than a reference.
const MIN_REFERENCED_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub(crate) struct SharedPage(Rc<Messages>);

#[derive(Debug)]
struct Messages {
    /// Filled from the start. Queues borrow from it meanwhile, so it cannot grow.
    places: Box<[OnceCell<Blob>]>,
    len: Cell<usize>,
    size_bytes: Cell<usize>,
    /// It takes more messages: it has not been written, and no other page has followed it.
    is_open: Cell<bool>,
    /// Where it was last written.
    written: Cell<Option<Extent>>,
    _charge: Charge,
}

/// A message on its way into queues.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub message: Message<'a>,
    /// The shared page that has it, and its index there.
    pub place: Option<(&'a SharedPage, u8)>,
}

impl<'a> From<Message<'a>> for Incoming<'a> {
    #[inline]
    fn from(message: Message<'a>) -> Self {
        Self { message, place: None }
    }
}

/// A message that its queues do not copy.
#[derive(Debug)]
pub(crate) enum SharedMessage {
    /// A large one is a page by itself.
    Single(Blob),
    InPage(SharedPage, u8),
}

impl SharedMessage {
    pub fn incoming(&self) -> Incoming<'_> {
        match self {
            Self::Single(blob) => Message::in_blob(blob).into(),
            Self::InPage(page, index) => {
                let message = page.get((*index).into()).expect("it has been added");
                Incoming { message, place: Some((page, *index)) }
            }
        }
    }
}

/// The shared page that takes new messages, for as long as some queue has it.
#[derive(Debug, Default)]
pub(crate) struct OpenSharedPage(Weak<Messages>);

impl OpenSharedPage {
    pub fn add(&mut self, blob: Blob, page_bytes: usize, meter: &Meter) -> SharedMessage {
        let size_bytes = blob.bytes().len();
        if size_bytes > page_bytes / 2 {
            return SharedMessage::Single(blob);
        }
        let has_room = |it: &Rc<Messages>| {
            it.is_open.get()
                && it.len.get() < it.places.len()
                && it.size_bytes.get() + size_bytes <= page_bytes
        };
        let page = self.0.upgrade().filter(has_room).unwrap_or_else(|| {
            self.0.upgrade().inspect(|full| full.is_open.set(false));
            let capacity = (2 * page_bytes / size_bytes).min(MAX_MESSAGES);
            let page = Rc::new(Messages {
                places: (0..capacity).map(|_| OnceCell::new()).collect(),
                len: Cell::new(0),
                size_bytes: Cell::new(0),
                is_open: Cell::new(true),
                written: Cell::new(None),
                _charge: meter.charge(size_of::<Messages>() + capacity * size_of::<Blob>()),
            });
            self.0 = Rc::downgrade(&page);
            page
        });
        let index = page.len.replace(page.len.get() + 1);
        page.size_bytes.update(|bytes| bytes + size_bytes);
        page.places[index].get_or_init(|| blob);
        SharedMessage::InPage(SharedPage(page), index as u8)
    }
}

impl SharedPage {
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn len(&self) -> usize {
        self.0.len.get()
    }

    pub fn is_open(&self) -> bool {
        self.0.is_open.get()
    }

    /// How many pages of queues have it.
    pub fn holders(&self) -> usize {
        Rc::strong_count(&self.0)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Message<'_>> {
        let blob = self.0.places.get(index)?.get()?;
        Some(match blob.bytes().len() {
            MIN_REFERENCED_BYTES.. => Message::in_blob(blob),
            _ => Message::new(blob.bytes()),
        })
    }

    /// Writes it as an ordinary packed page, unless another queue has.
    pub fn store(&self, store: &mut Store, purpose: WriteFor, meter: &Meter) -> Extent {
        if let Some(extent) = self.0.written.get().filter(|&it| store.reuse(it, purpose)) {
            return extent;
        }
        let mut builder = Builder::default();
        (0..self.len())
            .filter_map(|at| self.get(at))
            .for_each(|it| builder.push(it.record(), NEVER));
        let blob = builder.pack(meter);
        let extent = store.write(&blob, page_index::build(&blob, self.len()), purpose);
        self.0.written.set(Some(extent));
        self.0.is_open.set(false);
        extent
    }
}

/// Which messages of a shared page one queue has, and their deadlines in that queue.
#[derive(Debug, Default)]
pub(super) struct Selection {
    indices: Vec<u8>,
    /// Left short as long as the rest are [`NEVER`].
    deadlines: Vec<Deadline>,
}

impl Selection {
    #[inline]
    pub fn push(&mut self, index: u8, deadline: Deadline) {
        if deadline != NEVER {
            self.deadlines.resize(self.indices.len(), NEVER);
            self.deadlines.push(deadline);
        }
        self.indices.push(index);
    }

    /// Where the queue's message `nth` is in the shared page.
    #[inline]
    pub fn index(&self, nth: usize) -> usize {
        self.indices[nth].into()
    }

    #[inline]
    pub fn deadline(&self, nth: usize) -> Deadline {
        self.deadlines.get(nth).copied().unwrap_or(NEVER)
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.indices.capacity() + self.deadlines.capacity() * 8
    }

    /// The first and the last index of each run of consecutive ones. Then each deadline less the one
    /// before it, with the sign in the lowest bit.
    pub fn encode(&self) -> Vec<u8> {
        let runs = self.indices.chunk_by(|a, b| a.checked_add(1) == Some(*b));
        let mut bytes: Vec<u8> = runs.flat_map(|run| [run[0], run[run.len() - 1]]).collect();
        let mut last = 0_u64;
        for &deadline in &self.deadlines {
            let step = deadline.wrapping_sub(core::mem::replace(&mut last, deadline)).cast_signed();
            Var(((step << 1) ^ (step >> 63)).cast_unsigned()).encode(&mut bytes);
        }
        bytes
    }

    /// `len` messages out of `stored_count`.
    pub fn decode(bytes: &[u8], len: usize, stored_count: u16) -> Option<Self> {
        let (mut reader, mut selection) = (Reader::new(bytes), Self::default());
        while selection.indices.len() < len {
            let (first, last): (u8, u8) = (reader.read().ok()?, reader.read().ok()?);
            (u16::from(last) < stored_count).then_some(())?;
            selection.indices.extend(first..=last);
        }
        let mut last = 0_u64;
        while !reader.is_empty() {
            let Var(step) = reader.read().ok()?;
            last = last.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
            selection.deadlines.push(last);
        }
        (selection.indices.len() == len).then_some(selection)
    }
}
