//! What a restart leaves of the model.
//!
//! The journal is one ordered log, so a recovered broker is as it was at some earlier moment, less
//! all that is not durable. The model keeps an [`Image`] of each moment at which the core cut a
//! batch, and goes back to the one that the core says it has reached. Whether that one is late
//! enough is for `check/durability.rs` to say.
//!
//! Nothing here knows why a copy left its queue, so a new way to leave needs no change.

use std::collections::BTreeMap;

use super::topology::{Target, Vhost};
use super::{MessageId, Model, Phase, QueueId, State};
use crate::recording::JournalEnd;

/// The durable part of the model at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Image<'a> {
    /// How many cuts came before it.
    pub cuts: usize,
    /// How many messages had been published.
    pub messages: usize,
    vhosts: BTreeMap<&'a str, Vhost<'a>>,
    /// For each stored queue, how many copies had entered it and how many had left.
    queues: BTreeMap<QueueId, (usize, usize)>,
}

impl Image<'_> {
    pub fn has_topology_of(&self, other: &Self) -> bool {
        self.vhosts.values().zip(other.vhosts.values()).all(|(a, b)| {
            (&a.exchanges, &a.queues, a.bindings.len())
                == (&b.exchanges, &b.queues, b.bindings.len())
                && a.bindings.iter().all(|binding| b.bindings.contains(binding))
        })
    }
}

impl<'a> Model<'a> {
    pub fn is_stored(&self, queue: QueueId) -> bool {
        let queue = &self.queues[queue];
        queue.durable && queue.owner.is_none() && self.recording.config.storage.is_some()
    }

    /// Whether a message was written to the journal when it was published.
    pub fn is_journalled(&self, message: MessageId) -> bool {
        let message = &self.messages[message];
        message.persistent && message.queues.iter().any(|&queue| self.is_stored(queue))
    }

    pub fn image(&self) -> Image<'a> {
        let mut vhosts = self.vhosts.clone();
        for Vhost { exchanges, queues, bindings } in vhosts.values_mut() {
            exchanges.retain(|_, exchange| exchange.durable);
            queues.retain(|_, &mut id| self.is_stored(id));
            bindings.retain(|binding| {
                exchanges.contains_key(&binding.source)
                    && match &binding.target {
                        Target::Queue(id) => self.is_stored(*id),
                        Target::Exchange(name) => exchanges.contains_key(name),
                    }
            });
        }
        let stored = vhosts.values().flat_map(|vhost| vhost.queues.values());
        let queues = stored.map(|&id| (id, self.queues[id].progress())).collect();
        Image { cuts: self.cuts.len(), messages: self.messages.len(), vhosts, queues }
    }

    /// The copies that a restart from `image` would find, as queues and positions, in order.
    pub fn survivors<'m>(
        &'m self,
        image: &'m Image<'_>,
    ) -> impl Iterator<Item = (QueueId, usize)> + 'm {
        image.queues.iter().flat_map(move |(&id, &(entered, left))| {
            let survives = move |&position: &usize| {
                let copy = self.queues[id].copy(position);
                self.messages[copy.message].persistent && copy.exit.is_none_or(|nth| nth >= left)
            };
            (0..entered).filter(survives).map(move |position| (id, position))
        })
    }

    /// Notes that all changes so far lie in the journal before `end`.
    pub fn cut(&mut self, end: JournalEnd) {
        if self.cuts.last().is_none_or(|(last, _)| *last < end) {
            self.cuts.push((end, self.image()));
        }
    }

    /// The moment that a journal which ends at `end` stands for.
    pub fn image_at(&self, end: JournalEnd) -> Option<&Image<'a>> {
        self.cuts.iter().find(|(cut, _)| *cut >= end).map(|(_, image)| image)
    }

    /// The process is gone. Unless it stopped cleanly, deliveries may have left no trace.
    pub fn die(&mut self, is_clean: bool) {
        for conn in self.present.clone() {
            self.end(conn, Phase::Gone);
        }
        self.shutting_down = false;
        if !is_clean {
            self.queues.iter_mut().for_each(|queue| queue.suspect_all());
        }
    }

    /// Goes back to `image`, which the journal up to `end` holds.
    pub fn restore(&mut self, end: JournalEnd, image: Image<'a>) {
        let mut survivors = self.survivors(&image).collect::<Vec<_>>().into_iter().peekable();
        for (id, queue) in self.queues.iter_mut().enumerate() {
            queue.deleted = !image.queues.contains_key(&id);
            for position in 0..queue.progress().0 {
                if survivors.next_if_eq(&(id, position)).is_some() {
                    queue.revive(position);
                } else if queue.copy(position).exit.is_none() {
                    queue.set_state(position, State::Gone("dropped by a restart"));
                }
            }
        }
        self.vhosts.clone_from(&image.vhosts);
        self.cuts.truncate(image.cuts);
        self.cuts.push((end, image));
    }

    /// The waiting copies of a queue that lie in `page`, which are bytes from the disk.
    pub fn waiting_in(&self, queue: QueueId, page: &[u8]) -> Vec<usize> {
        let queue = &self.queues[queue];
        let lies_in_page = |&position: &usize| {
            let copy = queue.copy(position);
            copy.state == State::Ready && self.messages[copy.message].lies_in(page)
        };
        (0..queue.progress().0).filter(lies_in_page).collect()
    }

    pub fn find_live_queue(&self, vhost: &str, name: &str) -> Option<QueueId> {
        self.vhosts.get(vhost)?.queues.get(name).copied()
    }

    /// Corruption takes the waiting copies that lie in `page`.
    pub fn lose(&mut self, queue: QueueId, page: &[u8]) {
        for position in self.waiting_in(queue, page) {
            self.queues[queue].set_state(position, State::Gone("lost to corruption"));
        }
    }
}
