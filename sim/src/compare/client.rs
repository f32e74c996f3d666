//! One of a scenario's clients on one broker. It takes a step, and waits for its reply and confirms.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use leveret_core::wire::*;

use super::connection::{Connection, FRAME_MAX_BYTES, Received};
use super::observation::Line;
use crate::scenario::{ClientId, Op};
use crate::world::channel::{Channel, Context, Names};

/// What all of a broker's clients share.
#[derive(Default)]
pub(super) struct Shared {
    pub names: Names,
    /// What they have seen in the current step.
    pub lines: Vec<Line>,
}

#[derive(Default)]
struct OpenChannel {
    channel: Channel,
    awaits_reply: bool,
    /// In confirm mode, the number of the last publish.
    published: Option<u64>,
    unconfirmed: BTreeSet<u64>,
}

pub(super) struct Client {
    id: ClientId,
    connection: Connection,
    channels: BTreeMap<u16, OpenChannel>,
    has_consumed: bool,
    pub is_closed: bool,
}

impl Client {
    pub fn new(id: ClientId, connection: Connection) -> Self {
        Self { id, connection, channels: BTreeMap::new(), has_consumed: false, is_closed: false }
    }

    pub fn channels(&self) -> impl Iterator<Item = u16> {
        self.channels.keys().copied()
    }

    pub fn take(&mut self, number: u16, op: &Op, shared: &mut Shared) -> Result<()> {
        if let Entry::Vacant(entry) = self.channels.entry(number) {
            entry.insert(OpenChannel::default());
            self.call(number, ChannelOpen::default(), shared)?;
        }
        let Some(open) = self.channels.get_mut(&number) else { return Ok(()) };
        let mut context =
            Context { number, names: &mut shared.names, out: &mut self.connection.out };
        open.channel.perform(op, FRAME_MAX_BYTES as usize, &mut context);
        open.awaits_reply = has_reply(op);
        self.has_consumed |= matches!(op, Op::Consume(_));
        match (op, &mut open.published) {
            (Op::SelectConfirms(_), None) => open.published = Some(0),
            (Op::Publish(publish), Some(last)) => {
                let first = *last + 1;
                *last += u64::from(publish.count.unwrap_or(1));
                open.unconfirmed.extend(first..=*last);
            }
            _ => {}
        }
        self.wait(number, shared)?;
        self.round_trip(number, shared)
    }

    /// Receives all that the broker has sent so far. Only a consumer gets anything unasked.
    pub fn catch_up(&mut self, shared: &mut Shared) -> Result<()> {
        let first = self.channels().next().filter(|_| self.has_consumed);
        first.map_or(Ok(()), |number| self.round_trip(number, shared))
    }

    pub fn close(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) { Ok(()) } else { self.connection.close() }
    }

    /// A request that changes nothing, and is answered after all that came before it.
    fn round_trip(&mut self, number: u16, shared: &mut Shared) -> Result<()> {
        self.call(number, ChannelFlow { active: true }, shared)
    }

    fn call<'a>(
        &mut self,
        number: u16,
        method: impl Into<Method<'a>>,
        shared: &mut Shared,
    ) -> Result<()> {
        if let Some(open) = self.channels.get_mut(&number) {
            open.awaits_reply = true;
            self.connection.send(number, method);
        }
        self.wait(number, shared)
    }

    fn wait(&mut self, number: u16, shared: &mut Shared) -> Result<()> {
        let is_waiting = |it: &OpenChannel| it.awaits_reply || !it.unconfirmed.is_empty();
        while self.channels.get(&number).is_some_and(is_waiting) {
            let received = self.connection.receive()?;
            self.handle(&received, shared);
        }
        self.connection.flush()
    }

    fn handle(&mut self, received: &Received, Shared { names, lines }: &mut Shared) {
        let (number, method) = (received.channel, received.method());
        let who = self.id.label(number);
        let Some(open) = self.channels.get_mut(&number) else {
            if let Method::ConnectionClose(_) = method {
                self.connection.send(0, ConnectionCloseOk {});
                self.channels.clear();
                self.is_closed = true;
            }
            return lines.push(Line::of_method(who, received));
        };
        match method {
            Method::BasicAck(BasicAck { delivery_tag: last, multiple })
            | Method::BasicNack(BasicNack { delivery_tag: last, multiple, .. }) => {
                let first = if multiple { 0 } else { last };
                let covered = open.unconfirmed.extract_if(first..=last, |_| true);
                lines.extend(covered.map(|it| Line::of_confirm(who.clone(), method.name(), it)));
            }
            Method::BasicDeliver(_) | Method::BasicReturn(_) | Method::BasicCancel(_) => {
                lines.push(Line::of_method(who, received));
            }
            Method::ChannelOpenOk(_) | Method::ChannelFlowOk(_) => open.awaits_reply = false,
            _ => {
                open.awaits_reply = false;
                lines.push(Line::of_method(who, received));
            }
        }
        if !open.channel.hear(method, &mut Context { number, names, out: &mut self.connection.out })
        {
            self.channels.remove(&number);
        }
    }
}

fn has_reply(op: &Op) -> bool {
    !match op {
        Op::Publish(_) | Op::Ack(_) | Op::Nack(_) | Op::Reject(_) => true,
        Op::DeclareExchange(it) => it.no_wait,
        Op::DeleteExchange(it) => it.no_wait,
        Op::BindExchange(it) => it.no_wait,
        Op::UnbindExchange(it) => it.no_wait,
        Op::DeclareQueue(it) => it.no_wait && !it.queue.is_empty(),
        Op::BindQueue(it) => it.no_wait,
        Op::Purge(it) => it.no_wait,
        Op::DeleteQueue(it) => it.no_wait,
        Op::Consume(it) => it.no_wait && !it.tag.is_empty(),
        Op::Cancel(it) => it.no_wait,
        Op::Recover(it) => it.no_wait,
        Op::SelectConfirms(it) => it.no_wait,
        _ => false,
    }
}
