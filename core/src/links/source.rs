//! The end of a link that consumes.

use alloc::collections::VecDeque;
use alloc::string::String;

use super::address::Address;
use super::bindings::{Bindings, Propagation};
use super::bookmark::{Bookmark, Resumption};
use super::connection::{Connection, Reader};
use super::context::LinkContext;
use super::dialer::Dialer;
use super::plan::{AckMode, Plan, Role};
use super::rewrite::{Rewriter, Rewritten};
use super::script::CHANNEL;
use super::setup;
use super::shovel::STREAM_OFFSET;
use super::window::Window;
use crate::client::{Event, Message};
use crate::host::manage::StreamEntry;
use crate::log::LogIndex;
use crate::queue;
use crate::session::local;
use crate::wire::*;

/// How often the source is asked for its backlog, which also shows that its queue still exists.
const PROBE_INTERVAL_MS: u64 = 5_000;
const DEFAULT_CONSUMER_TAG: &str = "leveret.link";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Consumer {
    #[default]
    Idle,
    Starting {
        prefetch: u64,
    },
    Active {
        prefetch: u64,
    },
    Cancelling,
}

#[derive(Debug)]
struct Ack {
    index: LogIndex,
    tag: u64,
    count: u64,
}

/// What a link knows of one connection to its source.
#[derive(Debug, Default)]
struct Subscription {
    consumer: Consumer,
    /// The messages that it has taken, and not acked.
    unacked: u64,
    /// Those that wait for a commit in this broker.
    acks: VecDeque<Ack>,
    backlog: Option<u64>,
    /// `None` while a probe is under way.
    probe_ms: Option<u64>,
    /// Until the first delivery from a stream.
    bookmark: Option<Bookmark>,
    has_found_new_stream: bool,
}

#[derive(Debug, Default)]
pub(super) struct Source {
    pub dialer: Dialer,
    connection: Option<Connection>,
    subscription: Subscription,
    /// The upstream lacks the type of exchange that checks hops.
    is_plain: bool,
}

/// Puts deliveries into the window.
struct Intake<'a> {
    subscription: &'a mut Subscription,
    window: &'a mut Window,
    rewriter: Rewriter<'a>,
    /// Those beyond this many are left to return to their queue.
    wanted: u64,
    moved_ahead: &'a [StreamEntry],
    share_bytes: usize,
    now_ms: u64,
}

impl Intake<'_> {
    fn take_delivery(&mut self, tag: u64, rewritten: Rewritten) -> Result<(), String> {
        let it = &mut *self.subscription;
        it.unacked += 1;
        match it.bookmark.take().zip(rewritten.in_stream).map(|(mark, first)| mark.compare(first)) {
            Some(Resumption::Moved) => {
                it.acks.push_back(Ack { index: LogIndex::default(), tag, count: 1 })
            }
            Some(Resumption::OfNewStream) => {
                it.has_found_new_stream = true;
                return Err(
                    "the stream has been declared anew, and is now read from its start".into()
                );
            }
            _ => {
                match rewritten
                    .in_stream
                    .is_some_and(|it| self.moved_ahead.binary_search(&it).is_ok())
                {
                    true => self.window.push_moved(tag, rewritten),
                    false => self.window.push(tag, rewritten),
                }
                self.wanted -= 1;
            }
        }
        Ok(())
    }
}

