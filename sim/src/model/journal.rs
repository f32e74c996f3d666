//! The states that a restart may go back to.
//!
//! The journal is one ordered log, so a recovered broker is as it was at some earlier moment, less
//! all that is not durable. The model keeps a [`Snapshot`] for the end of each batch, and goes back
//! to the one that the core says it has reached. `check/durability.rs` judges whether that one is
//! late enough.

use super::engine::{Engine, Snapshot};
use super::env::Env;
use crate::recording::JournalEnd;

#[derive(Debug)]
pub(crate) struct Journal<'a> {
    /// Where each batch ends, and the state after it. Oldest first.
    batches: Vec<(JournalEnd, Snapshot<'a>)>,
}

impl<'a> Journal<'a> {
    pub fn new(engine: &Engine<'a>, env: &Env<'a>) -> Self {
        Self { batches: vec![((0, 0), Snapshot::take(0, engine, env))] }
    }

    pub fn snapshot(&self, engine: &Engine<'a>, env: &Env<'a>) -> Snapshot<'a> {
        Snapshot::take(self.batches.len(), engine, env)
    }

    /// Notes that all changes so far lie in the journal before `end`.
    pub fn end_batch(&mut self, end: JournalEnd, engine: &Engine<'a>, env: &Env<'a>) {
        if self.batches.last().is_none_or(|(last, _)| *last < end) {
            self.batches.push((end, self.snapshot(engine, env)));
        }
    }

    /// The state that a journal which ends at `end` holds.
    pub fn snapshot_at(&self, end: JournalEnd) -> Option<&Snapshot<'a>> {
        self.batches.iter().find(|(batch_end, _)| *batch_end >= end).map(|it| &it.1)
    }

    /// Forgets the batches after `snapshot`, which a recovery has not found.
    pub fn roll_back(&mut self, end: JournalEnd, snapshot: Snapshot<'a>) {
        self.batches.truncate(snapshot.batches);
        self.batches.push((end, snapshot));
    }
}
