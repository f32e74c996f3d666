//! What a channel publishes: a message from its first frame into its queues, with confirms and
//! transactions.

use std::borrow::Cow;

use leveret_core::manage::{Fault, IncidentKind, Party};
use leveret_core::wire::*;

use super::connection::Connection;
use crate::history::Content;
use crate::model::answer::{AmqpResult, Refusal, require};
use crate::model::code::*;
use crate::model::engine::{
    Access, Engine, Message, Principal, Right, User, accept_route_headers, expiration_ms, lives,
};
use crate::model::env::Env;
use crate::model::features::{Feature, Features};
use crate::model::ids::{ChannelId, MessageId};
use crate::model::reply_to::REPLY_TO;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Plain,
    Confirm,
    Transaction,
}

/// A content header that the broker must accept.
#[derive(Debug)]
pub(super) struct Header<'a> {
    body_bytes: u64,
    sent_properties: &'a [u8],
    /// As receivers must get them: with the address in place of the direct reply-to pseudo-queue.
    properties: Cow<'a, [u8]>,
}

impl<'a> Header<'a> {
    /// `reserved_bytes` is what the connection's other unfinished messages may take, and
    /// `reply_address` is the channel's direct reply-to address.
    pub fn read(
        frame: Frame<'a>,
        user: User<'_>,
        reserved_bytes: impl Fn() -> usize,
        reply_address: Option<&str>,
        access: &Access<'_>,
        env: &Env<'_>,
    ) -> AmqpResult<Self> {
        let malformed = |_| Refusal(FRAME_ERROR, "the content header cannot be decoded");
        let header = ContentHeader::decode(frame.payload).map_err(malformed)?;
        let is_basic = header.class == ContentHeader::BASIC_CLASS;
        require(is_basic, UNEXPECTED_FRAME, "the header is of another class")?;
        let sent = Properties::decode(header.properties).map_err(malformed)?;
        let fits = header.body_bytes <= env.config().max_message_bytes as u64;
        require(fits, PRECONDITION_FAILED, "the message is too large")?;
        // The model does not count bytes as the core does, so near the limit it follows the core.
        let (body_bytes, half_bytes) =
            (header.body_bytes as usize, env.config().memory_limit_bytes / 2);
        let is_too_large = body_bytes > half_bytes
            || env.hints.is_at_memory_limit && body_bytes + reserved_bytes() > half_bytes;
        require(!is_too_large, PRECONDITION_FAILED, "it needs over half the memory limit")?;
        let is_own_id = sent
            .user_id
            .is_none_or(|it| Some(it) == user.name() || access.has_tag(user, "impersonator"));
        require(is_own_id, PRECONDITION_FAILED, "the user-id is not the publisher's")?;
        let is_time = sent.expiration.is_none_or(|text| expiration_ms(text).is_some());
        require(is_time, PRECONDITION_FAILED, "the expiration is no time")?;
        let mut lists = ["CC", "BCC"].into_iter().filter_map(|name| sent.headers?.get(name));
        let are_lists = lists.all(|value| matches!(value, Value::Array(_)));
        require(are_lists, PRECONDITION_FAILED, "CC or BCC is no array")?;

        let mut properties = header.properties.into();
        if sent.reply_to == Some(REPLY_TO.as_bytes()) {
            let absent = Refusal(PRECONDITION_FAILED, "the channel consumes no direct replies");
            let reply_to = Some(reply_address.ok_or(absent)?.as_bytes());
            properties = Properties { reply_to, ..sent }.encode().into();
        }
        Ok(Self { body_bytes: header.body_bytes, sent_properties: header.properties, properties })
    }
}

/// How far the frames of a publish have come.
#[derive(Debug, Default)]
enum Incoming<'a> {
    #[default]
    Nothing,
    AwaitsHeader(BasicPublish<'a>),
    AwaitsBody(PartialMessage<'a>),
}

#[derive(Debug)]
struct PartialMessage<'a> {
    publish: BasicPublish<'a>,
    body_bytes: u64,
    sent_properties: &'a [u8],
    content: Content<'a>,
}

