//! A message, from its first frame into its queues.

use leveret_core::wire::*;

use super::code::*;
use super::{ChannelId, MessageId, Mode, Model, Owed, QueueId, Refusal, Ruling, require};
use crate::history::Content;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Uncommitted,
    RolledBack,
    Published,
}

#[derive(Debug)]
pub(crate) struct Message<'a> {
    pub vhost: &'a str,
    pub publish: BasicPublish<'a>,
    pub content: Content<'a>,
    pub stage: Stage,
    pub persistent: bool,
    /// Where the bindings sent it when it was published.
    pub(super) queues: Vec<QueueId>,
}

impl Message<'_> {
    pub fn size_bytes(&self) -> usize {
        let BasicPublish { exchange, routing_key, .. } = self.publish;
        exchange.len() + routing_key.len() + self.content.properties.len() + self.content.body.len()
    }

    /// Whether it is among some bytes from the disk. Its id makes its properties unique.
    pub fn lies_in(&self, bytes: &[u8]) -> bool {
        bytes.windows(self.content.properties.len()).any(|it| it == self.content.properties)
    }
}

/// A publish whose content has not all come.
#[derive(Debug)]
pub(super) struct Draft<'a> {
    publish: BasicPublish<'a>,
    /// The size of the body and the headers, once the content header has come.
    header: Option<(u64, Table<'a>)>,
    content: Content<'a>,
}

impl Draft<'_> {
    /// The size that it will have, once the content header has told.
    pub fn size_bytes(&self) -> Option<usize> {
        self.header.map(|(body_bytes, _)| body_bytes as usize + self.content.properties.len())
    }
}

impl<'a> Model<'a> {
    /// The message that `content` claims to be, and the position of its copy in `queue`.
    pub fn identify(
        &self,
        content: &Content<'_>,
        queue: QueueId,
    ) -> (Option<MessageId>, Option<usize>) {
        let queue = &self.queues[queue];
        if let Some(head) = queue.head()
            && self.messages[queue.copy(head).message].content.properties == content.properties
        {
            return (Some(queue.copy(head).message), Some(head));
        }
        let id = content.id();
        let message = self.messages.iter().rposition(|message| message.content.id() == id);
        (message, message.and_then(|message| queue.position_of(message)))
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
        let (size, headers) = match (draft.header, frame.kind) {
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
            self.channels[id].draft = Some(Draft { header: Some((size, headers)), ..draft });
            return Ok(());
        }
        self.publish(id, draft, headers)
    }

    fn read_header(
        &self,
        id: ChannelId,
        frame: Frame<'a>,
        content: &mut Content<'a>,
    ) -> Ruling<(u64, Table<'a>)> {
        let malformed = |_| Refusal(FRAME_ERROR, "the content header cannot be decoded");
        let header = ContentHeader::decode(frame.payload).map_err(malformed)?;
        require(header.class == 60, UNEXPECTED_FRAME, "the header is of another class")?;
        let properties = Properties::decode(header.properties).map_err(malformed)?;
        let fits = header.body_bytes <= self.recording.config.max_message_bytes as u64;
        require(fits, PRECONDITION_FAILED, "the message is too large")?;
        self.admit_message(id, header.body_bytes as usize)?;
        let user = self.connections[self.channels[id].conn].user;
        let honest = properties.user_id.is_none_or(|claimed| claimed == user);
        require(honest, PRECONDITION_FAILED, "the user-id is not the publisher's")?;
        content.properties = header.properties;
        Ok((header.body_bytes, properties.headers.unwrap_or_default()))
    }

    fn publish(&mut self, id: ChannelId, draft: Draft<'a>, headers: Table<'a>) -> Ruling<()> {
        let Draft { publish, content, .. } = draft;
        let vhost = self.connections[self.channels[id].conn].vhost;
        let queues = self.vhosts[vhost].route(publish.exchange, publish.routing_key, headers)?;
        let message = self.messages.len();
        let mode = Properties::decode(content.properties).ok().and_then(|it| it.delivery_mode);
        let (stage, persistent) = (Stage::Uncommitted, mode == Some(Properties::PERSISTENT));
        self.messages.push(Message { vhost, publish, content, stage, persistent, queues });
        let channel = &mut self.channels[id];
        match channel.mode {
            Mode::Plain => self.enqueue(id, message),
            Mode::Confirm => {
                channel.to_confirm.push(message);
                self.enqueue(id, message);
            }
            Mode::Transaction => channel.uncommitted_publishes.push(message),
        }
        Ok(())
    }

    pub(super) fn enqueue(&mut self, channel: ChannelId, id: MessageId) {
        let message = &mut self.messages[id];
        message.stage = Stage::Published;
        if message.queues.is_empty() && message.publish.mandatory {
            self.channels[channel].to_return.push(id);
        }
        for &queue in &message.queues {
            self.queues[queue].push(id);
        }
    }
}
