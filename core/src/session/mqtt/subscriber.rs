//! A client's subscriptions, their queue, and the terms on which each message is delivered.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::peer::{CHANNEL, Peer};
use super::publishing::fault_of;
use super::record::{ClientKey, Record};
use super::registry::exchange;
use super::totals::Totals;
use super::translate;
use super::window::{self, Settlement, Window};
use crate::access::{Principal, Right};
use crate::engine::Engine;
use crate::exception;
use crate::ids::{ConsumerId, Destination, QueueId};
use crate::message::Message;
use crate::message::origin::{Origin, as_mqtt};
use crate::mqtt::write::PublishHead;
use crate::mqtt::{Filters, Property, PropertyValue, Reason, Result, Version, topic};
use crate::queue::{AckMode, ConsumerOptions, Delivery, Outcome, QueueType};
use crate::routing::subscription::{self, Options, Subscription};
use crate::session::consumers::{Consumer, Consumers, Prefetch, Unacked};
use crate::topology::{PURPOSE, QueueDefinition, SESSION_PURPOSE};
use crate::wire::{OwnedTable, Value};

/// Whether the user may have a subscription.
pub(super) fn check(it: Subscription, queue: &str, principal: &Principal) -> exception::Result {
    principal.grant.queue(Right::Read, queue)?;
    principal.grant.binding(topic::EXCHANGE, true, queue, &it.to_rule().key, || true)
}

/// Those that are bound to a session's queue.
pub(super) fn bound_to(queue: QueueId, engine: &Engine) -> impl Iterator<Item = Subscription<'_>> {
    let topology = engine.topology();
    let router = &topology.exchange(exchange(topology.queue(queue).vhost, engine)).router;
    router.rules_to(Destination::Queue(queue)).filter_map(Subscription::of)
}

/// How a message is sent, by all subscriptions that match it.
#[derive(Debug, Default)]
struct Terms {
    qos: u8,
    retain: bool,
    ids: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct Subscriber {
    /// It has them from its first subscription on.
    pub consumer: Option<(QueueId, ConsumerId)>,
    /// By the filter proper. Those of several groups may have the same.
    subscriptions: Filters<Vec<(Box<str>, Options)>>,
    /// Of the name of its queue.
    queue_checksum: u32,
    totals: Totals,
    pub window: Window,
    /// Its queue has found it without room.
    pub is_parked: bool,
    /// From monotonic time to the clock of queues.
    pub clock_offset_ms: u64,
    pub delivered: u64,
}

impl Subscriber {
    pub fn new(window: Window) -> Self {
        let (consumer, subscriptions) = Default::default();
        Self {
            consumer,
            subscriptions,
            queue_checksum: 0,
            totals: Totals::default(),
            window,
            is_parked: false,
            clock_offset_ms: 0,
            delivered: 0,
        }
    }

    #[inline]
    pub fn has_no_local(&self) -> bool {
        self.totals.no_local > 0
    }

    /// Begins to consume, with the subscriptions that the queue has.
    pub fn attach(
        &mut self,
        queue: QueueId,
        key: &ClientKey,
        peer: &Peer,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) -> Result {
        engine.check_consumer(queue, true).map_err(fault_of)?;
        self.queue_checksum = subscription::queue_checksum(&key.queue_name());
        bound_to(queue, engine).for_each(|it| _ = self.remember(it.text, Some(it.options)));
        let consumer = Consumer {
            session: peer.session,
            channel: CHANNEL,
            tag: key.id[..key.id.floor_char_boundary(u8::MAX.into())].into(),
            queue,
            no_ack: false,
            options: ConsumerOptions {
                exclusive: true,
                priority: 0,
                serial: consumers.next_serial(),
            },
            can_be_outranked: false,
            prefetch: Prefetch { limit: self.window.max_in_flight, unacked: 0 },
            timeout_ms: None,
            served_at: 0,
            settled_at_ms: None,
            arguments: OwnedTable::new(),
        };
        self.consumer = Some((queue, consumers.add(consumer, None, engine)));
        Ok(())
    }

