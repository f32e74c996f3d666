//! From a client that has proved who it is to its session, new or resumed.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;

use super::client::Client;
use super::handshake::Request;
use super::peer::{MAX_PACKET_BYTES, Peer};
use super::publisher::{self, MAX_TOPIC_ALIASES, Publisher};
use super::publishing::fault_of;
use super::record::{self, ClientKey, Record};
use super::registry::Holder;
use super::subscriber::{self, Subscriber};
use super::window::Window;
use crate::access::{Grant, Principal, Right};
use crate::context::Context;
use crate::engine::Engine;
use crate::host::manage::LimitKind;
use crate::host::{Config, Event};
use crate::mqtt::{Property, PropertyValue, Reason, Result, write};
use crate::session::activity;
use crate::session::shared::Shared;

/// The largest packet that a client may send.
pub(super) fn max_packet_bytes(config: &Config) -> usize {
    config.max_message_bytes.min(config.memory_limit_bytes / 2).min(MAX_PACKET_BYTES)
}

/// Refuses a request whose answer the client would not take, since it would wait for that forever.
pub(super) fn check_answer_fits(properties: &[u8], code_count: usize, peer: &Peer) -> Result {
    match write::answer_bytes(properties, code_count) <= peer.max_packet_bytes {
        true => Ok(()),
        false => Err(Reason::PacketTooLarge
            .because("the answer would exceed the client's maximum packet size")),
    }
}

/// `None` if another connection has the client id, and has been told to make way.
pub(super) fn open(
    request: &mut Request,
    peer: &mut Peer,
    shared: &mut Shared,
    cx: &mut Context,
) -> Result<Option<Client>> {
    shared.mqtt.load(cx);
    let principal = principal(request, peer, &mut cx.engine)?;
    let key = ClientKey { vhost: principal.vhost, id: request.client_id.clone() };
    request
        .will
        .iter()
        .try_for_each(|it| publisher::check_will(&it.topic, &principal, &cx.engine))?;
    let properties = properties(request, &cx.config);
    check_answer_fits(&properties, 0, peer)?;
    shared.mqtt.sweep(key.vhost, cx);
    if !shared.mqtt.online.contains_key(&key) {
        shared.mqtt.catch_up(&key, cx);
    }
    let other = shared.mqtt.online.get(&key);
    let old = Record::load(&key, &cx.engine).filter(|it| it.is_persistent);
    let holder = other.map(|it| &*it.user).or(old.as_ref().map(|it| &*it.user));
    let is_own = holder.is_none_or(|it| it == principal.user());
    check_succession(&key, is_own, request.is_clean, &principal, &cx.engine)?;
    if let Some(other) = other {
        shared.mqtt.evicted.push(other.session);
        return Ok(None);
    }
    for kind in [LimitKind::VhostConnections, LimitKind::UserConnections] {
        if let Some(limit) = shared.counts.reached_limit(kind, &peer.login, cx.engine.settings()) {
            return Err(Reason::QuotaExceeded
                .because(format_args!("connection limit ({limit}) is reached")));
        }
    }
    let is_resumed = old.is_some() && !request.is_clean;
    let record = Record {
        user: (*peer.login.user).into(),
        is_persistent: is_resumed || request.expiry_s > 0,
        expiry_s: request.expiry_s,
        is_of_token: request.token.is_some(),
        has_queue: is_resumed && key.stored_queue(&cx.engine).is_some(),
        left_at_ms: None,
        will: request.will.take(),
    };
    // A device that comes back as it was must not be locked out by others.
    let size_of = |it: &Record| it.encode().map_or(0, |table| table.view().as_bytes().len());
    if size_of(&record) > old.as_ref().map_or(0, size_of) {
        let check = if old.is_some() { record::check_room_to_return } else { record::check_room };
        check(key.id.len() + size_of(&record), &cx.engine)?;
    }
    let mut client = Client {
        principal,
        token: request.token.take(),
        is_persistent: record.is_persistent,
        keep_alive_s: request.keep_alive_s,
        publisher: Publisher::default(),
        subscriber: Subscriber::new(Window::new(record.is_persistent, request.max_in_flight)),
        replays: VecDeque::new(),
        key: key.clone(),
    };
    if let Some(queue) = key.stored_queue(&cx.engine).filter(|_| is_resumed) {
        client.subscriber.attach(queue, &key, peer, &mut shared.consumers, &mut cx.engine)?;
        client.subscriber.revoke(&key, &client.principal, &mut cx.engine);
    }
    if !is_resumed {
        shared.mqtt.end_session(&key, cx);
    }
    let holder = Holder { session: peer.session, user: (*record.user).into() };
    shared.mqtt.enter(&key, holder, &mut cx.engine);
    record.store(&key, &mut cx.engine);
    let out = match record.is_persistent {
        true => peer.outbox.after_commit(true),
        false => peer.outbox.after(shared.mqtt.recent_ends.index_of(&key), &cx.engine),
    };
    write::connack(peer.version, is_resumed, Reason::Success, &properties, out);
    if is_resumed {
        client.replays = shared.mqtt.unfinished_replays.remove(&key).unwrap_or_default();
        client.publisher = Publisher::resume(&key, &cx.engine);
        client.subscriber.window.resume(&key, peer, &cx.engine);
    }
    client.subscriber.clock_offset_ms = cx.engine.now_ms().wrapping_sub(cx.now.monotonic_ms);
    note_opened(&key.id, peer, shared, cx);
    Ok(Some(client))
}

