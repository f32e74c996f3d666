//! A client's publishes, and the exchange of packets that follows one of QoS 2.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;

use super::peer::Peer;
use super::publishing::{Published, Publishing, fault_of};
use super::record::{self, ClientKey};
use super::translate;
use super::window::MAX_IN_FLIGHT;
use crate::access::Principal;
use crate::context::Context;
use crate::engine::{Engine, ValueKind, check_size};
use crate::exception::ReplyCode;
use crate::log::LogIndex;
use crate::memory::Charge;
use crate::message::Draft;
use crate::message::origin::Origin;
use crate::mqtt::{Fault, Kind, Property, Publish, Reason, Result, Version, topic, write};

/// As in Mosquitto.
pub(super) const MAX_TOPIC_ALIASES: u16 = 10;
/// They become headers, which must fit in one of AMQP's frames.
const MAX_PROPERTY_BYTES: usize = 64 << 10;

/// A publish whose payload may still be arriving.
#[derive(Debug)]
pub(super) struct Incoming {
    pub draft: Draft,
    pub missing_bytes: usize,
    qos: u8,
    id: u16,
    is_reserved_topic: bool,
    /// Set while it is half received, with the time at which that last grew.
    pub reservation: Option<(Charge, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Publisher {
    aliases: BTreeMap<u16, Rc<str>>,
    /// The ids of the publishes of QoS 2 that have been taken, and not released.
    received: BTreeSet<u16>,
    pub incoming: Option<Box<Incoming>>,
    /// The connection ends for this cause, once earlier publishes have their acks at this index. Without
    /// those, the client would repeat them on each connection.
    pub refusal: Option<Box<(LogIndex, Fault)>>,
    pub published: u64,
}

/// Who publishes.
#[derive(Clone, Copy)]
pub(super) struct Author<'a> {
    pub key: &'a ClientKey,
    pub principal: &'a Principal,
    pub is_persistent: bool,
    /// It has a subscription that must not get its own messages.
    pub has_no_local: bool,
}

impl Publisher {
    pub fn resume(key: &ClientKey, engine: &Engine) -> Self {
        let received =
            key.packets(ValueKind::Received, engine).into_iter().map(|(id, _)| id).collect();
        Self { received, ..Self::default() }
    }

    /// `draft` is a buffer to reuse. `missing_bytes` of the payload are still to come.
    #[inline]
    pub fn begin(
        &mut self,
        publish: Publish,
        missing_bytes: usize,
        mut draft: Draft,
        author: Author,
        cx: &Context,
    ) -> Result<Incoming> {
        let Publish { qos, retain, id, properties, payload, .. } = publish;
        let payload_bytes = payload.len() + missing_bytes;
        check_size(payload_bytes as u64, 0, &cx.config)
            .map_err(|it| Reason::PacketTooLarge.because(it.cause()))?;
        if properties.as_bytes().len() > MAX_PROPERTY_BYTES {
            return Err(Reason::PacketTooLarge
                .because(format_args!("properties may take at most {MAX_PROPERTY_BYTES} bytes")));
        }
        let aliased = self.resolve_alias(publish)?;
        let (topic, now_ms) = (aliased.as_deref().unwrap_or(publish.topic), cx.engine.now_ms());
        let (properties, expires_ms): (Vec<u8>, _) = translate::forwarded(properties, now_ms);
        let publisher = if author.has_no_local { author.key.id.as_bytes() } else { &[] };
        let origin = Origin {
            qos,
            retain,
            expires_ms,
            replay: None,
            topic: topic.as_bytes(),
            publisher,
            properties: &properties,
        };
        translate::start_draft(&origin, payload_bytes, now_ms, &mut draft);
        draft.extend_body(payload);
        Ok(Incoming {
            draft,
            missing_bytes,
            qos,
            id,
            is_reserved_topic: topic::is_reserved(topic),
            reservation: None,
        })
    }

    /// Notes a new alias, or gives the topic of a known one.
    #[inline]
    fn resolve_alias(&mut self, publish: Publish) -> Result<Option<Rc<str>>> {
        let alias = publish.properties.number(Property::TopicAlias).map(|it| it as u16);
        match (alias, publish.topic) {
            (Some(alias), _) if !(1..=MAX_TOPIC_ALIASES).contains(&alias) => {
                Err(Reason::TopicAliasInvalid
                    .because(format_args!("a topic alias must be from 1 to {MAX_TOPIC_ALIASES}")))
            }
            (alias, "") => match alias.and_then(|it| self.aliases.get(&it)) {
                Some(topic) => Ok(Some(topic.clone())),
                None => Err(Reason::ProtocolError
                    .because("a publish has no topic, and no alias that is known")),
            },
            (alias, topic) => {
                self.aliases.extend(alias.map(|it| (it, topic.into())));
                Ok(None)
            }
        }
    }

