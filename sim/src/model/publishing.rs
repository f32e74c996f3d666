//! A message, from its first frame into its queues.

use leveret_core::manage::{Discard, Fault, IncidentKind};
use leveret_core::wire::*;

use super::access::Right;
use super::arguments::TEN_YEARS_MS;
use super::code::*;
use super::queue::Copy;
use super::{
    ChannelId, Message, MessageId, Mode, Model, Owed, QueueId, REPLY_TO, Refusal, Ruling, Stage,
    State, require,
};
use crate::history::Content;

/// A publish whose content has not all come.
#[derive(Debug)]
pub(super) struct Draft<'a> {
    publish: BasicPublish<'a>,
    /// The size of the body and the properties as sent, once the content header has come.
    header: Option<(u64, &'a [u8])>,
    content: Content<'a>,
}

impl Draft<'_> {
    /// The size that it will have, once the content header has told.
    pub fn size_bytes(&self) -> Option<usize> {
        self.header.map(|(body_bytes, _)| body_bytes as usize + self.content.properties.len())
    }
}

fn expiration_ms(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|&ms| ms <= TEN_YEARS_MS as u64)
}

impl<'a> Model<'a> {
    /// The message that `content` claims to be, and the position of its copy in `queue`.
    pub fn identify(
        &self,
        content: &Content<'_>,
        queue: QueueId,
    ) -> (Option<MessageId>, Option<usize>) {
        let (queue, id) = (&self.queues[queue], content.id().unwrap_or_default());
        let is_it = |&position: &usize| self.messages[queue.copy(position).message].id == id;
        let position = queue.head().into_iter().chain((0..queue.copies().len()).rev()).find(is_it);
        let message = position.map(|position| queue.copy(position).message);
        (message.or_else(|| self.messages.iter().rposition(|it| it.id == id)), position)
    }

