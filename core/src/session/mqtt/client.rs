//! A connection that has its session: what each packet does.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use super::peer::Peer;
use super::publisher::{self, Author, Incoming, Publisher};
use super::publishing::fault_of;
use super::record::{ClientKey, Record};
use super::replay::Replay;
use super::subscriber::{self, Subscriber};
use crate::access::{Principal, Right};
use crate::context::Context;
use crate::engine::spend;
use crate::exception::ReplyCode;
use crate::host::manage::LimitKind;
use crate::mqtt::{Kind, Publish, Reason, Result, Subscribe, SubscribeOptions, Unsubscribe, write};
use crate::routing::subscription::{Options, Subscription};
use crate::session::activity;
use crate::session::inbox::Stop;
use crate::session::login::TokenLogin;
use crate::session::shared::Shared;

/// What making or removing a subscription counts for in a budget.
const SUBSCRIPTION_COST: usize = 16;

#[derive(Debug)]
pub(super) struct Client {
    pub key: ClientKey,
    pub principal: Principal,
    pub token: Option<Box<TokenLogin>>,
    pub is_persistent: bool,
    pub keep_alive_s: u16,
    pub publisher: Publisher,
    pub subscriber: Subscriber,
    /// No packet is handled until these are done.
    pub replays: VecDeque<Replay>,
}

/// Publishing.
impl Client {
    #[inline]
    fn as_author(&mut self) -> (&mut Publisher, Author<'_>) {
        let Self { key, principal, is_persistent, publisher, subscriber, .. } = self;
        (
            publisher,
            Author {
                key,
                principal,
                is_persistent: *is_persistent,
                has_no_local: subscriber.has_no_local(),
            },
        )
    }

    /// `missing_bytes` of the payload are still to come.
    #[inline]
    pub fn publish(
        &mut self,
        publish: Publish,
        missing_bytes: usize,
        peer: &mut Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        let (publisher, author) = self.as_author();
        let mut incoming = publisher.begin(
            publish,
            missing_bytes,
            mem::take(&mut shared.spare_draft),
            author,
            cx,
        )?;
        if missing_bytes == 0 && !cx.engine.has_locks() {
            return self.finish_publish(incoming, peer, shared, cx);
        }
        incoming.reservation =
            Some((peer.reserved.charge(incoming.draft.memory_bytes()), cx.now.monotonic_ms));
        publisher.incoming = Some(incoming.into());
        Ok(())
    }

    #[inline]
    fn finish_publish(
        &mut self,
        mut incoming: Incoming,
        peer: &mut Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        let (publisher, author) = self.as_author();
        publisher.finish(&mut incoming, author, peer, &mut shared.mqtt.publishing, cx)?;
        if incoming.draft.memory_bytes() <= cx.config.page_bytes {
            shared.spare_draft = incoming.draft;
        }
        Ok(())
    }

    /// Goes on with what must end before the next packet. Says why that has not.
    #[inline]
    pub fn resume(
        &mut self,
        input: &mut &[u8],
        peer: &mut Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result<Option<Stop>> {
        if let Some(it) = &mut self.publisher.incoming {
            let part =
                input.split_off(..it.missing_bytes.min(input.len())).expect("it has so much");
            it.draft.extend_body(part);
            it.missing_bytes -= part.len();
            it.reservation
                .iter_mut()
                .filter(|_| !part.is_empty())
                .for_each(|(_, ms)| *ms = cx.now.monotonic_ms);
            if it.missing_bytes > 0 {
                return Ok(Some(Stop::NeedsBytes));
            } else if cx.engine.leads_to_locked(self.key.vhost, it.draft.view(), &mut shared.route)
            {
                return Ok(Some(Stop::NeedsTurn));
            }
            let incoming = *self.publisher.incoming.take().expect("it is there");
            self.finish_publish(incoming, peer, shared, cx)?;
        }
        let is_due = |index| index <= cx.engine.log().committed() || peer.has_hung_up;
        if let Some(refusal) = self.publisher.refusal.take_if(|it| is_due(it.0)) {
            return Err(refusal.1);
        } else if let Some(refusal) = &self.publisher.refusal {
            shared.waiters.wait_for_commit(peer.session, refusal.0);
            return Ok(Some(Stop::Stalled));
        }
        while let (Some(replay), Some((queue, _))) =
            (self.replays.front_mut(), self.subscriber.consumer)
        {
            if let stop @ Some(_) =
                replay.advance(self.key.vhost, queue, peer, &mut shared.gate, cx)
            {
                return Ok(stop);
            }
            self.replays.pop_front();
            self.replays.shrink_to(2 * self.replays.len());
        }
        Ok(None)
    }

    /// For a PUBACK, PUBREC, PUBREL or PUBCOMP.
    pub fn handle_ack(
        &mut self,
        kind: Kind,
        id: u16,
        is_refusal: bool,
        peer: &mut Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        spend(&mut cx.engine.budget.sessions, 1);
        if kind == Kind::Pubrel {
            let (publisher, author) = self.as_author();
            publisher.release(id, author, peer, &mut cx.engine);
        } else {
            let settlements = self.subscriber.window.handle_ack(kind, id, is_refusal, peer)?;
            self.subscriber.settle(
                settlements.into_iter().flatten(),
                &mut shared.consumers,
                &mut cx.engine,
            );
        }
        Ok(())
    }
}

/// Subscribing.
impl Client {
    pub fn subscribe(
        &mut self,
        packet: Subscribe,
        peer: &mut Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        let mut codes = Vec::with_capacity(packet.filters.len());
        for (text, asked) in packet.filters {
            spend(&mut cx.engine.budget.sessions, SUBSCRIPTION_COST);
            let outcome =
                self.add_subscription(text, asked, packet.subscription_id, peer, shared, cx);
            codes.push(outcome.map_or_else(
                |fault| {
                    let exception = ReplyCode::AccessRefused.because(&fault.cause);
                    cx.engine.incidents().note_error(&peer.login.vhost, peer.sender(), &exception);
                    fault.reason as u8
                },
                |()| asked.qos,
            ));
        }
        write::codes(
            Kind::Suback,
            packet.id,
            &codes,
            peer.version,
            peer.outbox.after_commit(self.is_persistent),
        );
    }

