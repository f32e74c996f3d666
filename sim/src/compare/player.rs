//! One broker's side of a play: the scenario's clients, and what they have seen in this step.

use std::collections::BTreeMap;

use anyhow::Result;

use super::client::{Client, Shared};
use super::observation::{self, Line};
use super::vhost::{Vhost, is_client_named};
use crate::scenario::op::{CloseChannel, Connect, PutVhost};
use crate::scenario::{ClientId, Op, Scope, Step, StepKind};

/// Faults need the simulator, and a comparison has one user and one vhost.
pub(super) fn can_play(step: &Step) -> bool {
    match &step.op {
        Op::Wait(_) | Op::Close(_) => true,
        Op::PutPolicy(it) => it.by.is_none() && it.vhost.is_none() && !it.preview,
        Op::PutVhost(it) => {
            *it == PutVhost { queue_type: it.queue_type.clone(), ..PutVhost::default() }
        }
        Op::Connect(it) => {
            *it == Connect { no_capabilities: it.no_capabilities, ..Connect::default() }
        }
        Op::Publish(it) => !it.unfinished,
        Op::Flow(_) => false,
        op => op.scope() == Scope::Channel && op.kind() == StepKind::Plain,
    }
}

pub(super) struct Player<'a> {
    pub vhost: &'a mut Vhost,
    clients: BTreeMap<ClientId, Client>,
    options: BTreeMap<ClientId, Connect>,
    shared: Shared,
    /// The queues that are watched, with their ready messages at the last poll.
    pub queues: BTreeMap<String, u32>,
}

impl<'a> Player<'a> {
    pub fn new(vhost: &'a mut Vhost) -> Self {
        let (clients, options, shared, queues) = Default::default();
        Self { vhost, clients, options, shared, queues }
    }

    pub fn take(&mut self, step: &Step) -> Result<()> {
        // Which message came last must not depend on the order in which sockets were read.
        for (_, header) in self.shared.lines.drain(..).filter_map(|it| it.delivered) {
            self.shared.names.learn_header(&header);
        }
        match &step.op {
            Op::Wait(_) => {}
            Op::PutPolicy(it) => self.note_answer(self.vhost.put_policy(it)?),
            Op::PutVhost(it) => {
                self.note_answer(self.vhost.set_queue_type(it.queue_type.as_deref())?)
            }
            Op::Close(_) => self.use_client(step.client, |client, _| client.close()),
            Op::Connect(options) => {
                self.use_client(step.client, |client, _| client.close());
                self.options.insert(step.client, options.clone());
            }
            op => {
                if !self.clients.contains_key(&step.client) {
                    let is_plain =
                        self.options.get(&step.client).is_some_and(|it| it.no_capabilities);
                    let client = Client::new(step.client, self.vhost.connect(!is_plain)?);
                    self.clients.insert(step.client, client);
                }
                self.use_client(step.client, |client, shared| {
                    client.take(step.channel, op, shared)
                });
                if let Op::DeclareQueue(it) = op
                    && is_client_named(&it.queue)
                {
                    self.queues.entry(it.queue.clone()).or_default();
                }
            }
        }
        Ok(())
    }

    /// All that clients have seen since the step began, and the state of each queue.
    pub fn poll(&mut self) -> Result<Vec<Line>> {
        let mut states = Vec::new();
        let queues = Vec::from_iter(std::mem::take(&mut self.queues).into_keys());
        for (counts, queue) in self.vhost.inspect(&queues)?.into_iter().zip(queues) {
            if let Some((ready, consumers)) = counts {
                states.push(Line::new(
                    &*queue,
                    &format!("queue ready={ready} consumers={consumers}"),
                ));
                self.queues.insert(queue, ready);
            }
        }
        for id in Vec::from_iter(self.clients.keys().copied()) {
            self.use_client(id, Client::catch_up);
        }
        Ok([self.answers(), states].concat())
    }

    /// What clients have seen since the step began, without asking the broker for more.
    pub fn answers(&mut self) -> Vec<Line> {
        observation::sort(&mut self.shared.lines);
        self.shared.lines.clone()
    }

    /// The steps that close the open channels one by one.
    pub fn closing_steps(&self) -> impl Iterator<Item = Step> {
        self.clients.iter().flat_map(|(&id, client)| {
            client.channels().map(move |number| Step::new(id, number, CloseChannel {}))
        })
    }

    fn note_answer(&mut self, (status, body): (u16, String)) {
        // Brokers differ on 201 and 204, which the comparison of the API looks at.
        let line = match status {
            ..300 => Line::new("api", "done"),
            _ => Line::new("api", &format!("refused status={status}")).with_remark(body.as_bytes()),
        };
        self.shared.lines.push(line);
    }

    /// A connection that breaks is something that its client sees, and no error of the comparison.
    fn use_client(
        &mut self,
        id: ClientId,
        act: impl FnOnce(&mut Client, &mut Shared) -> Result<()>,
    ) {
        let Some(mut client) = self.clients.remove(&id) else { return };
        match act(&mut client, &mut self.shared) {
            Ok(()) if !client.is_closed => drop(self.clients.insert(id, client)),
            Err(error) if !client.is_closed => {
                let line = Line::new(id.label(0), "broken");
                self.shared.lines.push(line.with_remark(format!("{error:#}").as_bytes()));
            }
            _ => {}
        }
    }
}

impl Drop for Player<'_> {
    fn drop(&mut self) {
        self.clients.values_mut().for_each(|it| drop(it.close()));
    }
}