/// A message of an open transaction, with the keys that it was published with.
#[derive(Debug)]
struct Uncommitted<'a> {
    /// `None` if chaos has dropped it.
    message: Option<MessageId>,
    exchange: &'a [u8],
    keys: Vec<Vec<u8>>,
}

#[derive(Debug, Default)]
pub(crate) struct Publisher<'a> {
    pub mode: Mode,
    pub published: u64,
    /// The messages published in confirm mode: the first has number 1.
    pub to_confirm: Vec<MessageId>,
    /// The messages that must come back in a `basic.return`, in order.
    pub to_return: Vec<MessageId>,
    incoming: Incoming<'a>,
    uncommitted: Vec<Uncommitted<'a>>,
}

impl<'a> Publisher<'a> {
    pub(super) fn awaits_content(&self) -> bool {
        !matches!(self.incoming, Incoming::Nothing)
    }

    pub(super) fn awaits_header(&self) -> bool {
        matches!(self.incoming, Incoming::AwaitsHeader(_))
    }

    /// The size of each message that is in the open transaction or partly sent.
    pub(super) fn unfinished(&self, engine: &Engine<'a>) -> impl Iterator<Item = usize> {
        let partial = match &self.incoming {
            Incoming::AwaitsBody(it) => Some(it.body_bytes as usize + it.content.properties.len()),
            _ => None,
        };
        let uncommitted = self.uncommitted.iter().filter_map(|it| it.message);
        uncommitted.map(|id| engine.messages()[id].size_bytes()).chain(partial)
    }

    /// How many copies the open transaction would make.
    pub(super) fn uncommitted_copies(&self, engine: &Engine<'a>) -> usize {
        let uncommitted = self.uncommitted.iter().filter_map(|it| it.message);
        uncommitted.map(|id| engine.messages()[id].queues.len()).sum()
    }

    pub(super) fn select(&mut self, mode: Mode) -> AmqpResult<()> {
        let fits = [Mode::Plain, mode].contains(&self.mode);
        require(fits, PRECONDITION_FAILED, "confirms and transactions exclude each other")?;
        self.mode = mode;
        Ok(())
    }

    pub(super) fn require_transaction(&self) -> AmqpResult<()> {
        require(
            self.mode == Mode::Transaction,
            PRECONDITION_FAILED,
            "the channel is not transactional",
        )
    }

    pub(super) fn start(&mut self, publish: BasicPublish<'a>) -> AmqpResult<()> {
        require(!publish.immediate, NOT_IMPLEMENTED, "there is no immediate flag")?;
        self.incoming = Incoming::AwaitsHeader(publish);
        Ok(())
    }

    pub(super) fn add_header(
        &mut self,
        Header { body_bytes, sent_properties, properties }: Header<'a>,
    ) {
        if let Incoming::AwaitsHeader(publish) = self.incoming {
            let content = Content { properties, ..Content::default() };
            self.incoming = Incoming::AwaitsBody(PartialMessage {
                publish,
                body_bytes,
                sent_properties,
                content,
            });
        }
    }

    pub(super) fn add_body(&mut self, part: &'a [u8]) {
        if let Incoming::AwaitsBody(it) = &mut self.incoming {
            it.content.extend(part);
        }
    }