    fn add_subscription(
        &mut self,
        text: &str,
        asked: SubscribeOptions,
        id: Option<u32>,
        peer: &Peer,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        let SubscribeOptions { qos, no_local, retain_as_published, retain_handling } = asked;
        let it = Subscription { text, options: Options { qos, no_local, retain_as_published, id } };
        let Self { key, principal, is_persistent, subscriber, .. } = self;
        subscriber::check(it, &key.queue_name(), principal).map_err(fault_of)?;
        let queue = subscriber.ensure_queue(
            key,
            *is_persistent,
            principal,
            peer,
            &mut shared.consumers,
            &mut cx.engine,
        )?;
        let is_new = subscriber.subscribe(it, queue, &mut cx.engine)?;
        if let ((None, filter), 0, _) | ((None, filter), 1, true) =
            (it.parts(), retain_handling, is_new)
        {
            self.replays.push_back(Replay::new(filter, it.options));
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, packet: Unsubscribe, peer: &mut Peer, cx: &mut Context) {
        spend(&mut cx.engine.budget.sessions, SUBSCRIPTION_COST * packet.filters.len());
        let codes = packet.filters.iter().map(|text| {
            match self.subscriber.unsubscribe(text, &mut cx.engine) {
                true => Reason::Success as u8,
                false => Reason::NoSubscriptionExisted as u8,
            }
        });
        let codes = Vec::from_iter(codes);
        write::codes(
            Kind::Unsuback,
            packet.id,
            &codes,
            peer.version,
            peer.outbox.after_commit(self.is_persistent),
        );
    }
}

/// Its rights and its end.
impl Client {
    /// Gives up the will and the subscriptions that the principal's rights do not cover.
    pub fn apply_rights(&mut self, cx: &mut Context) -> Result {
        let will = Record::load(&self.key, &cx.engine).and_then(|it| it.will);
        if will.is_some_and(|it| {
            publisher::check_will(&it.topic, &self.principal, &cx.engine).is_err()
        }) {
            Record::update(&self.key, &mut cx.engine, |it| it.will = None);
        }
        if self.subscriber.consumer.is_some_and(|(queue, _)| cx.engine.has_queue(queue)) {
            self.principal.grant.queue(Right::Read, &self.key.queue_name()).map_err(fault_of)?;
            self.subscriber.revoke(&self.key, &self.principal, &mut cx.engine);
        }
        Ok(())
    }

    pub fn disconnect(
        &mut self,
        keeps_will: bool,
        expiry_s: Option<u32>,
        cx: &mut Context,
    ) -> Result {
        let old_expiry_s = Record::load(&self.key, &cx.engine).map_or(0, |it| it.expiry_s);
        if old_expiry_s == 0 && expiry_s.is_some_and(|it| it > 0) {
            return Err(Reason::ProtocolError
                .because("a session that ends with its connection cannot be given an expiry"));
        }
        Record::update(&self.key, &mut cx.engine, |it| {
            it.will.take_if(|_| !keeps_will);
            it.expiry_s = expiry_s.unwrap_or(old_expiry_s);
        });
        Ok(())
    }

    pub fn leave(mut self, peer: &Peer, shared: &mut Shared, cx: &mut Context) {
        shared.counts.remove(LimitKind::VhostConnections, &peer.login, 1);
        shared.counts.remove(LimitKind::UserConnections, &peer.login, 1);
        self.subscriber.detach(&self.key, &mut shared.consumers, &mut cx.engine);
        cx.engine.edit().delete_exclusive_queue(peer.id, false);
        if self.is_persistent && !self.replays.is_empty() {
            shared.mqtt.unfinished_replays.insert(self.key.clone(), self.replays);
        }
        shared.mqtt.leave(&self.key, &mut cx.engine);
        activity::note_connection("connection.closed", &peer.login, &mut cx.engine);
    }
}
