//! A channel, and its methods that declare, bind and purge.

use leveret_core::Chooser;
use leveret_core::wire::*;

use super::connection::Connection;
use super::publisher::Publisher;
use crate::model::answer::{AmqpResult, Expected, Reply, reply, require};
use crate::model::code::*;
use crate::model::engine::{
    Binding, Declarer, Engine, NO_QUEUE, Name, Principal, RESERVED, Right, State, Target, clean,
    exchange_name,
};
use crate::model::env::Env;
use crate::model::hazards::Hazard;
use crate::model::ids::{ChannelId, QueueId};
use crate::model::reply_to::{REPLY_TO, is_address};
use crate::recording::Conn;

/// One opening of a channel. Opening the number again makes another.
#[derive(Debug)]
pub(crate) struct Channel<'a> {
    pub id: ChannelId,
    pub conn: Conn,
    pub number: u16,
    pub closed: bool,
    pub publisher: Publisher<'a>,
    pub(super) principal: Principal<'a>,
    /// The reply code of the exception that has closed it.
    pub(super) error_code: u16,
    last_declared_queue: Option<Name<'a>>,
}

impl<'a> Channel<'a> {
    pub(super) fn new(id: ChannelId, number: u16, connection: &Connection<'a>) -> Self {
        Self {
            id,
            conn: connection.id,
            number,
            closed: false,
            publisher: Publisher::default(),
            principal: connection.principal(),
            error_code: 0,
            last_declared_queue: None,
        }
    }

    pub(super) fn close(&mut self, engine: &mut Engine<'a>) {
        self.closed = true;
        self.publisher.close(engine);
    }

    pub(super) fn may_consume(&self, queue: QueueId, engine: &Engine<'a>) -> bool {
        match &*engine.queue(queue).name {
            name if is_address(name) => engine.access().may_enter(self.principal).is_ok(),
            name => engine.access().may(self.principal, Right::Read, name).is_ok(),
        }
    }

    pub(super) fn declare_exchange(
        &self,
        it: ExchangeDeclare<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        if it.passive {
            engine.access().may_enter(self.principal)?;
            engine.topology()[self.principal.vhost]
                .require_exchange(&exchange_name(it.exchange)?)?;
        } else {
            engine.declare_exchange(self.principal, it, env)?;
        }
        Reply::of("exchange.declare-ok").unless(it.no_wait)
    }

    pub(super) fn delete_exchange(
        &self,
        it: ExchangeDelete<'a>,
        engine: &mut Engine<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let name = exchange_name(it.exchange)?;
        engine.access().may(self.principal, Right::Configure, &*name)?;
        engine.delete_exchange(self.principal.vhost, name, it.if_unused)?;
        Reply::of("exchange.delete-ok").unless(it.no_wait)
    }

    pub(super) fn bind_exchange(
        &self,
        it: ExchangeBind<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (source, destination) = (exchange_name(it.source)?, exchange_name(it.destination)?);
        engine.may_bind(self.principal, &source, &destination, it.routing_key)?;
        engine.topology()[self.principal.vhost].require_exchange(&destination)?;
        let binding =
            Binding::new(source, Target::Exchange(destination), it.routing_key, it.arguments);
        engine.bind(self.principal.vhost, binding, env)?;
        Reply::of("exchange.bind-ok").unless(it.no_wait)
    }

    pub(super) fn unbind_exchange(
        &self,
        it: ExchangeUnbind<'a>,
        engine: &mut Engine<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (source, destination) = (exchange_name(it.source)?, exchange_name(it.destination)?);
        engine.may_bind(self.principal, &source, &destination, it.routing_key)?;
        let binding =
            Binding::new(source, Target::Exchange(destination), it.routing_key, it.arguments);
        engine.unbind(self.principal.vhost, &binding);
        Reply::of("exchange.unbind-ok").unless(it.no_wait)
    }

