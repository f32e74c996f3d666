//! Moving the backlogs of one vhost, and accounting for each move in the ledger.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde_json::Value;

use super::account::Account;
use super::batch::{self, Backlog};
use super::ladder::Ladders;
use super::ledger::{Ledger, UnderWay};
use super::queue::{self, Key, Queue};
use super::source::Source;
use super::streams::{self, Ends};
use crate::client::Interrupt;
use crate::ctl::{Exit, route};
use crate::shovel::delayed::{self, DelayedQueue};
use crate::shovel::{self, Interrupted, Job, Moved, SourceQueue, StreamCopy, Target};

/// How often a run lets a queue's messages go back unacked, which uses up their delivery limit. It is
/// more than once, so that following outlasts a restart of either broker.
const MAX_RETURNS: u8 = 3;

/// A vhost's queues in Leveret, by name.
pub(super) type Targets = BTreeMap<String, Queue>;

/// Why messages stay in a queue.
pub(super) struct Problem {
    pub text: String,
    /// When a move failed. Without one, the cause is looked at in every pass.
    pub failed_at: Option<Instant>,
}

pub(super) struct Mover<'a> {
    pub source: &'a mut Source,
    pub account: &'a mut Account,
    pub ledger: Ledger,
    pub ends: Ends,
    pub problems: BTreeMap<Key, Problem>,
    pub returns: BTreeMap<Key, u8>,
    pub prefetch: u16,
    pub interrupt: &'a Interrupt,
    pub progress: &'a ProgressBar,
}