    pub(super) fn start_publish(
        &mut self,
        id: ChannelId,
        publish: BasicPublish<'a>,
    ) -> Ruling<Owed<'a>> {
        require(!publish.immediate, NOT_IMPLEMENTED, "there is no immediate flag")?;
        self.channels[id].draft =
            Some(Draft { publish, header: None, content: Content::default() });
        Ok(Owed::Nothing)
    }

    pub(super) fn add_content(&mut self, id: ChannelId, frame: Frame<'a>) -> Ruling<()> {
        let mut draft = self.channels[id].draft.take().expect("a publish is under way");
        let header @ (size, sent) = match (draft.header, frame.kind) {
            (None, FrameKind::Header) => self.read_header(id, frame, &mut draft.content)?,
            (Some(header), FrameKind::Body) => {
                draft.content.extend(frame.payload);
                header
            }
            _ => return Err(Refusal(UNEXPECTED_FRAME, "the content of a publish must come first")),
        };
        self.connections[self.channels[id].conn].content_ms = self.now_ms;
        let received = draft.content.body.len() as u64;
        require(received <= size, FRAME_ERROR, "the body is longer than its header says")?;
        if received < size {
            self.channels[id].draft = Some(Draft { header: Some(header), ..draft });
            return Ok(());
        }
        self.publish(id, draft, sent)
    }

    fn read_header(
        &self,
        id: ChannelId,
        frame: Frame<'a>,
        content: &mut Content<'a>,
    ) -> Ruling<(u64, &'a [u8])> {
        let malformed = |_| Refusal(FRAME_ERROR, "the content header cannot be decoded");
        let header = ContentHeader::decode(frame.payload).map_err(malformed)?;
        require(header.class == 60, UNEXPECTED_FRAME, "the header is of another class")?;
        let properties = Properties::decode(header.properties).map_err(malformed)?;
        let fits = header.body_bytes <= self.recording.config.max_message_bytes as u64;
        require(fits, PRECONDITION_FAILED, "the message is too large")?;
        self.admit_message(id, header.body_bytes as usize)?;
        let user = self.connections[self.channels[id].conn].user;
        let honest = properties
            .user_id
            .is_none_or(|claimed| claimed == user || self.access.has_tag(user, "impersonator"));
        require(honest, PRECONDITION_FAILED, "the user-id is not the publisher's")?;
        let is_timely = properties.expiration.is_none_or(|text| expiration_ms(text).is_some());
        require(is_timely, PRECONDITION_FAILED, "the expiration is no time")?;
        let mut lists = ["CC", "BCC"].into_iter().filter_map(|name| properties.headers?.get(name));
        let are_lists = lists.all(|value| matches!(value, Value::Array(_)));
        require(are_lists, PRECONDITION_FAILED, "CC or BCC is no array")?;

        content.properties = header.properties.into();
        if properties.reply_to == Some(REPLY_TO.as_bytes()) {
            let absent = Refusal(PRECONDITION_FAILED, "the channel consumes no direct replies");
            let reply_to = Some(self.reply_queue(id).ok_or(absent)?.name.as_bytes());
            content.properties = Properties { reply_to, ..properties }.encode().into();
        }
        Ok((header.body_bytes, header.properties))
    }

    fn publish(&mut self, channel: ChannelId, draft: Draft<'a>, sent: &'a [u8]) -> Ruling<()> {
        let BasicPublish { exchange, routing_key: key, mandatory, .. } = draft.publish;
        let vhost = self.connections[self.channels[channel].conn].vhost;
        let mandatory = mandatory && !self.is_direct_reply(exchange, key);
        let mut message =
            Message { mandatory, ..Message::new(vhost, exchange, key, sent, draft.content) };
        self.accept_named_route(self.agent(channel).user, &mut message)?;
        self.agent(channel).may_route(Right::Write, exchange, &message.keys())?;
        self.vhosts[vhost].admit_publish(exchange)?;
        message.queues = self.route(exchange, &message);
        if self.channels[channel].mode == Mode::Transaction {
            let keys = message.keys().into_iter().map(Vec::from).collect();
            self.channels[channel].uncommitted_routes.push((exchange, keys));
        }
        if message.headers().get("BCC").is_some() {
            message.edit_headers(|name| name == b"BCC", Table::default());
        }
        self.count_publish(channel, &message);
        let fault = self.tempt_publish(channel, &message.queues);
        let (message, _) = (self.messages.len(), self.messages.push(message));
        match self.channels[channel].mode {
            _ if fault == Some(Fault::DropBeforePublish) => return Ok(()),
            Mode::Plain => {}
            Mode::Confirm
                if fault == Some(Fault::Nack) || self.stays_with_shovel(channel, message) =>
            {
                self.channels[channel].to_confirm.push(message);
                self.messages[message].refusals = 1;
                return Ok(());
            }
            Mode::Confirm => {
                self.channels[channel].to_confirm.push(message);
                self.ledger.totals.confirmed += 1;
            }
            Mode::Transaction => {
                self.channels[channel].uncommitted_publishes.push(message);
                return Ok(());
            }
        }
        self.send_on(channel, message);
        Ok(())
    }

    /// Whether a shovel has published it, and one of its queues has no room for it.
    fn stays_with_shovel(&self, channel: ChannelId, id: MessageId) -> bool {
        let message = &self.messages[id];
        self.connections[self.channels[channel].conn].is_shovel()
            && message.queues.iter().map(|&it| &self.queues[it]).any(|queue| {
                let bytes = queue.ready_bytes() + message.content.body.len();
                queue.arguments.is_too_much(queue.ready_count() + 1, bytes)
            })
    }

    fn count_publish(&mut self, channel: ChannelId, message: &Message<'_>) {
        let (totals, returned) = (&mut self.ledger.totals, message.mandatory);
        self.channels[channel].published += 1;
        totals.published += 1;
        if message.queues.is_empty() {
            totals.unroutable_returned += u64::from(returned);
            totals.unroutable_dropped += u64::from(!returned);
            let (exchange, routing_key) = (message.exchange.into(), message.key.into());
            self.note_incident(
                channel,
                IncidentKind::Unroutable { exchange, routing_key, returned },
            );
        }
    }

    /// Puts a client's message into its queues or sends it back. Says how many queues refused it.
    pub(super) fn send_on(&mut self, channel: ChannelId, id: MessageId) -> usize {
        if self.messages[id].queues.is_empty() && self.messages[id].mandatory {
            self.channels[channel].to_return.push(id);
        }
        self.enqueue(id)
    }

    /// Says how many queues refused it.
    pub(super) fn enqueue(&mut self, id: MessageId) -> usize {
        let (clock_ms, message) = (self.clock_ms(), &self.messages[id]);
        let (properties, body_bytes) = (message.properties(), message.content.body.len());
        let (mut is_stored, mut refusals) = (false, 0);
        for &target in &message.queues {
            let queue = &self.queues[target];
            if !self.is_live(target) {
                continue;
            }
            let (arguments, is_refused) = (queue.arguments, queue.refuses(body_bytes));
            refusals += usize::from(is_refused);
            if queue.turns_away(body_bytes) {
                self.queues[target].count_dropped(Discard::Refused, 1);
                continue;
            }
            let (wait_ms, rank) = if queue.is_delay_queue {
                (Some(message.delay_ms()), clock_ms + message.delay_ms())
            } else {
                let own_ms = properties.expiration.and_then(expiration_ms);
                let ttl_ms = own_ms.into_iter().chain(arguments.time_ms("x-message-ttl")).min();
                (ttl_ms, 255 - arguments.level(properties.priority.unwrap_or(0)))
            };
            let is_persistent = properties.delivery_mode == Some(Properties::PERSISTENT)
                || message.must_persist
                || (arguments.is_quorum() || arguments.is_lavinmq) && self.is_stored(target)
                || queue.is_delay_queue;
            is_stored |= is_persistent && self.is_stored(target) && !is_refused;
            let position = self.queues[target].push(Copy {
                message: id,
                state: State::Ready,
                deliveries: 0,
                returns: 0,
                has_inherited_returns: false,
                entered_ms: clock_ms,
                deadline_ms: wait_ms.map(|ms| clock_ms + ms),
                tried_ms: 0,
                is_suspect: false,
                is_persistent,
                rank,
                body_bytes,
            });
            if is_refused {
                self.queues[target].discard(position, Discard::MaxLength);
            } else {
                self.queues[target].count(|it| &mut it.enqueued);
            }
        }
        let message = &mut self.messages[id];
        (message.stage, message.is_stored, message.refusals) =
            (Stage::Published, is_stored, refusals);
        refusals
    }
}