    /// An empty name stands for the channel's last declared queue.
    fn queue_name(&self, name: &'a str) -> AmqpResult<Name<'a>> {
        if name.is_empty() {
            self.last_declared_queue.clone().ok_or(NO_QUEUE)
        } else {
            Ok(clean(name))
        }
    }

    /// The permission is checked first, so that a refusal does not reveal which queues exist.
    pub(super) fn find_queue(
        &self,
        name: &'a str,
        right: Right,
        engine: &Engine<'a>,
    ) -> AmqpResult<Option<QueueId>> {
        let name = self.queue_name(name)?;
        engine.access().may(self.principal, right, &*name)?;
        engine.find_queue_for(Declarer::Connection(self.conn), self.principal.vhost, &name)
    }

    pub(super) fn require_queue(
        &self,
        name: &'a str,
        right: Right,
        engine: &Engine<'a>,
    ) -> AmqpResult<QueueId> {
        self.find_queue(name, right, engine)?.ok_or(NO_QUEUE)
    }

    pub(super) fn declare_queue(
        &mut self,
        it: QueueDeclare<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let declare_ok = |name, messages, consumers| {
            let (subject, messages, consumers) = (Some(name), Some(messages), Some(consumers));
            Reply { method: "queue.declare-ok", subject, messages, consumers }.unless(it.no_wait)
        };
        if it.passive {
            engine.access().may_enter(self.principal)?;
        }
        let (mut name, vhost, by) =
            (clean(it.queue), self.principal.vhost, Declarer::Connection(self.conn));
        if name == REPLY_TO || is_address(&name) {
            // This asks whether the client behind a direct reply-to address is still there.
            let exists = name == REPLY_TO || engine.topology().find_queue(vhost, &name).is_some();
            require(exists, NOT_FOUND, "nobody has that reply address")?;
            return declare_ok(name, 0, 1);
        }
        require(it.passive || !name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        if name.is_empty() && !it.passive {
            let chosen = (env.hints.choice(&Chooser::QueueName)).filter(|it| {
                it.starts_with("amq.gen-") && !engine.has_ever_had_queue(it.as_bytes())
            });
            name = chosen.unwrap_or("amq.gen-(a new name)").to_owned().into();
        }
        let id = match it.passive {
            true => engine.find_queue_for(by, vhost, &name)?.ok_or(NO_QUEUE)?,
            false => engine.declare_queue(self.principal, by, name.clone(), it, env)?,
        };
        self.last_declared_queue = Some(name.clone());
        engine.touch_queue(id, env);
        declare_ok(name, engine.queue(id).ready_count(), engine.queue(id).consumers.len())
    }

    /// The exchange and the key of a queue's binding, if the user may change it. With neither a
    /// queue nor a key named, the key is the last declared queue's name.
    fn binding_source(
        &self,
        (queue, exchange, key): (&'a str, &'a str, &[u8]),
        engine: &Engine<'a>,
    ) -> AmqpResult<(Name<'a>, Vec<u8>)> {
        let (name, source) = (self.queue_name(queue)?, exchange_name(exchange)?);
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        engine.may_bind(self.principal, &source, &name, key)?;
        Ok((source, key.into()))
    }

    pub(super) fn bind_queue(
        &self,
        it: QueueBind<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (source, key) = self.binding_source((it.queue, it.exchange, it.routing_key), engine)?;
        engine.topology()[self.principal.vhost].require_exchange(&source)?;
        let target = Target::Queue(self.require_queue(it.queue, Right::Write, engine)?);
        engine.bind(self.principal.vhost, Binding::new(source, target, &key, it.arguments), env)?;
        Reply::of("queue.bind-ok").unless(it.no_wait)
    }

    pub(super) fn unbind_queue(
        &self,
        it: QueueUnbind<'a>,
        engine: &mut Engine<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let (source, key) = self.binding_source((it.queue, it.exchange, it.routing_key), engine)?;
        if let Some(queue) = self.find_queue(it.queue, Right::Write, engine)? {
            let binding = Binding::new(source, Target::Queue(queue), &key, it.arguments);
            engine.unbind(self.principal.vhost, &binding);
        }
        reply("queue.unbind-ok")
    }

    pub(super) fn purge_queue(
        &self,
        it: QueuePurge<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let queue = self.require_queue(it.queue, Right::Read, engine)?;
        require(
            engine.queue(queue).stream.is_none(),
            NOT_IMPLEMENTED,
            "a stream cannot be purged",
        )?;
        let mut copies = engine.queue(queue).copies().iter();
        let has_requeued = copies.any(|copy| copy.state == State::Ready && copy.returns > 0);
        env.hazards.note(Hazard::PurgeOfRequeued, has_requeued);
        Reply { messages: Some(engine.purge(queue)), ..Reply::of("queue.purge-ok") }
            .unless(it.no_wait)
    }
}
