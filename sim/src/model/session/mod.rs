//! The clients' side of the broker: connections, channels and consumers.
//!
//! This file has what others may read, and the ways in which a connection or a channel ends.
//! `frames.rs` passes each frame to the part that it concerns.

mod channel;
mod chaos;
mod connection;
mod consumers;
mod frames;
mod handshake;
mod publisher;
mod reader;
mod token;

use leveret_core::manage::{Client, Discard, IncidentKind, Party};

use super::answer::{AmqpResult, ClientRequest, Expected, NOT_PERMITTED, Refusal};
use super::code::*;
use super::engine::{Engine, lives};
use super::env::Env;
use super::hazards::Hazard;
use super::ids::{ChannelId, ConsumerId, QueueId};
use crate::recording::Conn;
pub(crate) use channel::Channel;
pub(crate) use chaos::{FaultPoint, HOLD_MS, InjectedFault};
pub(crate) use connection::{Connection, Phase};
use consumers::Consumers;
pub(crate) use consumers::{Consumer, DeliveryTarget, Receiver};
pub(crate) use publisher::Mode;
pub(crate) use reader::{Reader, locate};

/// The most memory that the broker may count for an unfinished message, beyond twice its size.
const MESSAGE_OVERHEAD_BYTES: usize = 512;
/// And for each copy that a commit would make of it.
const COPY_OVERHEAD_BYTES: usize = 400;
/// The most that the reply text of an exception can hold.
const MAX_REPLY_TEXT_BYTES: usize = u8::MAX as usize;

#[derive(Debug, Default)]
pub(crate) struct Sessions<'a> {
    /// Every connection and every channel that there has ever been.
    connections: Vec<Connection<'a>>,
    channels: Vec<Channel<'a>>,
    consumers: Consumers<'a>,
    /// The connections whose sockets are open.
    connected: Vec<Conn>,
    /// The most memory that the last frames of lost connections may take. No limit applies to them.
    lost_input_bytes: usize,
}

