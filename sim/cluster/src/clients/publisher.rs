//! A client that publishes with confirms or in transactions.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::client::{Client, Event};
use leveret_core::manage::Request;
use leveret_core::wire::{BasicAck, BasicNack, ConfirmSelect, Method, TxCommit, TxSelect};
use leveret_sim_kit::Verdict;

use super::job::{CHANNEL, Job, Scene};
use super::topology::{Letter, publish};
use crate::check::MessageId;
use crate::check::history::Transaction;
use crate::scenario::step::{Publish, Route};

const MAX_UNCONFIRMED: usize = 64;

pub(crate) struct Publisher {
    step: Publish,
    sent_count: usize,
    confirmed_count: usize,
    next_ms: u64,
    last_tag: u64,
    unconfirmed: BTreeMap<u64, MessageId>,
    committing: Option<usize>,
    last_confirmed: Option<MessageId>,
    /// The messages to send again, on a route that deduplicates.
    retries: BTreeSet<MessageId>,
}

impl Publisher {
    pub fn new(step: Publish) -> Self {
        let (unconfirmed, committing) = (BTreeMap::new(), None);
        Self {
            step,
            sent_count: 0,
            confirmed_count: 0,
            next_ms: 0,
            last_tag: 0,
            unconfirmed,
            committing,
            last_confirmed: None,
            retries: BTreeSet::new(),
        }
    }

    fn unsent_count(&self) -> usize {
        self.step.count as usize - self.confirmed_count - self.unconfirmed.len()
    }

    fn take(&mut self, tag: u64, is_multiple: bool) -> Vec<MessageId> {
        let first = if is_multiple { 0 } else { tag };
        self.unconfirmed.extract_if(first..=tag, |_, _| true).map(|it| it.1).collect()
    }

    fn note_confirmed(&mut self, ids: &[MessageId]) {
        self.confirmed_count += ids.len();
        self.last_confirmed = ids.last().copied().filter(|_| self.step.to.deduplicates());
    }

    fn note_failed(&mut self, ids: Vec<MessageId>) {
        self.retries.extend(ids.into_iter().filter(|_| self.step.to.deduplicates()));
    }

    /// That of the message at this place in its burst.
    fn route(&self, place: usize) -> Route {
        let (Publish { to, tx, .. }, common) = (&self.step, Route::COMMON);
        if *tx && common.contains(to) { common[(*to as usize + place) % common.len()] } else { *to }
    }
}

impl Job for Publisher {
    fn connect(&mut self, amqp: &mut Client, _: &mut Scene) {
        let unconfirmed = self.take(u64::MAX, true);
        self.note_failed(unconfirmed);
        // As if the last confirm had been lost on its way, so that each failover meets a duplicate.
        if let Some(id) = self.last_confirmed.take() {
            self.confirmed_count -= 1;
            self.retries.insert(id);
        }
        (self.last_tag, self.committing) = (0, None);
        match self.step.tx {
            true => amqp.send(CHANNEL, TxSelect {}),
            false => amqp.send(CHANNEL, ConfirmSelect::default()),
        }
    }

    fn act(&mut self, amqp: &mut Client, scene: &mut Scene) -> Option<Request> {
        let Publish { every_ms, burst, bytes, transient, tx, .. } = self.step;
        while self.deadline().is_some_and(|it| it <= scene.now_ms) {
            for place in 0..self.unsent_count().min(burst as usize) {
                let (route, repeats) = (self.route(place), self.retries.pop_first());
                let letter = Letter {
                    route,
                    bytes,
                    is_transient: transient,
                    turn: self.sent_count,
                    repeats,
                };
                (self.sent_count, self.last_tag) = (self.sent_count + 1, self.last_tag + 1);
                self.unconfirmed.insert(self.last_tag, publish(letter, amqp, scene));
            }
            if tx {
                let (publishes, acks) = (self.unconfirmed.values().copied().collect(), Vec::new());
                self.committing = Some(scene.history.send_commit(Transaction { publishes, acks }));
                amqp.send(CHANNEL, TxCommit {});
            }
            self.next_ms = scene.now_ms + u64::from(every_ms);
        }
        None
    }

    fn deadline(&self) -> Option<u64> {
        let has_room = self.committing.is_none() && self.unconfirmed.len() < MAX_UNCONFIRMED;
        (has_room && self.unsent_count() > 0).then_some(self.next_ms)
    }

    fn handle_event(&mut self, event: Event, scene: &mut Scene) -> Verdict {
        let Event::Method { method, .. } = event else { return Ok(()) };
        match method {
            Method::BasicAck(BasicAck { delivery_tag, multiple }) => {
                let ids = self.take(delivery_tag, multiple);
                ids.iter().for_each(|&id| scene.history.confirm(id));
                self.note_confirmed(&ids);
            }
            Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                let ids = self.take(delivery_tag, multiple);
                self.note_failed(ids);
            }
            Method::TxCommitOk(_) => {
                scene.history.committed(self.committing.take().expect("a commit was sent"));
                let ids = self.take(u64::MAX, true);
                self.note_confirmed(&ids);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.confirmed_count == self.step.count as usize
    }
}
