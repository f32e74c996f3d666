//! Passes each of a client's frames to the connection, channel or consumers that it concerns.

use leveret_core::manage::{Fault, LimitKind, Token};
use leveret_core::wire::*;

use super::Sessions;
use super::channel::Channel;
use super::connection::Phase;
use super::handshake::Login;
use super::publisher::{Header, Mode};
use super::token::TokenLogin;
use crate::model::answer::{
    AmqpResult, ClientRequest, Expected, NOT_ADMITTED, Peek, Refusal, Reply, reply, require,
};
use crate::model::code::*;
use crate::model::engine::{Engine, Outcome, Right};
use crate::model::env::Env;
use crate::model::ids::ChannelId;
use crate::recording::Conn;

/// How many closes are answered on a connection that is closing already.
const MAX_LATE_CLOSES: usize = 8;

/// The frames of a connection.
impl<'a> Sessions<'a> {
    /// Notes that bytes up to `end` have reached the broker. The protocol header is answered at
    /// once.
    pub fn receive(
        &mut self,
        conn: Conn,
        end: usize,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> Option<ClientRequest<'a>> {
        let connection = &mut self.connections[conn];
        connection.receive(end, env.now_ms());
        if !connection.take_protocol_header() {
            return None;
        }
        if connection.has_wrong_protocol {
            self.end(conn, Phase::Finished, engine, env);
            return None;
        }
        Some(self.answer((conn, 0), "the protocol header", reply("connection.start"), engine, env))
    }