fn principal(request: &Request, peer: &Peer, engine: &mut Engine) -> Result<Principal> {
    let (user, vhost) = (&*peer.login.user, &*peer.login.vhost);
    let is_admitted = match &request.token {
        Some(token) => token.bearer.is_admitted(vhost),
        None => engine.settings().admits(user, vhost),
    };
    let Some(id) = engine.topology().find_vhost(vhost).filter(|_| is_admitted) else {
        return Err(Reason::NotAuthorized
            .because(format_args!("access to vhost '{vhost}' refused for user '{user}'")));
    };
    let grant = match &request.token {
        Some(token) => Rc::new(Grant::of_bearer(&token.bearer, vhost)),
        None => engine.client_grant(user, vhost, &request.client_id),
    };
    Ok(Principal::new(id, grant, Some(peer.id)))
}

/// A session's messages go only to a user who may read them. Another user needs the right to all of its
/// subscriptions to resume it, and otherwise the right to delete its queue, even if it has none.
fn check_succession(
    key: &ClientKey,
    is_own: bool,
    is_clean: bool,
    principal: &Principal,
    engine: &Engine,
) -> Result {
    let name = key.queue_name();
    let outcome = match (is_own, key.stored_queue(engine).filter(|_| !is_clean)) {
        (true, None) => Ok(()),
        (true, Some(_)) => principal.grant.queue(Right::Read, &name),
        (false, None) => principal.grant.queue(Right::Configure, &name),
        (false, Some(queue)) => principal.grant.queue(Right::Read, &name).and_then(|()| {
            subscriber::bound_to(queue, engine)
                .try_for_each(|it| subscriber::check(it, &name, principal))
        }),
    };
    outcome.map_err(fault_of)
}

fn properties(request: &Request, config: &Config) -> Vec<u8> {
    let mut out = Vec::new();
    Property::TopicAliasMaximum.write(PropertyValue::Number(MAX_TOPIC_ALIASES.into()), &mut out);
    Property::MaximumPacketSize
        .write(PropertyValue::Number(max_packet_bytes(config).max(1) as u32), &mut out);
    if request.is_id_assigned {
        Property::AssignedClientId
            .write(PropertyValue::Bytes(request.client_id.as_bytes()), &mut out);
    }
    out
}

fn note_opened(client_id: &str, peer: &Peer, shared: &mut Shared, cx: &mut Context) {
    let login = &peer.login;
    shared.counts.add(LimitKind::VhostConnections, login);
    shared.counts.add(LimitKind::UserConnections, login);
    cx.totals.connections_opened += 1;
    activity::note_connection("connection.created", login, &mut cx.engine);
    let (user, vhost) = ((*login.user).into(), (*login.vhost).into());
    let (connection, peer, client_id) = (peer.id, login.peer, Some(client_id.into()));
    cx.actions.log(Event::ConnectionOpened { connection, peer, user, vhost, client_id });
}
