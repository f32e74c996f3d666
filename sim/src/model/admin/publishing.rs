//! The messages that an operator publishes, one at a time or many.

use leveret_core::manage::RefusalKind::{self, Conflict, Denied, Invalid};
use leveret_core::manage::{Answer, IncidentKind, Party, Request};
use leveret_core::wire::{Properties, Value};

use super::rights::{AdminResult, Operator, ensure, shared_queue};
use crate::history::Content;
use crate::model::engine::{Engine, Message, Right, accept_route_headers, expiration_ms, lives};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};

/// The exchange, the routing key, the properties and the body.
pub(super) type Parts<'a> = (&'a str, &'a [u8], &'a [u8], &'a [u8]);

/// Makes the checks that come before routing. `may_be_anyone` lifts that of the `user-id`.
pub(super) fn accept<'a>(
    operator: Operator<'a>,
    (vhost, (exchange, key, sent, body)): (&'a str, Parts<'a>),
    may_be_anyone: bool,
    engine: &Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Message<'a>> {
    let (principal, config) = (operator.enter(vhost, engine)?, env.config());
    ensure(body.len() <= config.max_message_bytes.min(config.memory_limit_bytes / 2), Invalid)?;
    let properties = Properties::decode(sent).map_err(|_| Invalid)?;
    let is_own_id = properties.user_id.is_none_or(|it| Some(it) == operator.0.name())
        || engine.access().has_tag(operator.0, "impersonator");
    let mut lists = ["CC", "BCC"].into_iter().filter_map(|name| properties.headers?.get(name));
    let is_valid = (is_own_id || may_be_anyone)
        && properties.expiration.is_none_or(|text| expiration_ms(text).is_some())
        && lists.all(|value| matches!(value, Value::Array(_)));
    ensure(is_valid, Invalid)?;
    let content = Content { properties: sent.into(), body: body.into() };
    let message = Message::new(vhost, exchange.as_bytes(), key, sent, content);
    engine.may_route(principal, Right::Write, exchange.as_bytes(), &message.keys())?;
    Ok(message)
}

pub(super) fn publish<'a>(
    operator: Operator<'a>,
    mut message: Message<'a>,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<MessageId> {
    accept_route_headers(engine.access(), operator.0, &mut message)?;
    engine.topology()[message.vhost].admit_publish(message.exchange)?;
    message.queues = engine.route(message.exchange, &mut message, env);
    engine.stats.count(|it| &mut it.published);
    if message.queues.is_empty() {
        let (exchange, routing_key) = (message.exchange.into(), message.key.into());
        let kind = IncidentKind::UnroutableRequest { exchange, routing_key };
        let headers = Some(message.headers());
        engine.stats.incidents.note(message.vhost, (kind, 1), None, headers, &env.clocks);
        engine.stats.count(|it| &mut it.unroutable_returned);
    }
    message.hide_blind_copies();
    let id = engine.add_message(message);
    lives::note_publish(engine, id, || Party::Operator(operator.name()), false, env);
    engine.enqueue(id, env);
    Ok(id)
}

/// The answer to the publish of one message.
pub(super) fn receipt(id: MessageId, engine: &Engine<'_>) -> Answer {
    let message = &engine.messages()[id];
    let arrivals = message.arrivals.iter();
    let mut queues =
        Vec::from_iter(arrivals.map(|&(id, it)| (engine.queue(id).name.to_string(), it)));
    queues.sort_by(|a, b| a.0.cmp(&b.0));
    Answer::Published { routed: message.is_routed, accepted: message.refusals == 0, queues }
}

/// How far a request with many messages has come.
#[derive(Debug, PartialEq)]
pub(crate) struct Batch {
    into: Option<QueueId>,
    pub count: usize,
    pub unroutable: usize,
    pub refusal: Option<RefusalKind>,
    /// How the next message must be refused, if the broker comes to it.
    pub next_refusal: Option<RefusalKind>,
}

impl Batch {
    pub(super) fn new<'a>(
        operator: Operator<'a>,
        (vhost, into): (&'a str, Option<&str>),
        engine: &Engine<'a>,
    ) -> AdminResult<Self> {
        operator.enter(vhost, engine)?;
        let into = into.map(|name| {
            operator.may(Right::Write, vhost, "", engine)?;
            shared_queue(vhost, name, engine)
        });
        Ok(Self {
            into: into.transpose()?,
            count: 0,
            unroutable: 0,
            refusal: None,
            next_refusal: None,
        })
    }

    /// Makes the checks of the next message, if there is one and nothing has been refused.
    pub(super) fn accept_next<'a>(
        &self,
        operator: Operator<'a>,
        request: &'a Request,
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> Option<AdminResult<Message<'a>>> {
        let Request::PublishMany { vhost, messages, .. } = request else { return None };
        let it = messages.get(self.count).filter(|_| self.refusal.is_none())?;
        let parts = (&*it.exchange, &*it.routing_key, &*it.properties, &*it.body);
        let may_be_anyone = self.into.is_some() && operator.is_administrator(engine);
        Some(accept(operator, (vhost, parts), may_be_anyone, engine, env))
    }

    /// Returns whether the message is stored.
    pub(super) fn publish<'a>(
        &mut self,
        operator: Operator<'a>,
        message: Message<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> bool {
        let published = match self.into {
            Some(queue) => load(operator, message, queue, engine, env),
            None => publish(operator, message, engine, env),
        };
        let message = published.map(|id| &engine.messages()[id]);
        match message {
            Err(refusal) => self.refusal = Some(refusal),
            Ok(it) if it.refusals > 0 => self.refusal = Some(Conflict),
            Ok(it) => {
                self.count += 1;
                self.unroutable += usize::from(!it.is_routed);
            }
        }
        message.is_ok_and(|it| it.is_stored)
    }
}

/// Puts a message into a queue as a move would.
fn load<'a>(
    operator: Operator<'a>,
    mut message: Message<'a>,
    queue: QueueId,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<MessageId> {
    let exchanges = &engine.topology()[message.vhost].exchanges;
    let is_internal =
        exchanges.iter().any(|it| it.0.as_bytes() == message.exchange && it.1.internal);
    ensure(!is_internal || operator.is_administrator(engine), Denied)?;
    ensure(engine.queue(queue).has_room_for(message.content.body.len()), Conflict)?;
    (message.queues, message.may_be_duplicate, message.is_routed) = (vec![queue], false, true);
    message.hide_blind_copies();
    let id = engine.add_message(message);
    lives::note_publish(engine, id, || Party::Operator(operator.name()), false, env);
    engine.enqueue(id, env);
    Ok(id)
}
