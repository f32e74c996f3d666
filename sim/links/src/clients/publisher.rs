//! A client that publishes with confirms. It sends no message twice.

use leveret_core::client::{Client, Event};
use leveret_core::wire::{BasicAck, BasicNack, BasicPublish, ConfirmSelect, Method};
use leveret_sim_kit::Verdict;

use super::{Application, CHANNEL, Turn};
use crate::check::messages::Sent;
use crate::flow::{Flow, Place};
use crate::message::{self, KEY_NAMES, MessageId};
use crate::scenario::site::Site;
use crate::scenario::step::Publish;

pub(crate) struct Publisher<'a> {
    flow: &'a Flow,
    place: Place,
    step: Publish,
    left: u32,
    next_ms: u64,
    is_selected: bool,
    /// By delivery tag, those of this connection that have no answer yet.
    unconfirmed: Vec<Option<MessageId>>,
}

impl<'a> Publisher<'a> {
    pub fn new(flow: &'a Flow, place: Place, step: &Publish) -> Self {
        let (step, left) = (step.clone(), step.count);
        Self { flow, place, step, left, next_ms: 0, is_selected: false, unconfirmed: Vec::new() }
    }

    fn answered(&mut self, tag: u64, multiple: bool) -> impl Iterator<Item = MessageId> {
        let first = if multiple { 0 } else { tag as usize - 1 };
        self.unconfirmed[first..tag as usize].iter_mut().filter_map(Option::take)
    }

    fn publish(&mut self, client: &mut Client, turn: &mut Turn) {
        let (bytes, is_transient) = (self.step.bytes as usize, self.step.transient);
        let (place, session, sent_ms) = (self.place, turn.session, turn.now_ms);
        let sent = Sent { place, session, sent_ms, bytes, is_transient };
        let id = turn.checks.flows[self.flow.index].messages.add(sent);
        let (exchange, key) = match self.flow.starts_at_exchange() {
            true => (self.flow.exchange(place), KEY_NAMES[message::key_of(id)].into()),
            false => (String::new(), self.flow.queue(place)),
        };
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        let method = BasicPublish { exchange, routing_key, ..Default::default() };
        let properties = message::properties(id, is_transient);
        client.publish(CHANNEL, method, &properties, &message::body(id, bytes));
        self.unconfirmed.push(Some(id));
        self.left -= 1;
    }
}

impl Application for Publisher<'_> {
    fn site(&self) -> Site {
        self.flow.sites[self.place]
    }

    fn begin(&mut self, client: &mut Client) {
        (self.is_selected, self.unconfirmed) = (false, Vec::new());
        client.send(CHANNEL, ConfirmSelect::default());
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) -> Verdict {
        let messages = &mut turn.checks.flows[self.flow.index].messages;
        match event {
            Event::Method { method: Method::ConfirmSelectOk(_), .. } => self.is_selected = true,
            Event::Method {
                method: Method::BasicAck(BasicAck { delivery_tag, multiple }), ..
            } => {
                self.answered(delivery_tag, multiple).for_each(|id| messages.confirm(id));
            }
            Event::Method {
                method: Method::BasicNack(BasicNack { delivery_tag, multiple, .. }),
                ..
            } => self.answered(delivery_tag, multiple).for_each(drop),
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, client: &mut Client, turn: &mut Turn) -> Option<u64> {
        while self.is_selected && self.left > 0 && self.next_ms <= turn.now_ms {
            (0..self.step.burst.min(self.left)).for_each(|_| self.publish(client, turn));
            self.next_ms = turn.now_ms + u64::from(self.step.every_ms);
        }
        (self.is_selected && self.left > 0).then_some(self.next_ms)
    }

    fn is_done(&self) -> bool {
        self.left == 0 && self.unconfirmed.iter().all(Option::is_none)
    }

    fn hurry(&mut self) {
        self.step.every_ms = self.step.every_ms.min(5);
    }
}
