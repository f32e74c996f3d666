//! A client that consumes, and acks each message after a while.

use std::collections::VecDeque;

use leveret_core::client::{Client, Event, Message};
use leveret_core::wire::{BasicAck, BasicConsume, BasicQos, Method, OwnedTable, Value};
use leveret_sim_kit::Verdict;

use super::{Application, CHANNEL, Turn};
use crate::check::Delivery;
use crate::check::duplicates::ReceiptId;
use crate::flow::{Flow, Place};
use crate::scenario::site::Site;
use crate::scenario::step::{Consume, Source};

pub(crate) struct Consumer<'a> {
    flow: &'a Flow,
    place: Place,
    step: Consume,
    left: u32,
    /// When each came, and its tag.
    held: VecDeque<(u64, u64, ReceiptId)>,
}

impl<'a> Consumer<'a> {
    pub fn new(flow: &'a Flow, place: Place, step: &Consume) -> Self {
        Self { flow, place, step: step.clone(), left: step.count, held: VecDeque::new() }
    }

    /// Whether it reads a stream, which takes a prefetch and acks.
    fn reads_stream(&self) -> bool {
        self.place == 0 && self.flow.has_source(Source::Stream)
    }
}

impl Application for Consumer<'_> {
    fn site(&self) -> Site {
        self.flow.queue_site(self.place)
    }

    fn begin(&mut self, client: &mut Client) {
        self.held.clear();
        let prefetch_count = self.step.prefetch as u16;
        client.send(CHANNEL, BasicQos { prefetch_count, ..Default::default() });
        let arguments = match self.reads_stream() {
            true => OwnedTable::new().with("x-stream-offset", Value::text("first")),
            false => OwnedTable::new().with("x-priority", Value::I64(-i64::from(self.step.low))),
        };
        let consume = BasicConsume {
            queue: &self.flow.queue(self.place),
            consumer_tag: "application",
            no_ack: self.step.no_ack,
            arguments: arguments.view(),
            ..Default::default()
        };
        client.send(CHANNEL, consume);
    }

    fn handle(&mut self, event: Event, turn: &mut Turn) -> Verdict {
        let Event::Message(Message {
            method: Method::BasicDeliver(method), properties, body, ..
        }) = event
        else {
            return Ok(());
        };
        // What comes after its last goes back when it closes.
        if self.left == 0 && !self.step.no_ack {
            return Ok(());
        }
        let (place, session) = (self.place, turn.session);
        let delivery = Delivery { place, session, method, properties, body };
        let checks = &mut turn.checks.flows[self.flow.index];
        let receipt = checks.note_delivery(&delivery, &mut turn.checks.marks)?;
        if self.step.no_ack {
            checks.duplicates.note_ack(receipt);
        } else {
            self.held.push_back((turn.now_ms, method.delivery_tag, receipt));
        }
        self.left = self.left.saturating_sub(1);
        Ok(())
    }

    fn act(&mut self, client: &mut Client, turn: &mut Turn) -> Option<u64> {
        let (hold_ms, mut last) = (u64::from(self.step.hold_ms), None);
        while let Some((_, tag, receipt)) =
            self.held.pop_front_if(|it| it.0 + hold_ms <= turn.now_ms)
        {
            turn.checks.flows[self.flow.index].duplicates.note_ack(receipt);
            last = Some(tag);
        }
        if let Some(delivery_tag) = last {
            client.send(CHANNEL, BasicAck { delivery_tag, multiple: true });
        }
        self.held.front().map(|it| it.0 + hold_ms)
    }

    fn is_done(&self) -> bool {
        self.left == 0 && self.held.is_empty()
    }

    fn hurry(&mut self) {
        self.step.hold_ms = 0;
    }
}
