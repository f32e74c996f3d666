//! What every channel of a connection needs of it: who the client is, and its output.

use alloc::boxed::Box;
use alloc::rc::Rc;

use super::heartbeat::Heartbeat;
use super::uncommitted_acks::UncommittedAcks;
use crate::access::{Grant, Principal, Settings};
use crate::engine::CommitId;
use crate::engine::Engine;
use crate::exception::{Exception, Result, raise};
use crate::host::{Config, ConnectionId};
use crate::ids::SessionId;
use crate::log::LogIndex;
use crate::memory::Meter;
use crate::message::{Draft, Message};
use crate::queue::{Delivery, Outcome, Return};
use crate::session::cleanup::Cleanup;
use crate::session::login::Login;
use crate::session::login::TokenLogin;
use crate::session::output::Output;
use crate::session::wait_lists::OutputWaitList;
use crate::wire::*;

const NO_ROUTE: u16 = 312;

pub(super) const SHOVEL_CAPABILITY: &str = "leveret.shovel";

/// The extensions that the client says it understands.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Capabilities {
    pub authentication_failure_close: bool,
    pub consumer_cancel_notify: bool,
    pub connection_blocked: bool,
    /// The client moves messages between brokers. No queue drops a message to take one of its
    /// publishes: it gets a nack instead, and leaves that message at the source.
    pub shovel: bool,
    /// The client is another broker's link. It never counts as local, all queues take its publish or
    /// none does, and its acks give it room only once they are committed.
    pub link: bool,
}

impl Capabilities {
    pub fn of(client_properties: Table) -> Self {
        let Some(Value::Table(table)) = client_properties.get("capabilities") else {
            return Self::default();
        };
        let has = |name: &str| table.get(name) == Some(Value::Bool(true));
        Self {
            authentication_failure_close: has("authentication_failure_close"),
            consumer_cancel_notify: has("consumer_cancel_notify"),
            connection_blocked: has("connection.blocked"),
            shovel: has(SHOVEL_CAPABILITY),
            link: has(LINK_CAPABILITY),
        }
    }
}

/// A deliberate fault that happens to a connection before its next frame.
#[derive(Debug, Clone, Copy)]
pub(super) enum PendingFault {
    Cut,
    CutAfterReplies,
    Block { until_ms: u64 },
    HoldReplies { until_ms: u64 },
}

