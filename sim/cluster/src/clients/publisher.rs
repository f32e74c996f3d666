//! A client that publishes with confirms or in transactions.

use std::collections::BTreeMap;

use leveret_core::client::{Client, Event};
use leveret_core::manage::Request;
use leveret_core::wire::{BasicAck, BasicNack, ConfirmSelect, Method, TxCommit, TxSelect};

use super::job::{CHANNEL, Job, Scene};
use super::topology::{Letter, publish};
use crate::check::history::{MessageId, Transaction};
use crate::scenario::step::{Publish, Route};
use crate::violation::Verdict;

const MAX_UNCONFIRMED: usize = 64;

pub(crate) struct Publisher {
    step: Publish,
    sent_count: usize,
    confirmed_count: usize,
    next_ms: u64,
    last_tag: u64,
    unconfirmed: BTreeMap<u64, MessageId>,
    committing: Option<usize>,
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
        }
    }

    fn unsent_count(&self) -> usize {
        self.step.count as usize - self.confirmed_count - self.unconfirmed.len()
    }

    fn take(&mut self, tag: u64, is_multiple: bool) -> impl Iterator<Item = MessageId> {
        let first = if is_multiple { 0 } else { tag };
        self.unconfirmed.extract_if(first..=tag, |_, _| true).map(|it| it.1)
    }
}

impl Job for Publisher {
    fn connect(&mut self, amqp: &mut Client, _: &mut Scene) {
        self.unconfirmed.clear();
        (self.last_tag, self.committing) = (0, None);
        match self.step.tx {
            true => amqp.send(CHANNEL, TxSelect {}),
            false => amqp.send(CHANNEL, ConfirmSelect::default()),
        }
    }

    fn act(&mut self, amqp: &mut Client, scene: &mut Scene) -> Option<Request> {
        let Publish { to, every_ms, burst, bytes, transient, tx, .. } = self.step;
        while self.deadline().is_some_and(|it| it <= scene.now_ms) {
            for place in 0..self.unsent_count().min(burst as usize) {
                let route = Route::ALL[(to as usize + place * usize::from(tx)) % Route::ALL.len()];
                let letter =
                    Letter { route, bytes, is_transient: transient, turn: self.sent_count };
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
                let confirmed =
                    self.take(delivery_tag, multiple).map(|id| scene.history.confirm(id));
                self.confirmed_count += confirmed.count();
            }
            Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                self.take(delivery_tag, multiple).for_each(drop);
            }
            Method::TxCommitOk(_) => {
                scene.history.committed(self.committing.take().expect("a commit was sent"));
                self.confirmed_count += std::mem::take(&mut self.unconfirmed).len();
            }
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.confirmed_count == self.step.count as usize
    }
}
