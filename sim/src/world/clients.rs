//! The scenario's clients, which connect when they must and take their steps in order.

use super::scheduler::Job;
use super::session::Session;
use super::state::{Client, World};
use crate::recording::{Conn, Recording};
use crate::scenario::{ClientId, Op, Step};
use crate::violation::Verdict;

impl World<'_> {
    /// The client's connection, opened now if there is none.
    pub fn connect(&mut self, id: ClientId) -> Verdict<Conn> {
        let client = self.clients.entry(id).or_default();
        if let Some(conn) = client.conn {
            return Ok(conn);
        }
        let conn = self.host.open(id, &client.options, client.link.clone())?;
        client.conn = Some(conn);
        let Recording { config, streams, .. } = &mut *self.host.recording;
        let offer = (config.channel_max, config.frame_max_bytes);
        let session = Session::new(client.options.clone(), offer, &mut streams[conn].sent);
        if session.heartbeat_ms() > 0 {
            self.host.scheduler.add(session.heartbeat_ms(), Job::SendHeartbeat(conn));
        }
        self.sessions.push(session);
        self.transmit(conn, 0);
        Ok(conn)
    }

    /// Takes the client's waiting steps until one must wait longer.
    pub fn run_backlog(&mut self, id: ClientId) -> Verdict {
        while (id == ClientId::AUDITOR || !self.is_only_for_auditor())
            && let Some(client) = self.clients.get_mut(&id)
            && let Some(&index) = client.backlog.front()
        {
            let Recording { steps, streams, settled, .. } = &mut *self.host.recording;
            let Some(conn) = client.conn else {
                match &steps[index].op {
                    Op::Connect(options) => {
                        client.options = options.clone();
                        client.backlog.pop_front();
                    }
                    op if client.options.manual || matches!(op, Op::Close(_) | Op::CloseOk(_)) => {
                        client.backlog.pop_front();
                        continue;
                    }
                    _ => {}
                }
                self.connect(id)?;
                continue;
            };
            let (session, out) = (&mut self.sessions[conn], &mut streams[conn].sent);
            let before = out.len();
            if let Op::Connect(_) = steps[index].op {
                session.close(out);
            }
            let delivery = session.name_delivery(&steps[index]);
            let done = session.perform(&steps[index], &mut self.host.names, out);
            if done {
                let end = out.len();
                client.backlog.pop_front();
                settled.extend(delivery.map(|it| (index, it)));
                self.host.names.await_names(&steps[index].op, (conn, end));
                streams[conn].steps.push((before..end, index));
            }
            self.transmit(conn, before);
            if !done {
                break;
            }
        }
        Ok(())
    }

    /// Puts on the wire whatever the client has written beyond the offset `before`.
    pub fn transmit(&mut self, conn: Conn, before: usize) {
        let end = self.host.recording.streams[conn].sent.len();
        if end > before {
            self.host
                .scheduler
                .add(self.host.sockets[conn].delay_ms(), Job::ReachBroker(conn, end));
        }
    }

    /// The client gives up a connection, and goes on with its steps on a new one.
    pub fn abandon(&mut self, conn: Conn) -> Verdict {
        let id = self.host.recording.streams[conn].client;
        let refused = self.sessions[conn].is_in_handshake();
        self.sessions[conn].end();
        if let Some(client) = self.clients.get_mut(&id).filter(|client| client.conn == Some(conn)) {
            client.conn = None;
            // Otherwise a client that can never log in would try for ever.
            let steps = &self.host.recording.steps;
            client
                .backlog
                .pop_front_if(|index| refused && !matches!(steps[*index].op, Op::Connect(_)));
        }
        self.run_backlog(id)
    }

    pub fn reach_client(&mut self, conn: Conn, end: usize) -> Verdict {
        if self.sessions[conn].has_ended() {
            return Ok(());
        }
        let streams = &mut self.host.recording.streams[conn];
        let (client, before) = (streams.client, streams.sent.len());
        self.sessions[conn].receive(
            &streams.output[..end],
            &mut self.host.names,
            &mut streams.sent,
        );
        self.transmit(conn, before);
        if self.sessions[conn].has_ended() {
            self.host.scheduler.add(self.host.sockets[conn].delay_ms(), Job::HangUp(conn));
            return self.abandon(conn);
        }
        self.run_backlog(client)
    }

    pub fn hang_up(&mut self, id: ClientId) -> Verdict {
        let Some(conn) = self.clients.get(&id).and_then(|it| it.conn) else { return Ok(()) };
        match self.script {
            Some(_) => self.host.lose(conn)?,
            None => self.host.scheduler.add(self.host.sockets[conn].delay_ms(), Job::HangUp(conn)),
        }
        self.abandon(conn)
    }

    /// A client and a channel that have the delivery which `step` settles, its own if they do.
    pub fn holder(&self, step: &Step) -> Option<(ClientId, u16)> {
        let session = |client: &Client| client.conn.map(|conn| &self.sessions[conn]);
        if self
            .clients
            .get(&step.client)
            .and_then(session)
            .is_some_and(|it| it.name_delivery(step).is_some())
        {
            return Some((step.client, step.channel));
        }
        self.clients
            .iter()
            .find_map(|(&id, client)| Some((id, session(client)?.channel_with(&step.op)?)))
    }
}
