//! The connections of clients. A client tries the nodes in turn, and each passes it on to its leader.

use std::net::Ipv4Addr;

use leveret_core::client::{self, Event, Options};
use leveret_core::manage::{Actor, Answer, Refusal};
use leveret_core::wire::{ChannelOpen, Method};
use leveret_core::{ConnectionId, Input, RequestId};
use leveret_sim_kit::{Verdict, require};

use super::context::Context;
use super::machine::Machine;
use super::process::Item;
use super::scheduler::Wake;
use crate::check::{BrokerId, Session};
use crate::clients::{CHANNEL, Job, Scene};
use crate::marks::Mark;

const CHECKER: &str = "history";

struct Connection {
    amqp: client::Client,
    session: Session,
    machine: usize,
}

struct Client {
    job: Box<dyn Job>,
    via: usize,
    connection: Option<Connection>,
    wake_ms: Option<u64>,
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Sessions {
    clients: Vec<Client>,
    connection_count: u64,
}

fn scene(session: Session, cx: &mut Context) -> Scene<'_> {
    let (history, definitions) = (&mut cx.checks.history, &mut cx.checks.definitions);
    Scene { now_ms: cx.scheduler.now_ms, session, history, definitions }
}

impl Client {
    fn wake_by(&mut self, index: usize, due_ms: u64, cx: &mut Context) {
        if self.wake_ms.is_none_or(|it| due_ms < it) {
            cx.scheduler.at(*self.wake_ms.insert(due_ms), Wake::Client(index));
        }
    }

    fn hang_up(&mut self, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let Some(Connection { session, machine, .. }) = self.connection.take() else {
            return Ok(());
        };
        let lost = Input::Lost { connection: session.connection };
        machines[machine].give(Item::Broker(session.broker, lost), cx)
    }
}

impl Sessions {
    pub fn add(&mut self, job: impl Job + 'static, via: usize) -> usize {
        let job = Box::new(job);
        self.clients.push(Client { job, via, connection: None, wake_ms: None, is_over: false });
        self.clients.len() - 1
    }

    pub fn is_done(&self, client: usize) -> bool {
        self.clients[client].job.is_done()
    }

    pub fn end_all(&mut self, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        self.clients.iter_mut().for_each(|it| it.is_over = true);
        self.clients.iter_mut().try_for_each(|it| it.hang_up(machines, cx))
    }

    /// `leaders` has the machine to which each node passes its clients on.
    pub fn reconnect(
        &mut self,
        leaders: &[Option<usize>],
        machines: &mut [Machine],
        cx: &mut Context,
    ) -> Verdict {
        for (index, client) in self.clients.iter_mut().enumerate().filter(|it| !it.1.is_over) {
            match &client.connection {
                Some(it) if leaders[client.via] == Some(it.machine) => continue,
                // A frozen or lonely leader keeps its own clients until its broker is gone.
                Some(it) if client.via == it.machine => continue,
                _ => client.hang_up(machines, cx)?,
            }
            let ring = (0..machines.len()).map(|it| (client.via + it) % machines.len());
            let mut ways = ring.filter_map(|via| {
                let broker = machines[leaders[via]?].broker().filter(|it| it.is_ready)?;
                Some((via, leaders[via]?, broker.id))
            });
            let Some((via, machine, broker)) = ways.next() else { continue };
            self.connection_count += 1;
            let session = Session { connection: ConnectionId(self.connection_count), broker };
            let mut amqp = client::Client::pipelined(Options::default(), cx.now_ms());
            amqp.send(CHANNEL, ChannelOpen::default());
            client.job.connect(&mut amqp, &mut scene(session, cx));
            (client.via, client.connection) = (via, Some(Connection { amqp, session, machine }));
            client.wake_by(index, cx.now_ms(), cx);
            let peer = (Ipv4Addr::LOCALHOST, index as u16).into();
            let opened = Input::Opened { connection: session.connection, peer };
            machines[machine].give(Item::Broker(broker, opened), cx)?;
        }
        Ok(())
    }

