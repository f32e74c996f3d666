//! One queue at the source: how its messages are taken, and when that is over.

use std::rc::Rc;

use leveret_core::wire::{BasicAck, BasicCancel, BasicConsume};

use super::stream::StreamCopy;
use crate::client::Connection;

/// The most `basic.get` of one queue that await their answers.
const PIPELINED_GETS: u64 = 256;

/// From a message's exchange, routing key and properties, the properties that it gets instead, if any.
pub(crate) type Revise = Rc<dyn Fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>>;

/// What must be known of a queue before anything is taken from it.
#[derive(Clone)]
pub(crate) struct SourceQueue {
    pub name: String,
    /// Cancelling its last consumer may delete it, so it is read with `basic.get`.
    may_auto_delete: bool,
    /// A message that goes back unacked may count towards a delivery limit.
    pub may_count_returns: bool,
    pub stream: Option<StreamCopy>,
    /// It lets a message that waits for its time wait only for the rest.
    pub revise: Option<Revise>,
}

impl SourceQueue {
    /// One that can be consumed, and left, without harm.
    pub(super) fn plain(name: &str) -> Self {
        let name = name.into();
        Self { name, may_auto_delete: false, may_count_returns: false, stream: None, revise: None }
    }

    pub fn stream(name: &str, copy: StreamCopy) -> Self {
        Self { stream: Some(copy), ..Self::plain(name) }
    }

    pub fn queue(
        name: &str,
        may_auto_delete: bool,
        is_classic: bool,
        connection: &Connection,
    ) -> Self {
        // A policy can give any other queue a limit, and AMQP does not show policies.
        let has_no_limit = connection.is_rabbitmq && is_classic;
        let may_count_returns = !connection.has_extension && !has_no_limit;
        Self { may_auto_delete, may_count_returns, ..Self::plain(name) }
    }
}

enum State {
    Consuming,
    Cancelling,
    /// `ready` is what the last answer said that the queue holds.
    Getting {
        unanswered: u64,
        ready: u64,
    },
    Over,
}

pub(super) struct QueueReader {
    pub queue: SourceQueue,
    consumer_tag: String,
    state: State,
    /// How many messages to take in all, or `None` to wait for new ones or for the end of a stream.
    wanted: Option<u64>,
    taken: u64,
    /// How many the broker may have delivered by now: the prefetch, and one for each ack.
    credit: u64,
    /// Acks that would make the broker deliver more than is wanted, until the consumer is gone.
    withheld: Vec<u64>,
    is_stopping: bool,
    taken_at_last_probe: Option<u64>,
    pub moved: u64,
}

impl QueueReader {
    pub fn start(
        queue: SourceQueue,
        index: usize,
        wanted: Option<u64>,
        prefetch: u16,
        connection: &mut Connection,
    ) -> Self {
        let consumer_tag = index.to_string();
        let state = if wanted == Some(0) {
            State::Over
        } else if queue.may_auto_delete {
            State::Getting { unanswered: 0, ready: 1 }
        } else {
            let arguments = queue.stream.as_ref().map(StreamCopy::consumer_arguments);
            let arguments = arguments.unwrap_or_default();
            let (queue, consumer_tag, arguments) = (&*queue.name, &*consumer_tag, arguments.view());
            connection.send(BasicConsume { queue, consumer_tag, arguments, ..Default::default() });
            State::Consuming
        };
        Self {
            queue,
            consumer_tag,
            state,
            wanted,
            taken: 0,
            credit: prefetch.into(),
            withheld: Vec::new(),
            is_stopping: false,
            taken_at_last_probe: None,
            moved: 0,
        }
    }

