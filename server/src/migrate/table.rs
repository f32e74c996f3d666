//! The closing table, which reconciles the counts of both brokers.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::ledger::Row;
use super::queue::{Key, Queue};
use crate::ctl::text::{messages, table_of};

/// With more lines than this, those that need no attention are added up by vhost.
const MAX_LINES: usize = 50;

/// `found + since = moved + left`
#[derive(Clone, Default, Serialize)]
pub(super) struct Line {
    pub vhost: String,
    pub queue: String,
    pub found: u64,
    /// What came to the source's queue since the first run began, less what left it in other ways.
    pub since: i64,
    pub moved: u64,
    pub left: u64,
    pub duplicates: u64,
    pub in_leveret: u64,
    pub is_estimate: bool,
    /// Why something stays at the source.
    pub problem: Option<String>,
}

impl Line {
    fn add(&mut self, other: &Self) {
        self.found += other.found;
        self.since += other.since;
        self.moved += other.moved;
        self.left += other.left;
        self.duplicates += other.duplicates;
        self.in_leveret += other.in_leveret;
        self.is_estimate |= other.is_estimate;
    }
}

#[derive(Default)]
pub(super) struct Table(BTreeMap<Key, Line>);

impl Table {
    pub fn line(&mut self, key: Key) -> &mut Line {
        let named = |(vhost, queue): &Key| Line {
            vhost: vhost.clone(),
            queue: queue.clone(),
            ..Line::default()
        };
        self.0.entry(key).or_insert_with_key(named)
    }

    pub fn add_row(&mut self, row: &Row) {
        let line = self.line((row.vhost.clone(), row.queue.clone()));
        (line.found, line.moved) = (row.found, row.moved);
        // The source's queue is gone, or out of reach, since a move of it broke off.
        line.duplicates = row.duplicates + row.under_way.map_or(0, |it| it.window);
        line.is_estimate = row.is_estimate || row.under_way.is_some();
    }

    /// Notes that `ready` messages and those that are held stay in a queue of the source.
    pub fn leave(&mut self, queue: &Queue, ready: u64, cause: Option<String>) {
        let held = (queue.held > 0 && !queue.is_stream()).then_some(queue.held);
        let held_cause = held.map(|count| format!("{count} unacked, or held as dead letters"));
        let cause = cause.filter(|_| ready > 0 || queue.is_depth_unknown());
        let causes: Vec<_> = cause.into_iter().chain(held_cause).collect();
        let line = self.line(queue.key());
        line.left = ready + held.unwrap_or(0);
        line.problem = (!causes.is_empty()).then(|| causes.join("; "));
    }

    /// The messages in a delayed exchange that shows them to no client.
    pub fn leave_delayed(&mut self, (vhost, exchange): Key, count: u64) {
        let line = self.line((vhost, format!("(exchange {exchange})")));
        (line.found, line.left) = (count, count);
        line.problem =
            Some("no client can take delayed messages; --follow moves each when it is due".into());
    }

    /// Those that have anything to show.
    pub fn lines(&self) -> Vec<Line> {
        let is_shown =
            |it: &&Line| it.found + it.moved + it.left + it.in_leveret > 0 || it.problem.is_some();
        let balanced =
            |it: &Line| Line { since: (it.moved + it.left) as i64 - it.found as i64, ..it.clone() };
        self.0.values().filter(is_shown).map(balanced).collect()
    }
}

pub(super) fn total(lines: &[Line]) -> Line {
    let mut total = Line::default();
    lines.iter().for_each(|it| total.add(it));
    total
}

pub(super) fn render(lines: &[Line], is_dry_run: bool) -> String {
    let mut shown = Vec::new();
    for of_vhost in lines.chunk_by(|a, b| a.vhost == b.vhost) {
        let is_shown =
            |it: &Line| lines.len() <= MAX_LINES || it.problem.is_some() || it.duplicates > 0;
        let (own, mut others): (Vec<_>, Vec<_>) = of_vhost.iter().cloned().partition(is_shown);
        if others.len() > 1 {
            let (vhost, queue) = (others[0].vhost.clone(), format!("({} queues)", others.len()));
            others = vec![Line { vhost, queue, ..total(&others) }];
        }
        shown.extend(own.into_iter().chain(others));
    }
    let row = |line: &Line, is_total: bool| {
        let mut row = json!(line);
        row["would_move"] = line.moved.into();
        row["note"] = json!(line.problem.as_deref().or(line.is_estimate.then_some("estimated")));
        if is_total {
            (row["vhost"], row["queue"]) = (json!("total"), json!(null));
        }
        row
    };
    let rows: Vec<_> =
        shown.iter().map(|it| row(it, false)).chain([row(&total(lines), true)]).collect();
    let columns = match is_dry_run {
        true => "vhost queue found would_move left note",
        false => "vhost queue found since moved left duplicates in_leveret note",
    };
    table_of(&rows, &columns.split(' ').collect::<Vec<_>>())
}

/// Says whether Leveret has what the table says that it was given.
pub(super) fn conclusion(total: &Line) -> String {
    let &Line { moved, duplicates, in_leveret, is_estimate, .. } = total;
    let twice = match (duplicates, is_estimate) {
        (0, _) => String::new(),
        (_, true) => format!(", and up to {duplicates} arrived twice when a move broke off"),
        (_, false) => format!(", and {duplicates} arrived twice when a move broke off"),
    };
    let least = if is_estimate { moved } else { moved + duplicates };
    let holds = if in_leveret < least {
        format!(
            "{} fewer: consumers, TTLs, retention or deduplication have had those",
            least - in_leveret
        )
    } else if in_leveret > moved + duplicates {
        format!(
            "{} more, which it had before or got from publishers",
            in_leveret - moved - duplicates
        )
    } else {
        "which agrees".into()
    };
    format!("Moved {}{twice}. Leveret holds {in_leveret}, {holds}.", messages(moved))
}
