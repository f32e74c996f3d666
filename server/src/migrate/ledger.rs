//! The counts of each queue over all runs, and what was under way when a run was killed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::queue::{Key, Queue};
use super::record::Record;
use crate::ctl::Api;

/// With the longest names, these take half of what a parameter may hold.
const ROWS_PER_PART: usize = 500;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Row {
    pub vhost: String,
    pub queue: String,
    /// What the source had when the first run began.
    pub found: u64,
    pub moved: u64,
    /// The most messages that may have arrived twice.
    pub duplicates: u64,
    /// A move broke off while something else could change the depths, so those two are not exact.
    pub is_estimate: bool,
    /// Where the copy of a stream goes on, once it has begun.
    pub next_offset: Option<u64>,
    /// Delayed messages that have arrived, and of which LavinMQ still has a copy.
    pub copies: u64,
    pub under_way: Option<UnderWay>,
}

/// How things stood when a move began.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct UnderWay {
    /// A depth, or for a stream the offset behind its last message.
    pub at_source: u64,
    pub at_target: u64,
    /// The most of its messages that were on their way at once.
    pub window: u64,
    pub were_at_rest: bool,
}

impl Row {
    /// Counts what a move of an ordinary queue did before it broke off: what has left the source was
    /// moved, and what Leveret has gained beyond that is in both.
    pub fn settle(&mut self, before: UnderWay, source: Option<&Queue>, target: Option<&Queue>) {
        let gone = source.map_or(0, |it| before.at_source.saturating_sub(it.ready));
        let is_at_rest = |queue: Option<&Queue>| queue.is_some_and(Queue::is_at_rest);
        let excess = target.and_then(|it| it.messages().checked_sub(before.at_target + gone));
        let are_at_rest = before.were_at_rest && is_at_rest(source) && is_at_rest(target);
        let excess = excess.filter(|&it| are_at_rest && it <= before.window);
        self.moved += gone;
        self.duplicates += excess.unwrap_or(before.window);
        self.is_estimate |= excess.is_none();
    }
}

pub(super) struct Ledger {
    record: Record,
    rows: Vec<Row>,
    indices: BTreeMap<Key, usize>,
    changed_parts: BTreeSet<usize>,
}

impl Ledger {
    /// If there is none yet, it begins with what the source's `queues` hold.
    pub fn load(leveret: &Api, source_id: &str, queues: &[Queue]) -> Result<Self> {
        let record = Record::new(source_id, "queues");
        let parts = record.read(leveret)?;
        let (is_new, mut rows) = (parts.is_empty(), Vec::<Row>::new());
        for part in parts {
            let part = serde_json::from_value::<Vec<Row>>(part);
            rows.extend(part.context("the record of the last run is damaged")?);
        }
        let keys = rows.iter().map(|it| (it.vhost.clone(), it.queue.clone()));
        let indices = keys.zip(0..).collect();
        let mut ledger = Self { record, rows, indices, changed_parts: BTreeSet::new() };
        if is_new {
            ledger.changed_parts.insert(0);
            for queue in queues.iter().filter(|it| it.messages() > 0) {
                ledger.change(queue.key()).found = queue.messages();
            }
        }
        Ok(ledger)
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn get(&self, key: &Key) -> Option<&Row> {
        self.indices.get(key).map(|&index| &self.rows[index])
    }

    pub fn change(&mut self, key: Key) -> &mut Row {
        let index = *self.indices.entry(key).or_insert_with_key(|(vhost, queue)| {
            self.rows.push(Row { vhost: vhost.clone(), queue: queue.clone(), ..Row::default() });
            self.rows.len() - 1
        });
        self.changed_parts.insert(index / ROWS_PER_PART);
        &mut self.rows[index]
    }

    pub fn save(&mut self, leveret: &Api) -> Result<()> {
        while let Some(&number) = self.changed_parts.first() {
            let rows = self.rows.chunks(ROWS_PER_PART).nth(number).unwrap_or_default();
            self.record.write(leveret, number, serde_json::to_value(rows)?)?;
            self.changed_parts.pop_first();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicates_are_exact_at_rest_and_bounded_otherwise() {
        let before = UnderWay { at_source: 1000, at_target: 10, window: 50, were_at_rest: true };
        let queue = |ready, consumers| {
            let mut queue = Queue::default();
            (queue.ready, queue.consumers) = (ready, consumers);
            queue
        };
        for (at_target, consumers, expected) in [
            (410, 0, (0, false)),
            (417, 0, (7, false)),
            (417, 1, (50, true)),
            (300, 0, (50, true)),
            (900, 0, (50, true)),
        ] {
            let mut row = Row::default();
            row.settle(before, Some(&queue(600, 0)), Some(&queue(at_target, consumers)));
            assert_eq!((row.moved, (row.duplicates, row.is_estimate)), (400, expected));
        }
    }
}