impl Mover<'_> {
    /// Counts the messages of a vhost's `queues`, and returns what there is to move.
    pub fn find_backlogs(
        &mut self,
        queues: &mut [Queue],
        max_age_of_ends: Duration,
    ) -> Result<Vec<Backlog>> {
        self.source.count(&mut queues.iter_mut().collect::<Vec<_>>())?;
        self.settle(&queues[0].vhost, queues)?;
        let has_failed =
            |it: &Queue| self.problems.get(&it.key()).is_some_and(|it| it.failed_at.is_some());
        let open: Vec<_> =
            queues.iter().filter(|it| it.obstacle().is_none() && !has_failed(it)).collect();
        let streams: Vec<_> = open.iter().copied().filter(|it| it.is_stream()).collect();
        self.refresh_ends(&streams, max_age_of_ends);
        let mut backlogs = Vec::new();
        for queue in open {
            if self.problems.get(&queue.key()).is_some_and(|it| it.failed_at.is_some()) {
                continue;
            }
            let obstacle = self.obstacle_at_source(queue)?;
            self.problems.remove(&queue.key());
            match (obstacle, self.left_in(queue)) {
                (Some(text), _) => self.note_obstacle(queue, text),
                (None, 0) => {}
                (None, count) => backlogs.push(Backlog::new(queue.clone(), count)),
            }
        }
        Ok(backlogs)
    }

    pub fn refresh_ends(&mut self, streams: &[&Queue], max_age: Duration) {
        if let Err(error) = self.ends.refresh(&self.source.broker, streams, max_age) {
            streams.iter().for_each(|it| self.note_failure(it, &error));
        }
    }

    /// How many ready messages of a queue are yet to be moved, or of a stream to be copied.
    pub fn left_in(&self, queue: &Queue) -> u64 {
        match (self.ends.of(queue).filter(|_| queue.is_stream()), self.ledger.get(&queue.key())) {
            (Some(end), row) => {
                let left = end.saturating_sub(row.and_then(|it| it.next_offset).unwrap_or(0));
                // Retention leaves fewer than the offsets say, and RabbitMQ's depth may be old.
                if row.is_some_and(|it| it.next_offset.is_some()) {
                    left
                } else {
                    left.min(queue.ready.max(1))
                }
            }
            (None, Some(row)) if queue.is_stream() => queue.ready.saturating_sub(row.moved),
            (None, _) => queue.ready,
        }
    }

    fn next_offset(&self, stream: &Queue) -> Option<u64> {
        self.ledger.get(&stream.key())?.next_offset
    }

    fn has_too_many_returns(&self, queue: &Queue) -> bool {
        self.returns.get(&queue.key()).is_some_and(|&it| it >= MAX_RETURNS)
    }

    fn obstacle_at_source(&mut self, queue: &Queue) -> Result<Option<String>> {
        if self.has_too_many_returns(queue) {
            return Ok(Some(format!(
                "messages went back unacked {MAX_RETURNS} times, which uses up their delivery \
                 limit; fix the cause, and run this again"
            )));
        }
        if queue.is_stream()
            && self.ends.of(queue).is_some_and(|end| end > 0 && Some(end) < self.next_offset(queue))
        {
            return Ok(Some(
                "it was declared anew since it was copied; use `leveret shovel --offset`".into(),
            ));
        }
        if queue.delayed_exchange().is_none() {
            return Ok(None);
        }
        let (_, taken) = delayed_queue(self.source, &queue.vhost, &queue.name).counts()?;
        let copies = self.ledger.get(&queue.key()).map_or(0, |it| it.copies);
        if taken < copies {
            // LavinMQ has restarted, and has them back.
            let row = self.ledger.change(queue.key());
            (row.moved, row.duplicates) =
                (row.moved.saturating_sub(copies), row.duplicates + copies);
            (row.copies, row.is_estimate) = (0, true);
        }
        let copies = if taken < copies { 0 } else { copies };
        Ok((taken > copies).then(|| delayed::describe_stranded(taken - copies)))
    }

    fn obstacle_at_target(&self, queue: &Queue, targets: &Targets) -> Result<Option<String>> {
        let api = &self.account.leveret.api;
        if let Some(exchange) = queue.delayed_exchange() {
            let listed = match api.get(route(&["exchanges", &queue.vhost, exchange])) {
                Err(error) if Exit::of(&error) == Some(Exit::NotFound) => Value::Null,
                listed => listed?,
            };
            let lacks = listed["type"] != delayed::EXCHANGE_TYPE;
            return Ok(lacks.then(|| format!("Leveret has no delayed exchange {exchange:?}")));
        }
        let text = match targets.get(&queue.name) {
            None => "Leveret lacks the queue: it was left out or deleted",
            Some(target) if target.is_exclusive => "in Leveret it is exclusive to a connection",
            Some(target) if target.is_full => "it is full in Leveret",
            Some(target) if queue.is_stream() && !target.is_stream() => {
                "in Leveret it is no stream"
            }
            Some(target) if queue.is_stream() && self.next_offset(queue).is_none() => {
                let last = target.next_offset.saturating_sub(1);
                match streams::last_copy(api, target, last, 0..u64::MAX)? {
                    Some(_) => {
                        "Leveret's stream has copies from elsewhere; use `leveret shovel --offset`"
                    }
                    None => return Ok(None),
                }
            }
            Some(_) => return Ok(None),
        };
        Ok(Some(text.into()))
    }

    fn note_obstacle(&mut self, queue: &Queue, text: String) {
        self.problems.insert(queue.key(), Problem { text, failed_at: None });
    }

    fn note_failure(&mut self, queue: &Queue, error: &anyhow::Error) {
        let problem = Problem { text: format!("{error:#}"), failed_at: Some(Instant::now()) };
        self.problems.insert(queue.key(), problem);
    }

    /// Moves backlogs of one vhost. Returns whether it tried any.
    pub fn move_all(
        &mut self,
        backlogs: Vec<Backlog>,
        targets: &Targets,
        ladders: &Ladders,
    ) -> Result<bool> {
        let mut movable = Vec::new();
        for backlog in backlogs {
            let Backlog { queue, count, .. } = &backlog;
            match self.obstacle_at_target(queue, targets)? {
                Some(text) => self.note_obstacle(queue, text),
                None => {
                    let may_refuse =
                        targets.get(&queue.name).is_some_and(|it| it.may_refuse(*count));
                    let goes_alone = may_refuse || queue.delayed_exchange().is_some();
                    movable.push(Backlog { goes_alone, ..backlog });
                }
            }
        }
        let has_any = !movable.is_empty();
        let mut batches = batch::divide(movable, self.prefetch);
        batches.reverse();
        while let Some(batch) = batches.pop().filter(|_| !self.interrupt.is_raised()) {
            let mut queues: Vec<_> = batch.iter().map(|it| it.queue.clone()).collect();
            let Err(error) = self.move_batch(&mut queues, ladders)? else { continue };
            // Halving finds the queue that is to blame, and lets the others go on. Where each try counts
            // against messages, there is only one more, for each queue alone.
            let do_tries_count = queues.iter().any(|it| self.returns.get(&it.key()) > Some(&0));
            match batch.split_at(batch.len() / 2) {
                ([], _) => self.note_failure(&queues[0], &error),
                _ if do_tries_count => batches.extend(batch.chunks(1).rev().map(<[_]>::to_vec)),
                (first, second) => batches.extend([second.to_vec(), first.to_vec()]),
            }
        }
        Ok(has_any)
    }

    /// The outer error is one that no other queue of the vhost would be spared.
    fn move_batch(&mut self, queues: &mut [Queue], ladders: &Ladders) -> Result<Result<()>> {
        let vhost = queues[0].vhost.clone();
        self.source.count(&mut queues.iter_mut().collect::<Vec<_>>()).context("the source")?;
        let targets = queue::of_vhost(&self.account.leveret, &vhost)?;
        let may_move = |it: &&Queue| self.left_in(it) > 0 && !self.has_too_many_returns(it);
        let moving: Vec<_> = queues.iter().filter(may_move).collect();
        if moving.is_empty() {
            return Ok(Ok(()));
        }
        let names: Vec<_> = moving.iter().map(|it| it.name.clone()).collect();
        let connection = self.account.connect(&vhost).context("Leveret")?;
        let target = Target::with_all_rights(connection, &names, &self.account.label)?;
        let connection = self.source.broker.connect(&vhost).context("the source")?;
        let prefetch = self.prefetch / moving.len() as u16;

        let mut readers = Vec::new();
        for &queue in &moving {
            let (name, there) = (&queue.name, targets.get(&queue.name));
            let mut before = UnderWay {
                at_source: queue.ready,
                at_target: there.map_or(0, Queue::messages),
                window: queue.ready.min(prefetch.into()),
                were_at_rest: queue.is_at_rest() && there.is_some_and(Queue::is_at_rest),
            };
            let (end, row) = (self.ends.of(queue), self.ledger.change(queue.key()));
            readers.push(if let Some(end) = end.filter(|_| queue.is_stream()) {
                (before.at_source, before.at_target) = (end, there.map_or(0, |it| it.next_offset));
                let copy = StreamCopy::new(*row.next_offset.get_or_insert(0), Some(end));
                (SourceQueue::stream(name, copy), None)
            } else if queue.delayed_exchange().is_some() {
                (delayed::source_queue(name, self.source.clock), Some(queue.ready))
            } else {
                let mut reader =
                    SourceQueue::queue(name, queue.is_auto_delete, queue.is_classic(), &connection);
                reader.revise = ladders.reviser(queue, self.source.clock);
                (reader, Some(queue.ready))
            });
            row.under_way = Some(before);
        }
        self.ledger.save(&self.account.leveret.api)?;

        let (interrupt, progress, broker) = (self.interrupt, self.progress, &self.source.broker);
        let (from, timeout) = (&broker.remote(&vhost)?, broker.timeout);
        let job = Job { from, timeout, prefetch, follows: false, interrupt, progress };
        let Moved { queues: moved, result, is_exact, has_returned } =
            job.run(shovel::Source::start(connection, readers, prefetch)?, target);
        for (queue, (reader, _)) in moving.iter().zip(&moved).filter(|_| has_returned) {
            *self.returns.entry(queue.key()).or_default() += u8::from(reader.may_count_returns);
        }
        if is_exact {
            for (queue, (reader, count)) in moving.iter().zip(moved) {
                let row = self.ledger.change(queue.key());
                (row.moved, row.under_way) = (row.moved + count, None);
                row.next_offset = reader.stream.map(|it| it.next_offset());
                row.copies += queue.delayed_exchange().map_or(0, |_| count);
            }
        } else {
            self.source.count(&mut queues.iter_mut().collect::<Vec<_>>()).context("the source")?;
            self.settle(&vhost, queues)?;
        }
        if queues[0].delayed_exchange().is_some() {
            // If this were forgotten, only a restart of LavinMQ would show that nothing is missing.
            self.ledger.save(&self.account.leveret.api)?;
        }
        Ok(result.or_else(|error| if error.is::<Interrupted>() { Ok(()) } else { Err(error) }))
    }

    /// Accounts for the moves in a vhost that broke off. `queues` have just been counted.
    fn settle(&mut self, vhost: &str, queues: &[Queue]) -> Result<()> {
        let rows = self.ledger.rows().iter().filter(|it| it.vhost == vhost);
        let broken: Vec<_> =
            rows.filter_map(|it| Some((it.queue.clone(), it.under_way?))).collect();
        if broken.is_empty() {
            return Ok(());
        }
        let targets = queue::of_vhost(&self.account.leveret, vhost)?;
        if !targets.is_empty() {
            self.account.grant(vhost)?;
        }
        for (name, before) in broken {
            let (source, target) = (queues.iter().find(|it| it.name == name), targets.get(&name));
            let row = self.ledger.change((vhost.into(), name.clone()));
            if delayed::exchange_of(&name).is_some() {
                // Those that arrived will come again with those that did not.
                (row.duplicates, row.is_estimate) = (row.duplicates + before.at_source, true);
            } else if let Some(next) = row.next_offset {
                let stream = target.filter(|it| it.is_stream());
                let api = &self.account.leveret.api;
                let last = stream.map(|it| {
                    streams::last_copy(api, it, before.at_target, next..before.at_source)
                });
                if let (Some(stream), Some(last)) = (stream, last.transpose()?.flatten()) {
                    row.moved += (last + 1 - next).min(stream.next_offset - before.at_target);
                    row.next_offset = Some(last + 1);
                }
            } else {
                row.settle(before, source, target);
            }
            row.under_way = None;
        }
        Ok(())
    }

    /// Has LavinMQ forget the delayed messages that were moved.
    pub fn remove_copies(&mut self) {
        let rows = self.ledger.rows().iter().filter(|it| it.copies > 0);
        let rows: Vec<_> =
            rows.map(|it| ((it.vhost.clone(), it.queue.clone()), it.copies)).collect();
        for (key, copies) in rows {
            match delayed_queue(self.source, &key.0, &key.1).remove_copies(copies) {
                Err(error) if Exit::of(&error) != Some(Exit::NotFound) => {
                    let problem = Problem { text: format!("{error:#}"), failed_at: None };
                    self.problems.entry(key).or_insert(problem);
                }
                _ => self.ledger.change(key).copies = 0,
            }
        }
    }
}

fn delayed_queue<'a>(source: &'a Source, vhost: &'a str, name: &'a str) -> DelayedQueue<'a> {
    DelayedQueue { api: &source.broker.api, vhost, name }
}
