//! A client that consumes, and finds out which of its acks the broker has taken.

use std::collections::VecDeque;

use leveret_core::client::{Client, Event};
use leveret_core::manage::Request;
use leveret_core::wire::{
    BasicAck, BasicConsume, BasicNack, BasicQos, Method, OwnedTable, Properties, TxCommit,
    TxSelect, Value,
};
use leveret_sim_kit::Verdict;

use super::job::{CHANNEL, Job, Scene};
use super::topology::{Letter, publish};
use crate::check::MessageId;
use crate::check::history::{Delivery, Transaction};
use crate::scenario::step::{Consume, Queue, Route, Start};

const OFFSET: &str = "x-stream-offset";

struct Held {
    until_ms: u64,
    tag: u64,
    id: MessageId,
    requeues: bool,
}

pub(crate) struct Consumer {
    step: Consume,
    acked_count: u32,
    /// Behind the last that it has got of the stream.
    own_offset: u64,
    held: VecDeque<Held>,
    /// The acks ahead of each unanswered `basic.qos`.
    acking: VecDeque<Vec<MessageId>>,
    committing: VecDeque<usize>,
}

impl Consumer {
    pub fn new(step: Consume) -> Self {
        let (held, acking, committing) = Default::default();
        Self { step, acked_count: 0, own_offset: 0, held, acking, committing }
    }

    fn stream_arguments(&self) -> OwnedTable {
        let from = |offset| OwnedTable::new().with(OFFSET, offset);
        match self.step.start {
            Start::Own => from(Value::I64(self.own_offset as i64)),
            Start::Tracked => from(Value::text("first"))
                .with("x-stream-automatic-offset-tracking", Value::Bool(true)),
            start => from(Value::text(start.word())),
        }
    }

    fn request_reply(&mut self, amqp: &mut Client, acks: Vec<MessageId>) {
        amqp.send(
            CHANNEL,
            BasicQos { prefetch_count: self.step.prefetch as u16, ..Default::default() },
        );
        self.acking.push_back(acks);
    }
}

fn offset(properties: &[u8]) -> Option<u64> {
    Properties::decode(properties).ok()?.headers?.get(OFFSET)?.as_integer()?.try_into().ok()
}

impl Job for Consumer {
    fn connect(&mut self, amqp: &mut Client, scene: &mut Scene) {
        (self.held, self.acking, self.committing) = Default::default();
        self.request_reply(amqp, Vec::new());
        if self.step.tx {
            amqp.send(CHANNEL, TxSelect {});
        }
        let mut arguments = OwnedTable::new();
        if self.step.from == Queue::Stream {
            arguments = self.stream_arguments();
            scene.history.stream.consume(scene.session, self.step.start, self.own_offset);
        }
        let (queue, arguments) = (self.step.from.word(), arguments.view());
        amqp.send(
            CHANNEL,
            BasicConsume { queue, consumer_tag: "c", arguments, ..Default::default() },
        );
        scene.history.consume(scene.session, self.step.from);
    }

    fn act(&mut self, amqp: &mut Client, scene: &mut Scene) -> Option<Request> {
        let (queue, mut acks) = (self.step.from, Vec::new());
        while self.deadline().is_some_and(|it| it <= scene.now_ms) {
            let Held { tag: delivery_tag, id, requeues, .. } = self.held.pop_front()?;
            if requeues {
                amqp.send(CHANNEL, BasicNack { delivery_tag, multiple: false, requeue: true });
                scene.history.requeue(id, queue, scene.session.broker);
                scene.history.stream.requeue(scene.session);
            } else {
                amqp.send(CHANNEL, BasicAck { delivery_tag, multiple: false });
                scene.history.send_ack(id, queue);
                scene.history.stream.send_ack(scene.session, id);
                self.acked_count += 1;
                acks.push(id);
            }
        }
        if self.step.tx && !acks.is_empty() {
            // Nothing comes back from `ranked`, so the messages go round no circle.
            let letter = Letter {
                route: Route::Ranked,
                bytes: 8,
                is_transient: false,
                turn: 0,
                repeats: None,
            };
            let onward = (queue != Queue::Ranked).then(|| publish(letter, amqp, scene));
            let acks = acks.into_iter().map(|id| (id, queue)).collect();
            let transaction = Transaction { publishes: onward.into_iter().collect(), acks };
            self.committing.push_back(scene.history.send_commit(transaction));
            amqp.send(CHANNEL, TxCommit {});
        } else if !acks.is_empty() {
            self.request_reply(amqp, acks);
        }
        None
    }

    fn deadline(&self) -> Option<u64> {
        self.held.front().filter(|_| self.acked_count < self.step.count).map(|it| it.until_ms)
    }

    fn handle_event(&mut self, event: Event, scene: &mut Scene) -> Verdict {
        let (&mut Scene { session, now_ms, .. }, queue) = (&mut *scene, self.step.from);
        match event {
            Event::Message(message) => {
                let Method::BasicDeliver(deliver) = message.method else { return Ok(()) };
                let (body, is_redelivered) = (message.body, deliver.redelivered);
                let offset = offset(message.properties);
                let id = scene.history.deliver(Delivery {
                    session,
                    queue,
                    body,
                    is_redelivered,
                    offset,
                    now_ms,
                })?;
                self.own_offset = offset.map_or(0, |it| it + 1);
                let (tag, until_ms) = (deliver.delivery_tag, now_ms + u64::from(self.step.hold_ms));
                let requeues =
                    !self.step.tx && !is_redelivered && tag.is_multiple_of(self.step.nack.into());
                self.held.push_back(Held { until_ms, tag, id, requeues });
            }
            Event::Method { method: Method::BasicQosOk(_), .. } => {
                for id in self.acking.pop_front().expect("a basic.qos was sent") {
                    scene.history.ack_taken(id, queue, session.broker);
                    scene.history.stream.ack_taken(session, id);
                }
            }
            Event::Method { method: Method::TxCommitOk(_), .. } => {
                scene.history.committed(self.committing.pop_front().expect("a commit was sent"));
            }
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.acked_count >= self.step.count && self.acking.is_empty() && self.committing.is_empty()
    }
}