impl PendingFault {
    pub fn deadline_ms(self) -> Option<u64> {
        match self {
            Self::Block { until_ms } | Self::HoldReplies { until_ms } => Some(until_ms),
            Self::Cut | Self::CutAfterReplies => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct ConnectionState {
    pub session: SessionId,
    pub id: ConnectionId,
    pub login: Rc<Login>,
    /// With one, that alone says what the user may do.
    pub token: Option<Box<TokenLogin>>,
    pub principal: Principal,
    pub capabilities: Capabilities,
    pub frame_max_bytes: usize,
    pub channel_max: u16,
    pub heartbeat: Heartbeat,
    pub output: Output,
    /// An upper bound on how much of `output` is deliveries.
    pub delivery_bytes: usize,
    /// How many deliveries the connection has had.
    pub deliveries: u64,
    /// Consumers that wait for `output` to drain.
    pub waiting: OutputWaitList,
    /// How many of them it woke when it last did.
    pub woken: usize,
    /// The memory of its half-received messages and open transactions, and when that last grew.
    pub reserved: Meter,
    pub reserved_ms: u64,
    /// No unacked delivery is overdue before this time.
    pub ack_check_ms: Option<u64>,
    pub fault: Option<PendingFault>,
    /// The client has been sent `connection.blocked` for a shortage, and not for a fault.
    pub is_told_of_shortage: bool,
    pub cleanup: Cleanup,
    /// Set once a link has acked.
    pub uncommitted_acks: Option<Box<UncommittedAcks>>,
    /// The commit that goes on in slices, and its channel.
    pub commit: Option<(CommitId, u16)>,
    /// The peer has gone, so its last frames cannot wait for it to read its replies.
    pub has_hung_up: bool,
    pub committed_at_hang_up: LogIndex,
}

impl ConnectionState {
    pub fn new(
        session: SessionId,
        id: ConnectionId,
        login: Login,
        reserved: Meter,
        config: &Config,
    ) -> Self {
        Self {
            session,
            id,
            login: Rc::new(login),
            token: None,
            principal: Principal::default(),
            capabilities: Capabilities::default(),
            frame_max_bytes: config.login_frame_max_bytes as usize,
            channel_max: 0,
            heartbeat: Heartbeat::default(),
            output: Output::default(),
            delivery_bytes: 0,
            deliveries: 0,
            waiting: OutputWaitList::default(),
            woken: 0,
            reserved,
            reserved_ms: 0,
            ack_check_ms: None,
            fault: None,
            is_told_of_shortage: false,
            cleanup: Cleanup::default(),
            uncommitted_acks: None,
            commit: None,
            has_hung_up: false,
            committed_at_hang_up: LogIndex::default(),
        }
    }

    /// Whether the user may enter the vhost.
    pub fn is_admitted(&self, settings: &Settings) -> bool {
        match &self.token {
            Some(token) => token.bearer.is_admitted(&self.login.vhost),
            None => settings.admits(&self.login.user, &self.login.vhost),
        }
    }

    /// What the user may do there now.
    pub fn grant(&self, engine: &mut Engine) -> Rc<Grant> {
        match &self.token {
            Some(token) => Rc::new(Grant::of_bearer(&token.bearer, &self.login.vhost)),
            None => engine.grant(&self.login.user, &self.login.vhost),
        }
    }

    /// Checks that the user still has a permission in the vhost.
    pub fn check_admission(&self, settings: &Settings) -> Result {
        let (user, vhost) = (&*self.login.user, &*self.login.vhost);
        if !self.is_admitted(settings) {
            raise!(AccessRefused, "access to vhost '{vhost}' refused for user '{user}'");
        }
        Ok(())
    }

    /// How far replies may go. The last frames of a peer that has hung up do not wait for earlier
    /// replies, so for it no commit follows: those replies would come out of order.
    #[inline]
    pub fn committed(&self, engine: &Engine) -> LogIndex {
        if self.has_hung_up { self.committed_at_hang_up } else { engine.log().committed() }
    }

    #[inline]
    pub fn note_acks(&mut self, count: u64) {
        if self.capabilities.link {
            self.uncommitted_acks.get_or_insert_default().add(count);
        }
    }

    /// What becomes of the deliveries that the client leaves unsettled.
    pub fn outcome_of_unsettled(&self) -> Outcome {
        if self.capabilities.shovel || self.capabilities.link {
            Outcome::Release
        } else {
            Outcome::Requeue(Return::Abandoned)
        }
    }

    pub fn send<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        method.into().write(self.output.frames(), channel);
    }

    /// Sends a reply that tells the client that its consumers or deliveries have ended.
    pub fn send_after_cleanup<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        let out =
            if self.cleanup.is_idle() { self.output.frames() } else { &mut self.cleanup.replies };
        method.into().write(out, channel);
    }

    /// Sends those replies, since the cleanup is done or nothing may follow.
    pub fn send_cleanup_replies(&mut self) {
        if !self.cleanup.replies.is_empty() {
            let replies = core::mem::take(&mut self.cleanup.replies);
            self.output.frames().extend(replies);
        }
    }

    pub fn send_close(&mut self, exception: &Exception, MethodId { class, method }: MethodId) {
        self.send_cleanup_replies();
        let (code, text) = (exception.code as u16, exception.short_text());
        self.send(0, ConnectionClose { code, text, class, method });
    }

    /// Sends a message's header and body frames.
    #[inline(always)]
    fn send_content(&mut self, channel: u16, message: Message) {
        let header = ContentHeader::basic(message.body().len() as u64, message.raw_properties());
        header.write(self.output.frames(), channel);
        self.send_body(channel, message);
    }

    #[inline(always)]
    fn send_body(&mut self, channel: u16, message: Message) {
        let (output, body, frame_max) = (&mut self.output, message.body(), self.frame_max_bytes);
        let Some(shared) = message.shared() else {
            return write_body(output.frames(), channel, body, frame_max);
        };
        let mut start = message.body_start();
        for part in body.chunks(frame_max - FRAME_OVERHEAD_BYTES) {
            write_frame_header(output.frames(), FrameKind::Body, channel, part.len());
            output.push_shared(shared, start..start + part.len());
            output.frames().push(FRAME_END);
            start += part.len();
        }
    }

    /// Returns a mandatory message that reached no queue, without its `BCC` header.
    pub fn send_return(&mut self, channel: u16, draft: &mut Draft) {
        draft.hide_blind_copies();
        let message = draft.view();
        let (exchange, routing_key) = (message.exchange(), message.routing_key());
        self.send(
            channel,
            BasicReturn { code: NO_ROUTE, text: b"NO_ROUTE", exchange, routing_key },
        );
        self.send_content(channel, message);
    }

    /// Sends the content of a delivery, with its count if it has one.
    #[inline(always)]
    pub fn send_delivered(&mut self, channel: u16, delivery: Delivery) {
        let message = delivery.message;
        let Some((name, number)) = delivery.added_header() else {
            return self.send_content(channel, message);
        };
        let header = ContentHeader::basic(message.body().len() as u64, message.raw_properties());
        header.write_with_number(self.output.frames(), channel, name, number);
        self.send_body(channel, message);
    }

    /// Whether the host is checking a new token.
    #[inline]
    pub fn is_renewing(&self) -> bool {
        self.token.as_ref().is_some_and(|it| it.is_renewing)
    }

    /// The unwritten output other than deliveries.
    #[inline]
    pub fn reply_bytes(&self) -> usize {
        self.output.len() - self.delivery_bytes
    }
}