    /// Declares the session's queue, unless it has one.
    pub fn ensure_queue(
        &mut self,
        key: &ClientKey,
        is_persistent: bool,
        principal: &Principal,
        peer: &Peer,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) -> Result<QueueId> {
        if let Some((queue, _)) = self.consumer {
            return Ok(queue);
        }
        let name = key.queue_name();
        if engine.topology().find_any_queue(key.vhost, &name).is_some() {
            return Err(Reason::NotAuthorized
                .because(format_args!("the queue '{name}' is not that of an MQTT session")));
        }
        let mut definition = QueueDefinition {
            name: name.into(),
            durable: is_persistent,
            ..QueueDefinition::default()
        };
        if is_persistent {
            definition.arguments.push(PURPOSE, Value::text(SESSION_PURPOSE));
            definition.arguments.push("x-queue-type", Value::text(QueueType::Classic.name()));
        } else {
            definition.owner = Some(peer.id);
        }
        let queue = engine.edit().declare_session_queue(principal, definition).map_err(fault_of)?;
        if is_persistent {
            Record::update(key, engine, |it| it.has_queue = true);
        }
        self.attach(queue, key, peer, consumers, engine).map(|()| queue)
    }

    /// Returns the options that it had before.
    fn remember(&mut self, text: &str, new: Option<Options>) -> Option<Options> {
        let (_, filter) = topic::split_filter(text)?;
        let old = self.subscriptions.change(filter, |same| {
            let old = same.extract_if(.., |(it, _)| **it == *text).next();
            same.extend(new.map(|it| (text.into(), it)));
            old.map(|(_, options)| options)
        });
        self.totals.replace(text, old, new);
        old
    }

    /// Says whether it is new. The session must have a queue.
    pub fn subscribe(
        &mut self,
        it: Subscription,
        queue: QueueId,
        engine: &mut Engine,
    ) -> Result<bool> {
        let source = exchange(engine.topology().queue(queue).vhost, engine);
        let old = self.remember(it.text, Some(it.options));
        let has_room = if old.is_some() { Ok(()) } else { self.totals.check() };
        let outcome = has_room.and_then(|()| {
            engine.edit().bind(source, Destination::Queue(queue), &it.to_rule()).map_err(fault_of)
        });
        outcome.inspect_err(|_| _ = self.remember(it.text, old))?;
        if let Some(options) = old.filter(|&old| old != it.options) {
            engine.edit().unbind(
                source,
                Destination::Queue(queue),
                &Subscription { options, ..it }.to_rule(),
            );
        }
        Ok(old.is_none())
    }

    /// Says whether there was one.
    pub fn unsubscribe(&mut self, text: &str, engine: &mut Engine) -> bool {
        let (Some(options), Some((queue, _))) = (self.remember(text, None), self.consumer) else {
            return false;
        };
        let source = exchange(engine.topology().queue(queue).vhost, engine);
        engine.edit().unbind(
            source,
            Destination::Queue(queue),
            &Subscription { text, options }.to_rule(),
        );
        true
    }

    /// Ends the subscriptions that the user may no longer have.
    pub fn revoke(&mut self, key: &ClientKey, principal: &Principal, engine: &mut Engine) {
        let (queue, all) = (key.queue_name(), self.subscriptions.0.iter().flat_map(|it| it.1));
        let is_refused = |(text, options): &&(Box<str>, Options)| {
            check(Subscription { text, options: *options }, &queue, principal).is_err()
        };
        for (text, _) in Vec::from_iter(all.filter(is_refused).cloned()) {
            self.unsubscribe(&text, engine);
        }
    }

    /// Whether the subscription is shared, and has given the message with these `turns` to another member.
    #[inline]
    fn is_out_of_turn(&self, text: &str, turns: &[[u8; 4]]) -> bool {
        let own = || subscription::turn(self.queue_checksum, text).to_be_bytes();
        !turns.is_empty() && topic::is_shared(text) && turns.binary_search(&own()).is_err()
    }

