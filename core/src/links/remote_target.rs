//! Publishing to another broker, and following its confirms.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;

use super::connection::{Connection, Reader};
use super::context::LinkContext;
use super::plan::Plan;
use super::script::CHANNEL;
use super::setup;
use super::window::Window;
use crate::client::{self, Event};
use crate::log::LogIndex;
use crate::message::Message;
use crate::wire::{BasicAck, BasicNack, BasicPublish, Method};

/// How many publishes a target has confirmed and refused.
#[derive(Debug, Default)]
pub(super) struct Answers {
    pub confirmed: usize,
    pub refused: usize,
}

#[derive(Debug, Default)]
struct Unconfirmed {
    /// The number in the window of each publish, from the first that has no answer.
    numbers: VecDeque<Option<u64>>,
    /// How many came before those.
    answered: u64,
}

#[derive(Debug)]
pub(super) struct RemoteTarget {
    pub connection: Connection,
    unconfirmed: Unconfirmed,
    /// When it last answered, or began to owe an answer.
    heard_ms: u64,
}

struct Confirms<'a> {
    unconfirmed: &'a mut Unconfirmed,
    window: &'a mut Window,
    answers: &'a mut Answers,
}

impl Reader for Confirms<'_> {
    fn has_room(&self) -> bool {
        true
    }

    fn take(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Method {
                method: Method::BasicAck(BasicAck { delivery_tag, multiple }), ..
            } => self.answer(delivery_tag, multiple, true),
            Event::Method {
                method: Method::BasicNack(BasicNack { delivery_tag, multiple, .. }),
                ..
            } => self.answer(delivery_tag, multiple, false),
            // A confirm follows, which must not count.
            Event::Message(client::Message { method: Method::BasicReturn(it), .. }) => {
                return Err(no_queue(it.routing_key));
            }
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn no_queue(name: &[u8]) -> String {
    format!("there is no queue '{}'", String::from_utf8_lossy(name))
}

impl Confirms<'_> {
    fn answer(&mut self, tag: u64, multiple: bool, is_confirmed: bool) {
        let Unconfirmed { numbers, answered } = &mut *self.unconfirmed;
        let end = match tag {
            0 if multiple => numbers.len(),
            _ => tag.saturating_sub(*answered).try_into().unwrap_or(usize::MAX),
        };
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let covered = numbers.range_mut(start.min(numbers.len())..end.min(numbers.len()));
        for number in covered.filter_map(Option::take) {
            if is_confirmed {
                self.window.confirm(number, LogIndex::default());
                self.answers.confirmed += 1;
            } else {
                self.window.send_again(number);
                self.answers.refused += 1;
            }
        }
        while numbers.pop_front_if(|it| it.is_none()).is_some() {
            *answered += 1;
        }
    }
}

impl RemoteTarget {
    pub fn new(connection: Connection) -> Self {
        Self { connection, unconfirmed: Unconfirmed::default(), heard_ms: 0 }
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed.numbers.len()
    }

    /// For how long it has owed an answer and given none.
    pub fn silence_ms(&self, now_ms: u64) -> u64 {
        if self.unconfirmed() == 0 { 0 } else { now_ms - self.heard_ms }
    }

    pub fn read(
        &mut self,
        plan: &Plan,
        window: &mut Window,
        lx: &mut LinkContext,
    ) -> Result<Answers, String> {
        let mut answers = Answers::default();
        let mut confirms =
            Confirms { unconfirmed: &mut self.unconfirmed, window, answers: &mut answers };
        self.connection.read(&mut confirms, lx)?;
        if self.connection.wants_script() {
            self.connection.run(setup::target(plan), lx);
        }
        if answers.confirmed + answers.refused > 0 {
            self.heard_ms = lx.now_ms();
        }
        Ok(answers)
    }

    /// A message for a queue must reach it. One for an exchange goes where its bindings say.
    pub fn publish(&mut self, number: u64, message: Message, lx: &mut LinkContext) {
        let (exchange, routing_key) = (message.exchange(), message.routing_key());
        let method = BasicPublish {
            exchange,
            routing_key,
            mandatory: exchange.is_empty(),
            ..Default::default()
        };
        self.connection.client(lx).publish(
            CHANNEL,
            method,
            message.raw_properties(),
            message.body(),
        );
        if self.unconfirmed() == 0 {
            self.heard_ms = lx.now_ms();
        }
        self.unconfirmed.numbers.push_back(Some(number));
    }

    /// What it has not confirmed is sent again.
    pub fn abort(self, window: &mut Window, lx: &mut LinkContext) {
        self.unconfirmed.numbers.into_iter().flatten().for_each(|it| window.send_again(it));
        self.connection.abort(lx);
    }
}