/// What checkers and operators may read.
impl<'a> Sessions<'a> {
    pub fn connection(&self, conn: Conn) -> &Connection<'a> {
        &self.connections[conn]
    }

    pub fn connections(&self) -> &[Connection<'a>] {
        &self.connections
    }

    pub fn channels(&self) -> &[Channel<'a>] {
        &self.channels
    }

    pub fn consumers(&self) -> &Consumers<'a> {
        &self.consumers
    }

    pub fn lost_input_bytes(&self) -> usize {
        self.lost_input_bytes
    }

    /// The connections whose sockets are open.
    pub fn connected(&self) -> impl Iterator<Item = (Conn, &Connection<'a>)> {
        self.connected.iter().map(|&conn| (conn, &self.connections[conn]))
    }

    /// The connections that have opened a vhost and are not closing.
    pub fn open_connections(&self) -> impl Iterator<Item = &Connection<'a>> {
        self.connected().map(|it| it.1).filter(|it| it.phase == Phase::Open)
    }

    /// The channels that neither side has closed.
    pub fn open_channels(&self) -> impl Iterator<Item = ChannelId> {
        let channels = self.connected().flat_map(|(_, it)| it.channels.values());
        channels.copied().filter(|&id| !self.channels[id].closed)
    }

    /// The channels of a vhost, including those that wait for a close-ok.
    pub fn channels_in(&self, vhost: &str) -> impl Iterator<Item = ChannelId> {
        let open = self.open_connections().filter(move |it| it.vhost == vhost);
        open.flat_map(|it| it.channels.values().copied())
    }

    /// A channel, as reports show it to an operator.
    pub fn client(&self, id: ChannelId) -> Client {
        self.connections[self.channels[id].conn].client(self.channels[id].number)
    }

    /// Whether the present permissions of a consumer's user cover its queue.
    pub fn is_permitted(&self, id: ConsumerId, engine: &Engine<'a>) -> bool {
        let Consumer { channel, queue, .. } = self.consumers[id];
        self.channels[channel].may_consume(queue, engine)
    }

    fn forbidden_consumers(&self, id: ChannelId, engine: &Engine<'a>) -> Vec<ConsumerId> {
        let consumers = self.consumers.receiver(id).consumers.values().copied();
        consumers.filter(|&it| !self.is_permitted(it, engine)).collect()
    }

    /// Whether chaos keeps some connection waiting, so that the broker has not done all it will.
    pub fn is_any_delayed_by_chaos(&self, now_ms: u64) -> bool {
        self.open_connections().any(|it| it.fault().is_some_and(|it| it.delays_at(now_ms)))
    }

    /// The size of each message of a connection that is partly sent or in an open transaction.
    pub fn unfinished(&self, conn: Conn, engine: &Engine<'a>) -> impl Iterator<Item = usize> {
        let channels = self.connections[conn].channels.values();
        channels.flat_map(|&id| self.channels[id].publisher.unfinished(engine))
    }

    /// The most memory that the broker may count for those messages.
    pub fn reserved_bytes(&self, conn: Conn, engine: &Engine<'a>) -> usize {
        let channels = self.connections[conn].channels.values();
        let copies = channels.map(|&id| self.channels[id].publisher.uncommitted_copies(engine));
        let messages =
            self.unfinished(conn, engine).map(|bytes| 2 * bytes + MESSAGE_OVERHEAD_BYTES);
        messages.chain(copies.map(|count| count * COPY_OVERHEAD_BYTES)).sum()
    }

    /// Whether a connection has left messages unfinished for as long as it may.
    pub fn has_overdue_reservation(&self, conn: Conn, engine: &Engine<'a>, env: &Env<'a>) -> bool {
        let idle_ms = env.now_ms() - self.connections[conn].content_ms;
        self.reserved_bytes(conn, engine) > 0 && idle_ms >= env.config().reservation_timeout_ms
    }
}

/// What happens to a connection other than by its frames.
impl<'a> Sessions<'a> {
    pub fn open(&mut self, conn: Conn, env: &Env<'a>) {
        self.connected.push(conn);
        self.connections.push(Connection::new(conn, env));
    }

    /// The client stops reading, or reads again.
    pub fn set_stalled(&mut self, conn: Conn, stalled: bool, now_ms: u64) {
        self.connections[conn].set_stalled(stalled, now_ms);
    }

    /// The broker stops reading, or reads again.
    pub fn set_paused(&mut self, conn: Conn, paused: bool, now_ms: u64) {
        self.connections[conn].set_paused(paused, now_ms);
    }

    /// The socket is lost, and the broker is about to take all the frames that it has received.
    pub fn hang_up(&mut self, conn: Conn, engine: &Engine<'a>, env: &Env<'a>) {
        let connection = &mut self.connections[conn];
        connection.has_hung_up = true;
        let is_blocked = connection.paused && connection.next_content().is_some();
        env.hazards.note(Hazard::BlockedConnectionDies, is_blocked);
        self.lost_input_bytes += 2 * connection.waiting_bytes() * engine.all_queues().count();
    }

    /// Follows a delivery that the checkers have accepted.
    pub fn deliver(
        &mut self,
        target: DeliveryTarget,
        position: usize,
        (tag, redelivered): (u64, bool),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let consumer_tag = target.consumer.map(|id| self.consumers[id].tag);
        let handover =
            lives::Handover { consumer_tag, redelivered: Some(redelivered), no_ack: target.no_ack };
        let to = || Party::Client(self.client(target.channel));
        lives::note_delivery(engine, (target.queue, position), to, handover, env);
        self.consumers.deliver(target, position, (tag, redelivered), engine, env);
    }

    /// The publish or ack in the last frame, if chaos could have injected a fault there.
    pub fn take_fault_point(&mut self, conn: Conn) -> Option<FaultPoint> {
        self.connections[conn].chaos.take_point()
    }