    /// A message that no subscription matches any more is still sent, at QoS 0, if the user `may_read` it. The
    /// client's own is not, since it may have come by a no-local subscription.
    #[inline]
    fn terms(
        &self,
        message: Message,
        (topic, qos): (&[u8], u8),
        origin: Option<Origin>,
        key: &ClientKey,
        may_read: impl Fn() -> bool,
    ) -> Option<Terms> {
        let origin = origin.unwrap_or_default();
        let (mut terms, is_own) = (None::<Terms>, origin.publisher == key.id.as_bytes());
        let turns = if self.totals.shared > 0 { message.annotations().turns } else { &[] };
        self.subscriptions.each_match(topic, |same| {
            for (text, options) in same {
                if (options.no_local && is_own) || self.is_out_of_turn(text, turns) {
                    continue;
                }
                let terms = terms.get_or_insert_default();
                terms.qos = terms.qos.max(options.qos.min(qos));
                terms.retain |= options.retain_as_published && origin.retain;
                terms.ids.extend(options.id);
            }
        });
        if terms.is_none() && (is_own || !may_read()) {
            return None;
        }
        Some(match origin.replay {
            Some(id) => Terms { qos, retain: true, ids: Vec::from_iter((id > 0).then_some(id)) },
            None => terms.unwrap_or_default(),
        })
    }

    /// A message that the client cannot be sent counts as delivered.
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: Delivery,
        unacked: Unacked,
        key: &ClientKey,
        principal: &Principal,
        is_persistent: bool,
        peer: &mut Peer,
    ) -> AckMode {
        let Delivery { position, message, redelivered, .. } = delivery;
        let (origin, earlier_qos) = (Origin::of(message), self.window.earlier_qos(position, peer));
        let Some((topic, published_qos)) = as_mqtt(message, origin) else { return AckMode::NoAck };
        let may_read =
            || principal.grant.may_read_key(topic::EXCHANGE.as_bytes(), message.routing_key());
        let terms = self
            .terms(message, (&topic, published_qos), origin, key, may_read)
            .or(earlier_qos.filter(|_| may_read()).map(|_| Terms::default()));
        let Some(Terms { qos, retain, ids }) = terms else {
            earlier_qos.into_iter().for_each(|_| self.window.give_up(position, peer));
            return AckMode::NoAck;
        };
        let mut properties = Vec::new();
        if peer.version == Version::V5 {
            let now_ms = unacked.since_ms.wrapping_add(self.clock_offset_ms);
            translate::write_properties(message, origin, now_ms, &mut properties);
            ids.iter().for_each(|&id| {
                Property::SubscriptionId.write(PropertyValue::Number(id), &mut properties)
            });
        }
        let qos = earlier_qos.unwrap_or(qos);
        let head = PublishHead {
            // A crash leaves it open whether one of QoS 1 has been sent.
            is_duplicate: earlier_qos.is_some() || (qos == 1 && redelivered),
            qos,
            retain,
            topic: &topic,
            id: window::id_at(position),
            properties: (peer.version == Version::V5).then_some(&properties),
            payload_bytes: message.body().len(),
        };
        if head.size_bytes() > peer.max_packet_bytes {
            earlier_qos.into_iter().for_each(|_| self.window.give_up(position, peer));
            return AckMode::NoAck;
        } else if qos == 0 || self.window.add(unacked, qos) {
            // A crash must not bring back a message of QoS 2, even if it has been sent at QoS 0.
            let is_once = published_qos == 2 && qos != 1;
            head.write(peer.outbox.after_commit(is_once && is_persistent));
            peer.outbox.finish_delivery(message, head.size_bytes());
            self.delivered += 1;
        }
        if qos == 0 { AckMode::NoAck } else { AckMode::Manual }
    }

    pub fn settle(
        &mut self,
        all: impl IntoIterator<Item = Settlement>,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) {
        for (delivery, outcome) in all {
            consumers.settle(delivery, outcome, &mut Prefetch { limit: 0, unacked: 1 }, engine);
        }
        consumers.wake_if_memory_allows(engine);
        self.wake(engine);
    }

    /// Notes that it may have room again.
    #[inline]
    pub fn wake(&mut self, engine: &mut Engine) {
        if let Some((queue, id)) = self.consumer.filter(|_| mem::take(&mut self.is_parked)) {
            engine.wake(queue, id);
        }
    }

    pub fn detach(&mut self, key: &ClientKey, consumers: &mut Consumers, engine: &mut Engine) {
        if let Some((_, id)) = self.consumer.take() {
            consumers.remove(id, engine);
        }
        let deliveries = self.window.close(key, engine);
        self.settle(deliveries.into_iter().map(|it| (it, Outcome::Release)), consumers, engine);
    }
}