    /// The host has checked the password that the core gave it, and may have found a valid `token`.
    /// That means nothing to a connection whose socket is gone.
    pub fn follow_check(
        &mut self,
        conn: Conn,
        token: Option<&'a Token>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> Option<ClientRequest<'a>> {
        let (connection, token) =
            (&mut self.connections[conn], token.and_then(|it| TokenLogin::new(it, env)));
        if connection.has_hung_up {
            return None;
        } else if connection.phase == Phase::Password {
            token.into_iter().for_each(|it| connection.log_in_with(it));
            let login = connection.finish_login(env);
            let result = self.follow_login(conn, login, engine, env);
            return Some(self.answer((conn, 0), "the login", result, engine, env));
        }
        connection.token.filter(|it| it.is_renewing && connection.phase == Phase::Open)?;
        let result = connection.renew(token, engine.access());
        if result.is_ok() {
            connection
                .channels
                .values()
                .for_each(|&id| self.channels[id].principal = connection.principal());
            self.cancel_forbidden_consumers(engine, env);
        }
        let result = result.and(reply("connection.update-secret-ok"));
        Some(self.answer((conn, 0), "a new token", result, engine, env))
    }

    fn follow_login(
        &mut self,
        conn: Conn,
        login: Login,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        match login {
            Login::Pending => Ok(Expected::Nothing),
            Login::Accepted => reply("connection.tune"),
            Login::Refused(refusal) => Err(refusal),
            Login::Dropped => {
                self.end(conn, Phase::Finished, engine, env);
                Ok(Expected::Nothing)
            }
        }
    }

    /// Applies the connection's next frame, which `Connection::has_frame` says is there.
    pub fn take_frame(
        &mut self,
        conn: Conn,
        peek: Peek<'_, 'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> ClientRequest<'a> {
        let phase = self.connections[conn].phase;
        let Some(frame) = self.connections[conn].take_frame() else {
            let result = require(phase == Phase::Closing, FRAME_ERROR, "the bytes are no frame");
            let result = result.map(|()| Expected::Nothing);
            let request = self.answer((conn, 0), "a bad frame", result, engine, env);
            self.end(conn, Phase::Finished, engine, env);
            return request;
        };
        let decoded = match frame.kind {
            FrameKind::Method => Method::decode(frame.payload)
                .map_err(|_| Refusal(FRAME_ERROR, "the method cannot be decoded")),
            _ => Err(Refusal(UNEXPECTED_FRAME, "no publish is under way")),
        };
        let result = match (phase, frame.kind, frame.channel) {
            (Phase::Closing, FrameKind::Method, 0) => {
                self.take_while_closing(conn, frame, engine, env)
            }
            (Phase::Closing, ..) | (_, FrameKind::Heartbeat, 0) => Ok(Expected::Nothing),
            (_, FrameKind::Method, 0) => {
                decoded.and_then(|it| self.take_connection_method(conn, it, engine, env))
            }
            (
                Phase::Open,
                FrameKind::Method | FrameKind::Header | FrameKind::Body,
                number @ 1..,
            ) => match self.connections[conn].channels.get(&number) {
                None => decoded.and_then(|it| self.open_channel(conn, number, it, engine)),
                Some(&id) if self.channels[id].closed => self.take_on_closed_channel(id, frame),
                Some(&id) if self.channels[id].publisher.awaits_content() => {
                    self.take_content(id, frame, engine, env).map(|()| Expected::Nothing)
                }
                Some(&id) => decoded.and_then(|it| self.take_method(id, it, peek, engine, env)),
            },
            _ => Err(Refusal(UNEXPECTED_FRAME, "such a frame cannot come on that channel now")),
        };
        let (name, blame) = match (decoded, frame.kind) {
            (Ok(method), _) => (method.name(), method.id()),
            (_, FrameKind::Header | FrameKind::Body) => ("content", BasicPublish::ID),
            _ => ("a frame", MethodId::default()),
        };
        // For a frame out of place, RabbitMQ is not consistent about the method that it names.
        let is_clear =
            matches!(result, Err(Refusal(..500 | NOT_IMPLEMENTED, _))) && phase != Phase::StartOk;
        let request = self.answer((conn, frame.channel), name, result, engine, env);
        ClientRequest { blame: is_clear.then_some(blame), ..request }
    }

    fn take_while_closing(
        &mut self,
        conn: Conn,
        frame: Frame<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (id, connection) = (MethodId::of_payload(frame.payload), &mut self.connections[conn]);
        connection.late_closes += usize::from(id == ConnectionClose::ID);
        if id == ConnectionCloseOk::ID || connection.late_closes == MAX_LATE_CLOSES {
            self.end(conn, Phase::Finished, engine, env);
        }
        Reply::of("connection.close-ok").unless(id != ConnectionClose::ID)
    }

    fn take_connection_method(
        &mut self,
        conn: Conn,
        method: Method<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let connection = &mut self.connections[conn];
        match (connection.phase, method) {
            (_, Method::ConnectionClose(_)) => {
                self.end(conn, Phase::Closing, engine, env);
                reply("connection.close-ok")
            }
            (Phase::StartOk, Method::ConnectionStartOk(start)) => {
                let login = connection.log_in(start, engine.access(), env);
                self.follow_login(conn, login, engine, env)
            }
            (Phase::TuneOk, Method::ConnectionTuneOk(tune)) => {
                connection.tune(tune, env).map(|()| Expected::Nothing)
            }
            (Phase::Vhost, Method::ConnectionOpen(open)) => {
                self.open_vhost(conn, open.vhost, engine)
            }
            (Phase::Open, Method::ConnectionUpdateSecret(_)) => {
                Reply::of("connection.update-secret-ok").unless(connection.update_secret())
            }
            (Phase::Open, _) => Err(Refusal(CHANNEL_ERROR, "it does not belong on channel 0")),
            _ => Err(Refusal(COMMAND_INVALID, "the handshake has no place for it")),
        }
    }

    fn open_vhost(
        &mut self,
        conn: Conn,
        vhost: &'a str,
        engine: &mut Engine<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (user, access) = (self.connections[conn].user, engine.access());
        require(engine.topology().has_vhost(vhost), NOT_ALLOWED, "there is no such vhost")?;
        NOT_ADMITTED.unless(access.admits(self.connections[conn].principal().user, vhost))?;
        let count = || self.open_connections().filter(|it| it.vhost == vhost).count();
        access.limit(LimitKind::VhostConnections, vhost.as_bytes(), count)?;
        let count = || self.open_connections().filter(|it| it.user == user).count();
        access.limit(LimitKind::UserConnections, user, count)?;
        engine.stats.count(|it| &mut it.connections_opened);
        let connection = &mut self.connections[conn];
        (connection.phase, connection.vhost) = (Phase::Open, vhost);
        reply("connection.open-ok")
    }

    fn open_channel(
        &mut self,
        conn: Conn,
        number: u16,
        method: Method<'a>,
        engine: &mut Engine<'a>,
    ) -> AmqpResult<Expected<'a>> {
        match method {
            Method::ChannelOpen(_) => {}
            Method::ChannelCloseOk(_) => return Ok(Expected::Nothing),
            _ => return Err(Refusal(CHANNEL_ERROR, "the channel is not open")),
        }
        let (connection, id) = (&self.connections[conn], self.channels.len());
        let has_room = connection.channels.len() < connection.channel_max.into();
        require(has_room, NOT_ALLOWED, "it has all the channels that were agreed")?;
        let own = || self.open_connections().filter(|it| it.user == connection.user);
        let count = || own().map(|it| it.channels.len()).sum();
        engine.access().limit(LimitKind::UserChannels, connection.user, count)?;
        engine.stats.count(|it| &mut it.channels_opened);
        self.channels.push(Channel::new(id, number, connection));
        self.connections[conn].channels.insert(number, id);
        self.consumers.add_channel();
        reply("channel.open-ok")
    }
}