    /// `channel` is the id and the number of the publisher's channel.
    pub(super) fn publish_if_complete(
        &mut self,
        channel: (ChannelId, u16),
        connection: &mut Connection<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<()> {
        let Incoming::AwaitsBody(it) = &mut self.incoming else { return Ok(()) };
        let received = it.content.body.len() as u64;
        require(received <= it.body_bytes, FRAME_ERROR, "the body is longer than its header says")?;
        if received < it.body_bytes {
            return Ok(());
        }
        let BasicPublish { exchange, routing_key: key, mandatory, .. } = it.publish;
        let content = std::mem::take(&mut it.content);
        let mut message =
            Message::new(connection.vhost, exchange, key, it.sent_properties, content);
        self.incoming = Incoming::Nothing;
        // A direct reply never comes back, even if its address is gone.
        let is_direct_reply = exchange.is_empty()
            && key.starts_with(REPLY_TO.as_bytes())
            && engine.has_ever_had_queue(key);
        message.mandatory = mandatory && !is_direct_reply;
        self.publish(channel, message, connection, engine, env)
    }

    fn publish(
        &mut self,
        (channel, number): (ChannelId, u16),
        mut message: Message<'a>,
        connection: &mut Connection<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<()> {
        let (principal, exchange) = (connection.principal(), message.exchange);
        accept_route_headers(engine.access(), principal.user, &mut message)?;
        engine.may_route(principal, Right::Write, exchange, &message.keys())?;
        engine.topology()[principal.vhost].admit_publish(exchange)?;
        message.queues = engine.route(exchange, &mut message, env);
        message.arrival = message.arrival
            | Features::of([
                (Feature::Confirms, self.mode == Mode::Confirm),
                (Feature::Transaction, self.mode == Mode::Transaction),
                (Feature::Mandatory, message.mandatory),
            ]);
        let keys = (self.mode == Mode::Transaction)
            .then(|| message.keys().into_iter().map(Vec::from).collect());
        self.published += 1;
        engine.stats.count(|it| &mut it.published);
        if message.queues.is_empty() {
            let (exchange, routing_key, returned) =
                (exchange.into(), message.key.into(), message.mandatory);
            match returned {
                true => engine.stats.count(|it| &mut it.unroutable_returned),
                false => engine.stats.count(|it| &mut it.unroutable_dropped),
            }
            let kind = IncidentKind::Unroutable { exchange, routing_key, returned };
            connection.note_incident(number, (kind, Some(message.headers())), engine, env);
        }

        message.hide_blind_copies();
        let (id, confirms) = (engine.add_message(message), self.mode == Mode::Confirm);
        let by = || Party::Client(connection.client(number));
        lives::note_publish(engine, id, by, self.mode == Mode::Transaction, env);
        let message = &engine.messages()[id];
        let queues = || message.queues.iter().map(|&it| engine.queue(it));
        let fault = connection.chaos.at_publish(channel, id, queues(), confirms, env);
        let is_dropped = fault == Some(Fault::DropBeforePublish);
        if let Some(keys) = keys {
            self.uncommitted.push(Uncommitted {
                message: (!is_dropped).then_some(id),
                exchange,
                keys,
            });
            return Ok(());
        } else if is_dropped {
            return Ok(());
        } else if confirms {
            self.to_confirm.push(id);
            if fault == Some(Fault::Nack) {
                engine.refuse(id);
                return Ok(());
            } else if connection.is_shovel() && !message.queues.is_empty() {
                // Its message is refused whole, so that no queue drops another to make room.
                if engine.enqueue_shovelled(id, env) == 0 {
                    engine.stats.count(|it| &mut it.confirmed);
                }
                return Ok(());
            }
            engine.stats.count(|it| &mut it.confirmed);
        }
        self.enqueue_or_return(id, engine, env);
        Ok(())
    }

    /// Returns how many queues refused the message.
    fn enqueue_or_return(
        &mut self,
        id: MessageId,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> usize {
        let message = &engine.messages()[id];
        if message.queues.is_empty() && message.mandatory {
            self.to_return.push(id);
        }
        engine.enqueue(id, env)
    }

    /// Checks the permissions again, since they may have changed. Returns how often a queue
    /// refused a message.
    pub(super) fn commit(
        &mut self,
        principal: Principal<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<usize> {
        for Uncommitted { exchange, keys, .. } in &self.uncommitted {
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            engine.may_route(principal, Right::Write, exchange, &keys)?;
        }
        let messages =
            std::mem::take(&mut self.uncommitted).into_iter().filter_map(|it| it.message);
        Ok(messages.map(|id| self.enqueue_or_return(id, engine, env)).sum())
    }

    pub(super) fn roll_back(&mut self, engine: &mut Engine<'a>) {
        self.uncommitted.drain(..).filter_map(|it| it.message).for_each(|id| engine.roll_back(id));
    }

    pub(super) fn close(&mut self, engine: &mut Engine<'a>) {
        self.incoming = Incoming::Nothing;
        self.roll_back(engine);
    }
}
