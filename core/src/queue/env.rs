//! What a queue needs of the world around it.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

use crate::blob::Extent;
use crate::host::{Action, TraceEvent};
use crate::memory::Meter;
use crate::store::{Record, Store};

/// Names a page within its queue: the position of its first message.
pub(crate) type PageKey = u64;

#[derive(Debug)]
pub(crate) struct Env {
    /// `None` without a disk, and during a replay, which must not be journalled again.
    pub store: Option<Box<Store>>,
    /// The time by the [clock of queues](crate::clock).
    pub now_ms: u64,
    pub meter: Meter,
    pub page_bytes: usize,
    pub memory_limit_bytes: usize,
    /// The pages that the queue being changed wants read.
    pub wanted: Vec<(PageKey, Extent)>,
    /// Set if the host wants witnesses.
    pub testimony: Option<Box<Testimony>>,
}

/// The witnesses of queues and exchanges, until they can take their place among the actions.
#[derive(Debug, Default)]
pub(crate) struct Testimony {
    /// The vhost of the queue that is at work.
    pub vhost: String,
    pub witnesses: Vec<TraceEvent>,
}

impl Env {
    #[inline]
    pub fn testify(&mut self, actions: &mut VecDeque<Action>) {
        if let Some(testimony) = &mut self.testimony {
            actions.extend(testimony.witnesses.drain(..).map(Action::Trace));
        }
    }

    /// How many witnesses there are so far, for [`recant`](Self::recant).
    pub fn testified(&self) -> usize {
        self.testimony.as_ref().map_or(0, |it| it.witnesses.len())
    }

    /// Takes back the later witnesses, of work that was only tried.
    pub fn recant(&mut self, testified: usize) {
        self.testimony.iter_mut().for_each(|it| it.witnesses.truncate(testified));
    }

    #[inline]
    pub fn record(&mut self, record: Record) {
        if let Some(store) = &mut self.store {
            store.journal.append(record);
        }
    }

    pub fn record_topology(&mut self, record: Record) {
        if let Some(store) = &mut self.store {
            store.journal.append_topology(record);
        }
    }

    pub fn is_disk_behind(&self) -> bool {
        self.store.as_deref().is_some_and(Store::is_behind)
    }

    /// Whether memory is well beyond its limit, with no disk to page out to.
    pub fn is_overfull(&self) -> bool {
        let limit_bytes = self.memory_limit_bytes;
        self.store.is_none()
            && self.meter.used_bytes() > limit_bytes.saturating_add(limit_bytes / 4)
    }

    /// Whether memory is so short that only what is needed this moment should stay in it.
    pub fn is_tight(&self) -> bool {
        let leaving_bytes = self.store.as_deref().map_or(0, Store::unwritten_bytes);
        self.meter.used_bytes().saturating_sub(leaving_bytes) > self.memory_limit_bytes / 2
    }
}