/// The frames of a channel.
impl<'a> Sessions<'a> {
    /// The broker has raised an exception, and discards frames until the client's close-ok.
    fn take_on_closed_channel(
        &mut self,
        id: ChannelId,
        frame: Frame<'a>,
    ) -> AmqpResult<Expected<'a>> {
        match (frame.kind, MethodId::of_payload(frame.payload)) {
            (FrameKind::Method, ChannelClose::ID) => return reply("channel.close-ok"),
            (FrameKind::Method, ChannelCloseOk::ID) => self.free_channel_number(id),
            _ => {}
        }
        Ok(Expected::Nothing)
    }

    fn free_channel_number(&mut self, id: ChannelId) {
        self.connections[self.channels[id].conn].channels.remove(&self.channels[id].number);
    }

    fn take_content(
        &mut self,
        id: ChannelId,
        frame: Frame<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<()> {
        let Channel { conn, number, .. } = self.channels[id];
        match (frame.kind, self.channels[id].publisher.awaits_header()) {
            (FrameKind::Header, true) => {
                let reserved_bytes = || self.reserved_bytes(conn, engine);
                let (user, address) =
                    (self.channels[id].principal.user, self.consumers.reply_address(id, engine));
                let header =
                    Header::read(frame, user, reserved_bytes, address, engine.access(), env)?;
                self.channels[id].publisher.add_header(header);
            }
            (FrameKind::Body, false) => self.channels[id].publisher.add_body(frame.payload),
            _ => return Err(Refusal(UNEXPECTED_FRAME, "the content of a publish must come first")),
        }
        let connection = &mut self.connections[conn];
        connection.content_ms = env.now_ms();
        self.channels[id].publisher.publish_if_complete((id, number), connection, engine, env)
    }

    fn take_method(
        &mut self,
        id: ChannelId,
        method: Method<'a>,
        peek: Peek<'_, 'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let refusal = |requeue, retry_type| match requeue {
            true => Outcome::Requeue(Some(retry_type)),
            false => Outcome::Reject,
        };
        let (channel, consumers) = (&mut self.channels[id], &mut self.consumers);
        match method {
            Method::ChannelOpen(_) => Err(Refusal(CHANNEL_ERROR, "the channel is open already")),
            Method::ChannelClose(_) => {
                self.close_channel(id, engine, env);
                self.free_channel_number(id);
                reply("channel.close-ok")
            }
            Method::ChannelFlow(flow) => {
                require(flow.active, NOT_IMPLEMENTED, "a client cannot stop the flow")?;
                reply("channel.flow-ok")
            }
            Method::AccessRequest(_) => reply("access.request-ok"),

            Method::ExchangeDeclare(it) => channel.declare_exchange(it, engine, env),
            Method::ExchangeDelete(it) => channel.delete_exchange(it, engine),
            Method::ExchangeBind(it) => channel.bind_exchange(it, engine, env),
            Method::ExchangeUnbind(it) => channel.unbind_exchange(it, engine),
            Method::QueueDeclare(it) => channel.declare_queue(it, engine, env),
            Method::QueueBind(it) => channel.bind_queue(it, engine, env),
            Method::QueueUnbind(it) => channel.unbind_queue(it, engine),
            Method::QueuePurge(it) => channel.purge_queue(it, engine, env),
            Method::QueueDelete(it) => {
                let (earlier, mut messages) = (consumers.receiver(id).cancelled.len(), 0);
                if let Some(queue) = channel.find_queue(it.queue, Right::Configure, engine)? {
                    engine.may_delete_queue(queue, it.if_unused, it.if_empty)?;
                    messages = self.delete_queue(queue, engine);
                }
                self.consumers.order_cancels_after_delete_ok(id, earlier, it.no_wait);
                Reply { messages: Some(messages), ..Reply::of("queue.delete-ok") }
                    .unless(it.no_wait)
            }

            Method::BasicPublish(it) => channel.publisher.start(it).map(|()| Expected::Nothing),
            Method::BasicQos(it) => consumers.set_prefetch(id, it, engine, env),
            Method::BasicConsume(it) => consumers.consume(channel, it, peek, engine, env),
            Method::BasicCancel(it) => consumers.cancel(id, it, engine, env),
            Method::BasicCancelOk(_) => Ok(Expected::Nothing),
            Method::BasicGet(it) => consumers.get(channel, it, engine, env),
            Method::BasicAck(it) => {
                self.acknowledge(id, (it.delivery_tag, it.multiple), Outcome::Ack, engine, env)
            }
            Method::BasicReject(it) => {
                let outcome = refusal(it.requeue, "failed");
                self.acknowledge(id, (it.delivery_tag, false), outcome, engine, env)
            }
            Method::BasicNack(it) => {
                let outcome = refusal(it.requeue, "returned");
                self.acknowledge(id, (it.delivery_tag, it.multiple), outcome, engine, env)
            }
            Method::BasicRecover(BasicRecover { requeue })
            | Method::BasicRecoverAsync(BasicRecoverAsync { requeue }) => {
                require(requeue, NOT_IMPLEMENTED, "a recover must requeue")?;
                consumers.requeue_all(
                    channel,
                    self.connections[channel.conn].is_shovel(),
                    engine,
                    env,
                );
                Reply::of("basic.recover-ok").unless(matches!(method, Method::BasicRecoverAsync(_)))
            }

            Method::ConfirmSelect(it) => {
                channel.publisher.select(Mode::Confirm)?;
                Reply::of("confirm.select-ok").unless(it.no_wait)
            }
            Method::TxSelect(_) => {
                channel.publisher.select(Mode::Transaction).and(reply("tx.select-ok"))
            }
            Method::TxCommit(_) => {
                channel.publisher.require_transaction()?;
                // A queue that refuses a message does not keep the rest from taking effect.
                let refusals = channel.publisher.commit(channel.principal, engine, env)?;
                consumers.commit(id, engine, env);
                let rule = "a full queue refuses part of a transaction";
                require(refusals == 0, PRECONDITION_FAILED, rule).and(reply("tx.commit-ok"))
            }
            Method::TxRollback(_) => {
                channel.publisher.require_transaction()?;
                channel.publisher.roll_back(engine);
                consumers.roll_back(id);
                reply("tx.rollback-ok")
            }
            _ => Err(Refusal(COMMAND_INVALID, "no client may send it on a channel")),
        }
    }

    /// An ack, a nack or a reject. Chaos may lose an ack, or cancel its consumer.
    fn acknowledge(
        &mut self,
        id: ChannelId,
        (tag, multiple): (u64, bool),
        outcome: Outcome,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (channel, everything) = (&self.channels[id], multiple && tag == 0);
        let named = self.consumers.receiver(id).unacked.get(&tag).copied();
        require(
            everything || named.is_some(),
            PRECONDITION_FAILED,
            "no such delivery is outstanding",
        )?;
        if let (Outcome::Ack, Some(unacked)) = (outcome, named) {
            let connection = &mut self.connections[channel.conn];
            let cancellable = (unacked.consumer)
                .filter(|&it| connection.wants_cancels && self.consumers.is_consuming(it, engine));
            let queue = engine.queue(unacked.queue);
            match (connection.chaos.at_ack(id, queue, cancellable.is_some(), env), cancellable) {
                (Some(Fault::Redeliver), _) => return Ok(Expected::Nothing),
                (Some(Fault::CancelConsumer), Some(it)) => {
                    self.consumers.cancel_by_broker(it, engine, env)
                }
                _ => {}
            }
        }
        let tags = if multiple { 0 } else { tag }..=if everything { u64::MAX } else { tag };
        self.consumers.acknowledge(channel, tags, outcome, engine, env);
        Ok(Expected::Nothing)
    }
}
