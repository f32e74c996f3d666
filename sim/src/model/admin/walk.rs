//! Which messages a search or a removal must look at, and what the ids and spans mean that the broker
//! has given out.
//!
//! The model does not predict the broker's positions. It knows a span by the answer that it came
//! from, and an id by the message that was shown with it.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::{self, Progress, Selection, Spans};

use crate::model::engine::{Engine, Message};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};

/// Some copies of one queue.
#[derive(Debug, Clone, Default)]
pub(crate) struct Extent {
    /// None of these may be missed while it stays.
    pub due: BTreeSet<usize>,
    /// The copies from this one on have come later, and must be left out.
    pub first_later: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Bookmarks {
    /// The latest comes last.
    spans: Vec<(QueueId, Spans, Extent)>,
    /// The id with which each copy was first shown.
    ids: BTreeMap<(QueueId, usize), manage::MessageId>,
    /// The first message that was shown with each checksum.
    checksums: BTreeMap<u32, MessageId>,
    /// For each epoch its queue, how many restarts had come before, and when its broker had started.
    epochs: BTreeMap<u64, (QueueId, usize, u64)>,
    restarts: usize,
}

fn is_same(a: &Message<'_>, b: &Message<'_>) -> bool {
    (a.exchange, a.key, &a.content) == (b.exchange, b.key, &b.content)
}

impl Bookmarks {
    pub fn id_of(&self, queue: QueueId, position: usize) -> Option<manage::MessageId> {
        self.ids.get(&(queue, position)).copied()
    }

    /// Whether the broker has given this checksum to a message with the same content.
    pub fn is_checksum_of(&self, checksum: u32, message: MessageId, engine: &Engine<'_>) -> bool {
        let all = engine.messages();
        self.checksums.get(&checksum).is_some_and(|&it| is_same(&all[it], &all[message]))
    }

    pub(super) fn note_id(
        &mut self,
        copy: (QueueId, usize),
        message: MessageId,
        id: manage::MessageId,
    ) {
        self.ids.entry(copy).or_insert(id);
        self.checksums.entry(id.checksum).or_insert(message);
    }

    /// `done` are the copies that the request has dealt with.
    pub(super) fn note_progress(
        &mut self,
        queue: QueueId,
        progress: &Progress,
        all: &Extent,
        done: impl Iterator<Item = usize>,
    ) {
        let mut rest = all.clone();
        done.for_each(|it| _ = rest.due.remove(&it));
        self.spans.push((queue, progress.all.clone(), all.clone()));
        self.spans.push((queue, progress.rest.clone(), rest));
    }

    pub(super) fn note_epoch(&mut self, epoch: u64, queue: QueueId, env: &Env<'_>) {
        self.epochs.insert(epoch, (queue, self.restarts, env.clocks.started_wall_ms));
    }

    /// New messages may get the positions of those that a restart has lost.
    pub(super) fn note_restart(&mut self) {
        self.restarts += 1;
        self.spans.iter_mut().for_each(|it| it.2.first_later = None);
    }

    /// Whether an epoch is not that of `queue`. `None` if it is from an earlier broker that started in
    /// the same millisecond, which this one cannot tell from itself.
    pub(super) fn is_stale(&self, epoch: u64, queue: QueueId, env: &Env<'_>) -> Option<bool> {
        match self.epochs.get(&epoch) {
            Some(&(id, restarts, _)) if restarts == self.restarts => Some(id != queue),
            Some(&(.., started_ms)) if started_ms == env.clocks.started_wall_ms => None,
            _ => Some(true),
        }
    }

    /// What a request that begins now is about.
    pub(super) fn extent(&self, id: QueueId, selection: &Selection, engine: &Engine<'_>) -> Extent {
        let queue = engine.queue(id);
        let mut due = BTreeSet::from_iter(queue.searchable());
        let mut first_later = Some(queue.copies().len());
        if let Some(spans) = &selection.within {
            let known = self.spans.iter().rfind(|it| (it.0, &it.1) == (id, spans)).map(|it| &it.2);
            let is_within =
                |it: manage::MessageId| spans.iter().any(|span| span.contains(&it.position));
            due.retain(|&at| {
                known.is_some_and(|it| it.due.contains(&at))
                    || self.id_of(id, at).is_some_and(is_within)
            });
            first_later = known.and_then(|it| it.first_later);
        }
        if let Some(ids) = &selection.ids {
            due.retain(|&at| self.id_of(id, at).is_some_and(|it| ids.contains(&it)));
            first_later = None;
        }
        Extent { due, first_later }
    }
}