    /// An operator has done something for which the broker must close the `chosen` connections.
    pub fn mark_for_closing(&mut self, chosen: impl Fn(&Connection<'a>) -> bool) {
        for it in self.connections.iter_mut().filter(|it| it.phase <= Phase::Open) {
            it.must_close |= chosen(it);
        }
    }

    /// Cancels a consumer whose client has not asked for that.
    pub fn cancel_by_broker(&mut self, id: ConsumerId, engine: &mut Engine<'a>, env: &Env<'a>) {
        self.consumers.cancel_by_broker(id, engine, env);
    }

    /// Follows a change of permissions. A client that takes no cancels has its channel closed
    /// instead, in [`close_channel_by_broker`](Self::close_channel_by_broker).
    pub fn cancel_forbidden_consumers(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        let connections = self.open_connections().filter(|it| it.wants_cancels && !it.must_close);
        let channels = connections.flat_map(|it| it.channels.values());
        for id in Vec::from_iter(channels.flat_map(|&id| self.forbidden_consumers(id, engine))) {
            self.consumers.cancel_by_broker(id, engine, env);
        }
    }

    /// Deletes a queue and cancels its consumers. Returns how many messages waited in it.
    pub fn delete_queue(&mut self, id: QueueId, engine: &mut Engine<'a>) -> usize {
        let messages = engine.queue(id).waiting_count();
        self.consumers.note_queue_deleted(engine.remove_queue(id, Discard::QueueDeleted));
        messages
    }

    /// Closes a connection for a shutdown or an operator.
    pub fn force_close(
        &mut self,
        conn: Conn,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> ClientRequest<'a> {
        let refusal = Refusal(CONNECTION_FORCED, "it is told to");
        self.answer((conn, 0), "a forced close", Err(refusal), engine, env)
    }

    /// Closes a connection whose unfinished messages take memory that others wait for.
    pub fn evict(
        &mut self,
        conn: Conn,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> ClientRequest<'a> {
        let refusal =
            Refusal(RESOURCE_ERROR, "its unfinished messages take memory that others need");
        self.answer((conn, 0), "the memory limit", Err(refusal), engine, env)
    }

    /// Closes a channel if it has a consumer that its user may no longer have, or a delivery that
    /// has waited too long for its ack.
    pub fn close_channel_by_broker(
        &mut self,
        (conn, number): (Conn, u16),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> Option<ClientRequest<'a>> {
        let &id = self.connections[conn].channels.get(&number)?;
        let (name, refusal) = if !self.forbidden_consumers(id, engine).is_empty() {
            ("a change of permissions", NOT_PERMITTED)
        } else if self.consumers.receiver(id).ack_deadline_ms()? <= env.now_ms() {
            ("a late ack", Refusal(PRECONDITION_FAILED, "a delivery waits too long for its ack"))
        } else {
            return None;
        };
        Some(self.answer((conn, number), name, Err(refusal), engine, env))
    }

    /// Records the incident of an exception that has just closed a channel. The log has its `text`.
    pub fn note_channel_error(
        &self,
        (conn, number): (Conn, u16),
        text: &str,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let connection = &self.connections[conn];
        if let Some(&id) = connection.channels.get(&number) {
            let text = text[..text.floor_char_boundary(MAX_REPLY_TEXT_BYTES)].into();
            let kind = IncidentKind::ChannelError { code: self.channels[id].error_code, text };
            connection.note_incident(number, (kind, None), engine, env);
        }
    }

    /// Says what the client must be sent. A refusal closes the channel or the connection.
    fn answer(
        &mut self,
        (conn, channel): (Conn, u16),
        name: &'static str,
        result: AmqpResult<Expected<'a>>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> ClientRequest<'a> {
        let expected =
            result.unwrap_or_else(|refusal| match self.connections[conn].channels.get(&channel) {
                Some(&id) if (400..500).contains(&refusal.0) => {
                    self.channels[id].error_code = refusal.0;
                    self.close_channel(id, engine, env);
                    Expected::Exception { channel, refusal }
                }
                _ => {
                    self.end(conn, Phase::Closing, engine, env);
                    Expected::Exception { channel: 0, refusal }
                }
            });
        ClientRequest { conn, channel, name, blame: None, expected }
    }

    fn close_channel(&mut self, id: ChannelId, engine: &mut Engine<'a>, env: &Env<'a>) {
        let in_slices = self.consumers.held_by(id) > env.config().slice_messages
            || self.consumers.is_cleaning_up(self.channels[id].conn);
        self.release_channel(id, in_slices, engine, env);
    }

    fn release_channel(
        &mut self,
        id: ChannelId,
        in_slices: bool,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let channel = &mut self.channels[id];
        channel.close(engine);
        let is_shovel = self.connections[channel.conn].is_shovel();
        self.consumers.close_channel(channel, (is_shovel, in_slices), engine, env);
    }

    /// The broker ends so many more of what a connection has given up, or with 0, has ended all.
    pub fn clean_up(&mut self, conn: Conn, count: u64, engine: &mut Engine<'a>, env: &Env<'a>) {
        self.consumers.clean_up(conn, (count > 0).then_some(count), engine, env);
    }

    /// Deletes an exclusive queue, if its connection has ended. Says whether it has.
    pub fn delete_exclusive_queue(&mut self, id: QueueId, engine: &mut Engine<'a>) -> bool {
        let Some(conn) =
            engine.queue(id).owner.filter(|&it| self.connections[it].phase > Phase::Open)
        else {
            return false;
        };
        self.delete_queue(id, engine);
        self.consumers.is_cleaning_up(conn)
    }

    fn delete_exclusive_queues(&mut self, conn: Conn, engine: &mut Engine<'a>) {
        for id in 0..engine.queues().len() {
            if engine.queue(id).owner == Some(conn) {
                self.delete_queue(id, engine);
            }
        }
    }

    /// Moves on to a closing phase. The first such move releases all that the connection holds.
    pub fn end(&mut self, conn: Conn, phase: Phase, engine: &mut Engine<'a>, env: &Env<'a>) {
        self.connected.retain(|&other| other != conn || phase != Phase::Gone);
        let connection = &mut self.connections[conn];
        if std::mem::replace(&mut connection.phase, phase) > Phase::Open {
            return;
        }
        connection.since_ms = env.now_ms();
        let channels = std::mem::take(&mut connection.channels);
        let queues = engine.live_queues().filter(|it| it.owner == Some(conn)).count();
        let held: usize = channels.values().map(|&id| self.consumers.held_by(id)).sum();
        let in_slices =
            held + queues > env.config().slice_messages || self.consumers.is_cleaning_up(conn);
        for channel in channels.into_values() {
            self.release_channel(channel, in_slices, engine, env);
        }
        let client = |conn: Conn| env.recording.streams[conn].client;
        let has_reconnected =
            self.connected.iter().any(|&it| it > conn && client(it) == client(conn));
        env.hazards.note(Hazard::ConnectionNamesake, has_reconnected && queues > 0);
        match in_slices {
            true => self.consumers.defer_exclusive_queues(conn),
            false => self.delete_exclusive_queues(conn, engine),
        }
    }

    pub fn end_all(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        while let Some(&conn) = self.connected.first() {
            self.end(conn, Phase::Gone, engine, env);
        }
        for conn in self.consumers.cleaning_connections() {
            self.clean_up(conn, 0, engine, env);
            self.delete_exclusive_queues(conn, engine);
        }
    }

    /// A crash on purpose cuts every connection.
    pub fn crash(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        self.connected.iter().for_each(|&conn| self.connections[conn].chaos.crash(env));
        self.end_all(engine, env);
    }
}