impl Reader for Intake<'_> {
    fn has_room(&self) -> bool {
        self.wanted == 0 || self.window.size_bytes() <= self.share_bytes
    }

    fn take(&mut self, event: Event) -> Result<(), String> {
        let it = &mut *self.subscription;
        match (event, it.consumer) {
            (
                Event::Message(Message {
                    method: Method::BasicDeliver(delivery),
                    properties,
                    body,
                    ..
                }),
                _,
            ) if self.wanted > 0 => {
                let rewritten = self.rewriter.rewrite(delivery, properties, body)?;
                self.take_delivery(delivery.delivery_tag, rewritten)?;
            }
            (Event::Method { method, .. }, consumer) => match (method, consumer) {
                (Method::QueueDeclareOk(queue), _) => {
                    it.backlog = Some(queue.message_count.into());
                    it.probe_ms = Some(self.now_ms + PROBE_INTERVAL_MS);
                }
                (Method::BasicConsumeOk(_), Consumer::Starting { prefetch }) => {
                    it.consumer = Consumer::Active { prefetch }
                }
                (Method::BasicCancelOk(_), Consumer::Cancelling) => it.consumer = Consumer::Idle,
                (Method::BasicCancel(_), _) => {
                    return Err(
                        "the broker has cancelled the consumer, as when its queue is deleted"
                            .into(),
                    );
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }
}

impl Source {
    pub fn address<'a>(&self, plan: &'a Plan) -> &'a Address {
        self.dialer.address(&plan.sources)
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    fn ready(&self) -> Option<&Connection> {
        self.connection.as_ref().filter(|it| it.is_ready())
    }

    /// Whether it is set up, and has not asked for a consumer that it lacks.
    pub fn is_running(&self) -> bool {
        self.ready().is_some() && !matches!(self.subscription.consumer, Consumer::Starting { .. })
    }

    pub fn is_consuming(&self) -> bool {
        self.subscription.consumer != Consumer::Idle
    }

    pub fn is_local(&self) -> bool {
        self.ready().is_some_and(Connection::is_local)
    }

    pub fn backlog(&self) -> Option<u64> {
        self.ready().and(self.subscription.backlog)
    }

    pub fn has_found_new_stream(&self) -> bool {
        self.subscription.has_found_new_stream
    }

    pub fn owes_acks(&self) -> bool {
        !self.subscription.acks.is_empty()
    }

    pub fn connect(&mut self, plan: &Plan, lx: &mut LinkContext) -> Result<(), String> {
        let address = self.address(plan);
        if self.connection.is_none() {
            let access = self.dialer.poll(address, plan, lx)?;
            self.connection = access.map(|it| Connection::new(it, address, plan, lx));
        }
        Ok(())
    }

    /// Takes up to `wanted` deliveries into the window. Those that were `moved_ahead` are not sent again.
    pub fn read(
        &mut self,
        plan: &Plan,
        target: &Address,
        (wanted, moved_ahead): (u64, &[StreamEntry]),
        window: &mut Window,
        lx: &mut LinkContext,
    ) -> Result<(), String> {
        let source = self.address(plan);
        let Some(connection) = &mut self.connection else { return Ok(()) };
        let source_name = &connection.peer_name.clone();
        let mut intake = Intake {
            subscription: &mut self.subscription,
            window,
            rewriter: Rewriter { plan, source, source_name, target, wall_ms: lx.cx.now.wall_ms },
            wanted,
            moved_ahead,
            share_bytes: lx.share_bytes,
            now_ms: lx.now_ms(),
        };
        connection.read(&mut intake, lx)
    }

    /// Sets the source up, and then keeps its bindings and the link's view of it up to date.
    pub fn maintain(&mut self, plan: &Plan, bindings: &mut Bindings, lx: &mut LinkContext) {
        let upstream_vhost = &self.address(plan).vhost;
        let Some(connection) = &mut self.connection else { return };
        let upstream_name = &connection.peer_name.clone();
        let propagation = match &plan.role {
            Role::Exchange(exchange) => {
                Some(Propagation { plan, exchange, upstream_name, upstream_vhost })
            }
            _ => None,
        };
        if connection.wants_script() {
            let script = match &propagation {
                Some(it) => setup::upstream(it, bindings, self.is_plain),
                None => setup::source(plan),
            };
            connection.run(script, lx);
        }
        if !connection.is_ready() {
            return;
        }
        if let Some(it) = &propagation {
            while connection.has_room(lx)
                && let Some((rule, is_bound)) = bindings.pop_change()
            {
                it.send(&rule, is_bound, &plan.source_queue.own_exchange(), |method| {
                    connection.send(method, lx)
                });
                lx.run_again();
            }
        }
        if self.subscription.probe_ms.take_if(|ms| lx.is_past(*ms)).is_some() {
            if let Some(source) = plan.source_exchange() {
                for name in [source, &plan.source_queue.own_exchange()] {
                    connection
                        .send(ExchangeDeclare { no_wait: true, ..setup::probe_exchange(name) }, lx);
                }
            }
            connection.send(setup::probe_queue(&plan.source_queue.name), lx);
        }
        if self.is_running() {
            self.dialer.note_ready(lx.now_ms());
        }
    }

    /// Notes that `count` more messages, up to `tag`, are to be acked once `index` is committed.
    pub fn settle(&mut self, tag: u64, count: u64, index: LogIndex) {
        self.subscription.acks.push_back(Ack { index, tag, count });
    }

    /// Sends the acks that are due, and sees to it that no more than `room` messages can follow them.
    /// `None` is no limit but the prefetch.
    pub fn ack(&mut self, plan: &Plan, room: Option<u64>, lx: &mut LinkContext) {
        let (it, mut last_tag) = (&mut self.subscription, None);
        while let Some(Ack { tag, count, .. }) =
            it.acks.pop_front_if(|it| lx.is_committed(it.index))
        {
            (last_tag, it.unacked) = (Some(tag), it.unacked - count);
        }
        if let (Consumer::Active { prefetch }, Some(room)) = (it.consumer, room)
            && (room < prefetch.saturating_sub(it.unacked) || room >= 2 * prefetch)
        {
            self.cancel(plan, lx);
        }
        let (Some(connection), Some(delivery_tag)) = (self.ready(), last_tag) else { return };
        if plan.terms.ack_mode == AckMode::NoAck {
            return;
        }
        if connection.is_local() {
            // A cancel must come first, and as a frame it may have to wait for its session's turn.
            connection.flush(lx);
            if self.subscription.consumer == Consumer::Cancelling {
                local::cancel(lx.sessions, connection.id, CHANNEL, consumer_tag(plan), lx.cx);
            }
            local::ack(lx.sessions, connection.id, CHANNEL, delivery_tag, lx.cx);
        } else {
            connection.send(BasicAck { delivery_tag, multiple: true }, lx);
        }
    }

    pub fn ack_each(&self, tags: impl Iterator<Item = u64>, lx: &mut LinkContext) {
        if let Some(connection) = self.ready() {
            tags.for_each(|delivery_tag| {
                connection.send(BasicAck { delivery_tag, multiple: false }, lx)
            });
        }
    }

    /// Starts a consumer, unless there is one or the last one's messages are not all acked.
    pub fn consume(
        &mut self,
        plan: &Plan,
        prefetch: u64,
        bookmark: Option<Bookmark>,
        lx: &mut LinkContext,
    ) {
        let is_due = prefetch > 0 && !self.is_consuming() && self.subscription.unacked == 0;
        let Some(connection) = self.ready().filter(|_| is_due) else { return };
        let mut arguments = plan.consumer_arguments.clone();
        if let Some(Bookmark { offset, .. }) = bookmark {
            arguments =
                arguments.view().replacing(STREAM_OFFSET, Some(Value::I64(offset.cast_signed())));
            arguments.push(queue::Subscription::HAS_SEEN_OFFSET, Value::Bool(true));
        }
        connection.send(BasicQos { prefetch_count: prefetch as u16, ..Default::default() }, lx);
        let consume = BasicConsume {
            queue: &plan.source_queue.name,
            consumer_tag: consumer_tag(plan),
            no_ack: plan.terms.ack_mode == AckMode::NoAck,
            arguments: arguments.view(),
            ..Default::default()
        };
        connection.send(consume, lx);
        self.subscription.consumer = Consumer::Starting { prefetch };
        self.subscription.bookmark = bookmark;
    }

    pub fn cancel(&mut self, plan: &Plan, lx: &mut LinkContext) {
        if let (Some(connection), Consumer::Starting { .. } | Consumer::Active { .. }) =
            (self.ready(), self.subscription.consumer)
        {
            connection.send(BasicCancel { consumer_tag: consumer_tag(plan), no_wait: false }, lx);
            self.subscription.consumer = Consumer::Cancelling;
        }
    }

    /// Whether a local session has given back a delivery, as when an operator has closed it. The link may
    /// not have read that yet.
    pub fn has_lost(&self, tag: u64, lx: &LinkContext) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|it| it.is_local() && !local::is_unacked(lx.sessions, it.id, CHANNEL, tag))
    }

    pub fn flush(&self, lx: &mut LinkContext) {
        self.connection.iter().for_each(|it| it.flush(lx));
    }

    /// Returns the failure as it is shown, unless the next attempt is expected to do better.
    pub fn fail(&mut self, cause: &str, plan: &Plan, lx: &mut LinkContext) -> Option<String> {
        let lacks_option = self.connection.as_ref().is_some_and(|it| it.lacks_option);
        self.abort(lx);
        if lacks_option {
            self.is_plain = true;
            self.dialer.hang_up(lx);
            return None;
        }
        Some(self.dialer.fail("source", cause, &plan.sources, plan, lx))
    }

    pub fn abort(&mut self, lx: &mut LinkContext) {
        self.connection.take().into_iter().for_each(|it| it.abort(lx));
        self.subscription = Subscription::default();
    }

    /// Says whether it has deleted `queue` first.
    pub fn close(&mut self, queue: Option<&str>, lx: &mut LinkContext) -> bool {
        self.dialer.hang_up(lx);
        let Some(connection) = self.connection.as_mut().filter(|it| it.is_ready()) else {
            self.abort(lx);
            return false;
        };
        queue
            .iter()
            .for_each(|queue| connection.send(QueueDelete { queue, ..Default::default() }, lx));
        connection.close(lx);
        queue.is_some()
    }
}

fn consumer_tag(plan: &Plan) -> &str {
    if plan.consumer_tag.is_empty() { DEFAULT_CONSUMER_TAG } else { &plan.consumer_tag }
}