    /// Whether no more deliveries will come.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Over)
    }

    /// Whether the next tick should ask for the queue's depth.
    pub fn needs_probe(&self) -> bool {
        matches!(self.state, State::Consuming) && self.wanted.is_some()
    }

    /// Takes no more than is on its way already. Returns whether that leaves any of the backlog.
    pub fn stop(&mut self, connection: &mut Connection) -> bool {
        let last = match self.state {
            // RabbitMQ returns what is on its way to a cancelled consumer, and counts that.
            State::Consuming if self.queue.may_count_returns => self.credit,
            State::Consuming => self.taken,
            State::Getting { unanswered, .. } => self.taken + unanswered,
            State::Cancelling | State::Over => return false,
        };
        let leaves_some = self.wanted.is_some_and(|wanted| last < wanted)
            || self.left_in_stream().is_some_and(|left| left > 0);
        self.wanted = Some(self.wanted.map_or(last, |wanted| wanted.min(last)));
        self.is_stopping = true;
        self.end_if_complete(connection);
        leaves_some
    }

    /// How many `basic.get` to send now.
    pub fn begin_gets(&mut self) -> u64 {
        let State::Getting { unanswered, ready } = &mut self.state else { return 0 };
        let allowed = self.wanted.map_or(self.credit, |it| it.min(self.credit));
        let most = allowed.saturating_sub(self.taken).min(*ready).min(PIPELINED_GETS);
        let count = most.saturating_sub(*unanswered);
        *unanswered += count;
        count
    }

    /// Lets a queue that was empty be asked again.
    pub fn tick(&mut self) {
        if let State::Getting { ready, .. } = &mut self.state {
            *ready = 1.max(*ready);
        }
    }

    /// A `basic.get` was answered, and the queue holds `depth` more.
    pub fn note_get(&mut self, depth: u64) {
        if let State::Getting { unanswered, ready } = &mut self.state {
            (*unanswered, *ready) = (*unanswered - 1, depth);
        }
    }

    /// A `basic.get` brought nothing. Returns whether to ask for the depth, since a paused queue
    /// answers as an empty one does.
    pub fn note_empty(&mut self, connection: &mut Connection) -> bool {
        self.note_get(0);
        if self.is_stopping {
            self.note_depth(0, connection);
        }
        self.wanted.is_some() && matches!(self.state, State::Getting { unanswered: 0, .. })
    }

    /// Returns whether the message is one to move.
    pub fn admits(&mut self, delivery_tag: u64, properties: &[u8]) -> anyhow::Result<bool> {
        self.queue.stream.as_mut().map_or(Ok(true), |it| it.take(delivery_tag, properties))
    }

    pub fn note_delivery(&mut self, connection: &mut Connection) {
        self.taken += 1;
        if self.left_in_stream() == Some(0) {
            self.wanted = Some(self.taken);
        }
        self.end_if_complete(connection);
    }

    fn left_in_stream(&self) -> Option<u64> {
        self.queue.stream.as_ref()?.left()
    }

    /// Expiry or another consumer may have had part of the backlog.
    pub fn note_depth(&mut self, depth: u64, connection: &mut Connection) {
        let is_quiet = self.taken_at_last_probe.replace(self.taken) == Some(self.taken);
        if depth == 0 || (self.is_stopping && is_quiet) {
            self.wanted = self.wanted.map(|_| self.taken);
            self.end_if_complete(connection);
        }
    }

    /// The consumer is cancelled, by the shovel or by the broker.
    pub fn note_cancelled(&mut self, connection: &mut Connection) {
        self.state = State::Over;
        self.send_withheld_acks(connection);
    }

    pub fn acknowledge(&mut self, delivery_tag: u64, connection: &mut Connection) {
        self.moved += 1;
        if let Some(stream) = &mut self.queue.stream {
            stream.note_moved(delivery_tag);
        }
        let has_consumer = matches!(self.state, State::Consuming | State::Cancelling);
        if has_consumer && self.wanted.is_some_and(|wanted| self.credit >= wanted) {
            self.withheld.push(delivery_tag);
        } else {
            connection.send(BasicAck { delivery_tag, multiple: false });
            self.credit += 1;
        }
    }

    pub fn send_withheld_acks(&mut self, connection: &mut Connection) {
        for delivery_tag in self.withheld.drain(..) {
            connection.send(BasicAck { delivery_tag, multiple: false });
        }
    }

    fn end_if_complete(&mut self, connection: &mut Connection) {
        if self.wanted.is_none_or(|wanted| self.taken < wanted) {
            return;
        }
        match self.state {
            State::Consuming => {
                connection.send(BasicCancel { consumer_tag: &self.consumer_tag, no_wait: false });
                self.state = State::Cancelling;
            }
            State::Getting { unanswered: 0, .. } => self.state = State::Over,
            _ => {}
        }
    }
}