    pub fn wake(&mut self, index: usize, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let (client, now_ms) = (&mut self.clients[index], cx.now_ms());
        client.wake_ms = client.wake_ms.filter(|&it| it > now_ms);
        if client.job.is_done() {
            client.is_over = true;
            return client.hang_up(machines, cx);
        }
        let Some(Connection { amqp, session, machine }) = &mut client.connection else {
            return Ok(());
        };
        let (Session { connection, broker }, machine) = (*session, &mut machines[*machine]);
        if let Some(request) = client.job.act(amqp, &mut scene(*session, cx)).map(Box::new) {
            let (id, actor) = (RequestId(connection.0), Actor::Host);
            machine
                .give(Item::Broker(broker, Input::Manage { id, actor, from: None, request }), cx)?;
        }
        let bytes = amqp.poll_transmit().to_vec();
        if !bytes.is_empty() && machine.broker().is_some_and(|it| !it.paused.contains(&connection))
        {
            amqp.handle_written(bytes.len());
            machine.give(Item::ClientBytes(broker, connection, bytes), cx)?;
        }
        if let Some(due_ms) = client.job.deadline() {
            client.wake_by(index, due_ms, cx);
        }
        Ok(())
    }

    /// Finds a connection's client, and has it act once its answer could have crossed the network.
    fn rouse(
        &mut self,
        id: ConnectionId,
        cx: &mut Context,
    ) -> Option<(&mut dyn Job, &mut Connection)> {
        let is_it = |client: &Client| {
            client.connection.as_ref().is_some_and(|it| it.session.connection == id)
        };
        let (index, client) = self.clients.iter_mut().enumerate().find(|it| is_it(it.1))?;
        client.wake_by(index, cx.now_ms() + 1, cx);
        Some((&mut *client.job, client.connection.as_mut()?))
    }

    pub fn resume(&mut self, id: ConnectionId, cx: &mut Context) {
        self.rouse(id, cx);
    }

    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], cx: &mut Context) -> Verdict {
        cx.digest(bytes);
        let Some((job, Connection { amqp, session, machine })) = self.rouse(id, cx) else {
            return Ok(());
        };
        amqp.handle_input(bytes);
        let confirmed_count = cx.checks.history.confirmed_count;
        while let Some(event) = amqp.poll_event().expect("a broker speaks AMQP") {
            match event {
                Event::Method { method, .. } => {
                    cx.trace(*machine, format_args!("to connection {}: {method}", id.0));
                    let is_refusal = matches!(method, Method::ChannelClose(_));
                    require!(
                        !is_refusal,
                        "A right request is not refused",
                        "a client gets {method}"
                    );
                }
                Event::Message(message) => {
                    let (method, number) = (message.method, message.body.first_chunk());
                    let number = number.map_or(0, |it| u32::from_le_bytes(*it));
                    cx.trace(
                        *machine,
                        format_args!("to connection {}: m{number} in {method}", id.0),
                    );
                    if matches!(method, Method::BasicDeliver(it) if it.redelivered) {
                        cx.mark(*machine, Mark::Redelivered);
                    }
                }
                Event::Heartbeat => {}
            }
            job.handle_event(event, &mut scene(*session, cx))?;
        }
        if cx.checks.history.confirmed_count > confirmed_count {
            cx.checks.tenure.note_confirm();
        }
        Ok(())
    }

    pub fn answer(
        &mut self,
        id: ConnectionId,
        answer: Result<Answer, Refusal>,
        cx: &mut Context,
    ) -> Verdict {
        let Some((job, connection)) = self.rouse(id, cx) else { return Ok(()) };
        job.handle_answer(answer, &mut scene(connection.session, cx))
    }

    pub fn close(&mut self, id: ConnectionId) {
        self.drop_if(|session| session.connection == id);
    }

    pub fn close_all_of(&mut self, broker: BrokerId) {
        self.drop_if(|session| session.broker == broker);
    }

    fn drop_if(&mut self, is_closed: impl Fn(Session) -> bool) {
        self.clients
            .iter_mut()
            .for_each(|it| _ = it.connection.take_if(|it| is_closed(it.session)));
    }
}