    /// Publishes a whole message, and answers it.
    #[inline]
    pub fn finish(
        &mut self,
        it: &mut Incoming,
        author: Author,
        peer: &mut Peer,
        publishing: &mut Publishing,
        cx: &mut Context,
    ) -> Result {
        let (kind, version) = (if it.qos == 2 { Kind::Pubrec } else { Kind::Puback }, peer.version);
        if it.qos == 2 && self.received.contains(&it.id) {
            // The first copy may not be committed yet.
            write::ack(
                kind,
                it.id,
                Reason::Success,
                version,
                peer.outbox.after_commit(author.is_persistent),
            );
            return Ok(());
        }
        self.published += 1;
        let is_stored = it.qos == 2 && author.is_persistent;
        // Before version 5 a refusal ends the connection, ahead of the PUBRELs that would make room.
        let has_own_room = version < Version::V5 && self.received.len() < MAX_IN_FLIGHT.into();
        let outcome = match it.is_reserved_topic {
            true => {
                Err(Reason::NotAuthorized.because("no client may publish under $SYS or $share"))
            }
            false if is_stored && !has_own_room => {
                record::check_room(author.key.id.len(), &cx.engine)
            }
            false => Ok(()),
        };
        let outcome = outcome.and_then(|()| {
            publishing.publish(&mut it.draft, it.qos > 0, author.principal, || peer.sender(), cx)
        });
        match outcome {
            Ok(_) if it.qos == 0 => {}
            Ok(Published { mut index, is_routed }) => {
                self.received.extend((it.qos == 2).then_some(it.id));
                if is_stored {
                    author.key.set_packet(ValueKind::Received, it.id, Some(&[]), &mut cx.engine);
                    index = cx.engine.commit();
                }
                let reason =
                    if is_routed { Reason::Success } else { Reason::NoMatchingSubscribers };
                write::ack(kind, it.id, reason, version, peer.outbox.after(index, &cx.engine));
            }
            Err(fault) => {
                let code = if fault.reason == Reason::NotAuthorized {
                    ReplyCode::AccessRefused
                } else {
                    ReplyCode::PreconditionFailed
                };
                cx.engine.incidents().note_error(
                    &peer.login.vhost,
                    peer.sender(),
                    &code.because(&fault.cause),
                );
                match (it.qos, version) {
                    (0, _) => {}
                    (_, Version::V5) => {
                        write::ack(kind, it.id, fault.reason, version, peer.outbox.next())
                    }
                    // Those versions have no refusal. Without an ack, a client would send this again forever.
                    _ if fault.reason == Reason::NotAuthorized => {
                        write::ack(kind, it.id, Reason::Success, version, peer.outbox.next())
                    }
                    // It is sent again on the next connection, when there may be room.
                    _ => self.refusal = Some((cx.engine.commit(), fault).into()),
                }
            }
        }
        Ok(())
    }

    /// Answers a PUBREL. The client may use the id again as soon as it has the answer, so a crash must not
    /// bring that back.
    pub fn release(&mut self, id: u16, author: Author, peer: &mut Peer, engine: &mut Engine) {
        let reason =
            if self.received.remove(&id) { Reason::Success } else { Reason::PacketIdNotFound };
        if author.is_persistent {
            author.key.set_packet(ValueKind::Received, id, None, engine);
        }
        write::ack(
            Kind::Pubcomp,
            id,
            reason,
            peer.version,
            peer.outbox.after_commit(author.is_persistent),
        );
    }
}

/// Whether a client may leave this will.
pub(super) fn check_will(topic_name: &str, principal: &Principal, engine: &Engine) -> Result {
    if topic::is_reserved(topic_name) {
        return Err(Reason::NotAuthorized.because("no will may be under $SYS or $share"));
    }
    let mut draft = Draft::default();
    translate::start_draft(
        &Origin { topic: topic_name.as_bytes(), ..Origin::default() },
        0,
        0,
        &mut draft,
    );
    engine.authorize_publish(principal, draft.view()).map_err(fault_of)
}
