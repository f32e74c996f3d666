//! Connections, their channels, and consumers.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use leveret_core::ConnectionId;
use leveret_core::manage::{ConnectionReport, ConsumerReport, Request, Scope};
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View, object};
use super::node_info::NodeInfo;
use super::rates::{self, Subject};
use super::scope::{MaybeVhost, in_vhost};
use super::{Api, placeholders};
use crate::definitions::table::to_json;

/// A connection, and the index of one of its channels.
type Channel = (Arc<ConnectionReport>, usize);

async fn all(caller: &Caller, vhost: MaybeVhost) -> Result<Vec<ConnectionReport>> {
    caller.ask(Request::Connections(in_vhost(vhost))).await
}

async fn named(caller: &Caller, name: &str) -> Result<ConnectionReport> {
    let mut connections = all(caller, None).await?.into_iter();
    let found = connections.find(|it| caller.api.node.connection_name(it.id, it.peer) == name);
    found.ok_or_else(|| Error::no("connection", name))
}

async fn of_user(caller: &Caller, user: &str) -> Result<Vec<ConnectionReport>> {
    Ok(all(caller, None).await?.into_iter().filter(|it| it.user == user).collect())
}

pub(super) async fn list(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    view.list(all(&caller, vhost).await?, connection_renderer(&caller.api))
}

pub(super) async fn list_of_user(caller: Caller, Path(user): Path<String>, view: View) -> Result {
    view.list(of_user(&caller, &user).await?, connection_renderer(&caller.api))
}

pub(super) async fn get(caller: Caller, Path(name): Path<String>, view: View) -> JsonResult {
    view.one(connection_renderer(&caller.api)(&named(&caller, &name).await?, &view.columns))
}

pub(super) async fn close(
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    caller.change(closing(&named(&caller, &name).await?, &headers)).await
}

pub(super) async fn close_of_user(
    caller: Caller,
    Path(user): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    if user != caller.name {
        caller.must_be_administrator()?;
    }
    for connection in of_user(&caller, &user).await? {
        match caller.change(closing(&connection, &headers)).await {
            Err(error) if error.status != StatusCode::NOT_FOUND => return Err(error),
            _ => {}
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

fn closing(connection: &ConnectionReport, headers: &HeaderMap) -> Request {
    let reason = headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()));
    let reason = reason.unwrap_or("Closed via management plugin".into()).into();
    Request::CloseConnection { connection: connection.id, reason }
}

fn connection_renderer(api: &Arc<Api>) -> impl Fn(&ConnectionReport, &Columns) -> Value + use<> {
    let (api, rates) = (api.clone(), api.samples.objects());
    move |connection, columns| {
        let socket_info = api.node.host_stats.socket_info(connection.id);
        let is_websocket = socket_info.as_ref().is_some_and(|it| it.is_websocket);
        let via = socket_info.as_ref().and_then(|it| it.via.clone());
        let (local, tls) =
            (socket_info.as_ref().map(|it| it.local), socket_info.and_then(|it| it.tls));
        let (tls, properties) = (tls.as_deref(), connection.client_properties.view());
        let mut answer = object!(columns, {
            "name": api.node.connection_name(connection.id, connection.peer),
            "user_provided_name": given_name(connection),
            "node": via.as_deref().unwrap_or(&api.node.name),
            "type": if connection.id < ConnectionId::FIRST_LOCAL { "network" } else { "direct" },
            // RabbitMQ writes every version with dashes.
            "protocol": connection.protocol.replace('.', "-"),
            "state": if connection.is_blocked { "blocked" } else { "running" },
            "user": connection.user,
            "vhost": connection.vhost,
            "auth_mechanism": connection.mechanism,
            "client_properties": to_json(properties),
            "connected_at": connection.connected_at_ms,
            "host": local.map(|it| it.ip()),
            "port": local.map(|it| it.port()),
            "peer_host": connection.peer.ip(),
            "peer_port": connection.peer.port(),
            "websocket": is_websocket,
            "ssl": tls.is_some(),
            "ssl_protocol": tls.map(|it| &it.protocol),
            "ssl_cipher": tls.map(|it| &it.cipher),
            "peer_cert_subject": tls.map(|it| &it.peer_subject),
            "peer_cert_issuer": tls.map(|it| &it.peer_issuer),
            "channels": connection.channels.len(),
            "channel_max": connection.channel_max,
            "frame_max": connection.frame_max_bytes,
            "timeout": connection.heartbeat_s,
            "send_pend": connection.unsent_bytes,
            "user_who_performed_action": connection.user,
            "garbage_collection": placeholders::garbage_collection(),
        });
        add_client_id(&mut answer, columns, connection);
        placeholders::process(&mut answer, columns);
        let subject = Subject::Connection(connection.id);
        rates.add(&mut answer, columns, subject, &rates::octets(connection));
        answer
    }
}

fn channels_of(connections: impl IntoIterator<Item = ConnectionReport>) -> Vec<Channel> {
    let shared = connections.into_iter().map(Arc::new);
    shared.flat_map(|it| (0..it.channels.len()).map(move |index| (it.clone(), index))).collect()
}

pub(super) async fn channels(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    view.list(channels_of(all(&caller, vhost).await?), channel_renderer(&caller.api))
}

pub(super) async fn channels_of_one(
    caller: Caller,
    Path(name): Path<String>,
    view: View,
) -> Result {
    view.list(channels_of([named(&caller, &name).await?]), channel_renderer(&caller.api))
}

pub(super) async fn channel(caller: Caller, Path(name): Path<String>, view: View) -> JsonResult {
    let missing = || Error::no("channel", &name);
    let (of, number) =
        name.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).ok_or_else(missing)?;
    let number: u16 = number.parse().map_err(|_| missing())?;
    let connection = named(&caller, of).await?;
    let index =
        connection.channels.iter().position(|it| it.number == number).ok_or_else(missing)?;

    let scope = Scope { vhost: Some(connection.vhost.clone()), name: None };
    let mut consumers: Vec<ConsumerReport> = caller.ask(Request::Consumers(scope)).await?;
    consumers.retain(|it| (it.connection, it.channel) == (connection.id, number));
    let directory = Directory::new(std::slice::from_ref(&connection));
    let mut answer = channel_renderer(&caller.api)(&(connection.into(), index), &view.columns);
    answer["consumer_details"] =
        consumers.iter().map(|it| consumer(&caller.api.node, &directory, it)).collect();
    placeholders::extend(&mut answer, json!({"publishes": [], "deliveries": []}));
    view.one(answer)
}

fn channel_renderer(api: &Arc<Api>) -> impl Fn(&Channel, &Columns) -> Value + use<> {
    let (api, rates) = (api.clone(), api.samples.objects());
    move |(connection, index), columns| {
        let channel = &connection.channels[*index];
        let name = api.node.connection_name(connection.id, connection.peer);
        let subject = Subject::Channel(connection.id, channel.number);
        let mut answer = object!(columns, {
            "name": format!("{name} ({})", channel.number),
            "number": channel.number,
            "node": api.node.name,
            "state": "running",
            "user": connection.user,
            "vhost": connection.vhost,
            "connection_details": details(&name, connection.peer, given_name(connection)),
            "confirm": channel.confirms,
            "transactional": channel.transactional,
            "consumer_count": channel.consumers,
            "prefetch_count": channel.consumer_prefetch,
            "global_prefetch_count": channel.shared_prefetch,
            "messages_unacknowledged": channel.unacked_messages,
            "messages_unconfirmed": channel.unconfirmed_messages,
            "message_stats": rates.stats(subject, &rates::channel(channel)),
            "user_who_performed_action": connection.user,
        });
        // What an open transaction holds is not counted.
        if !channel.transactional {
            let none = object!(columns, {"messages_uncommitted": 0, "acks_uncommitted": 0,});
            placeholders::extend(&mut answer, none);
        }
        add_client_id(&mut answer, columns, connection);
        placeholders::channel(&mut answer, columns);
        answer
    }
}

/// The name that a client has given its connection.
fn given_name(connection: &ConnectionReport) -> Option<&str> {
    connection.client_properties.view().get("connection_name")?.as_str()
}

/// Only an MQTT client has one, whatever an AMQP client puts in its properties.
fn client_id(connection: &ConnectionReport) -> Option<&str> {
    let id = connection.client_properties.view().get("client_id")?.as_str();
    id.filter(|_| connection.protocol.starts_with("MQTT"))
}

fn add_client_id(answer: &mut Value, columns: &Columns, connection: &ConnectionReport) {
    if let Some(id) = client_id(connection).filter(|_| columns.wants("client_id")) {
        answer["client_id"] = id.into();
    }
}

fn details(name: &str, peer: SocketAddr, given_name: Option<&str>) -> Value {
    json!({"name": name, "peer_host": peer.ip(), "peer_port": peer.port(), "user_provided_name": given_name})
}

/// The connections that the caller may see, for the answers that refer to them.
#[derive(Default)]
pub(super) struct Directory(HashMap<ConnectionId, Known>);

struct Known {
    peer: SocketAddr,
    user: String,
    given_name: Option<String>,
    client_id: Option<String>,
    /// The channels that have a `global` prefetch, with that.
    shared_prefetches: Vec<(u16, u16)>,
}

impl Directory {
    pub async fn read(caller: &Caller, vhost: Option<String>) -> Result<Self> {
        Ok(Self::new(&all(caller, vhost.map(Path)).await?))
    }

    fn new(connections: &[ConnectionReport]) -> Self {
        let known = |it: &ConnectionReport| {
            let shared = it.channels.iter().map(|it| (it.number, it.shared_prefetch));
            Known {
                peer: it.peer,
                user: it.user.clone(),
                given_name: given_name(it).map(Into::into),
                client_id: client_id(it).map(Into::into),
                shared_prefetches: shared.filter(|&(_, count)| count > 0).collect(),
            }
        };
        Self(connections.iter().map(|it| (it.id, known(it))).collect())
    }

    pub fn name(&self, node: &NodeInfo, id: ConnectionId) -> Option<String> {
        Some(node.connection_name(id, self.0.get(&id)?.peer))
    }

    /// For an exclusive queue.
    pub fn owner(&self, node: &NodeInfo, id: ConnectionId) -> Option<Value> {
        let Known { peer, user, given_name, .. } = self.0.get(&id)?;
        let mut owner = details(&node.connection_name(id, *peer), *peer, given_name.as_deref());
        owner["user"] = json!(user);
        Some(owner)
    }
}

pub(super) async fn consumers(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let scope = in_vhost(vhost);
    let consumers = caller.ask(Request::Consumers(scope.clone())).await?;
    let directory = Directory::read(&caller, scope.vhost).await?;
    view.list(consumers, move |it, _| consumer(&caller.api.node, &directory, it))
}

pub(super) fn consumer(node: &NodeInfo, directory: &Directory, consumer: &ConsumerReport) -> Value {
    let connection = node.connection_name(consumer.connection, consumer.peer);
    let known = directory.0.get(&consumer.connection);
    let given_name = known.and_then(|it| it.given_name.as_deref());
    let mut channel =
        details(&format!("{connection} ({})", consumer.channel), consumer.peer, given_name);
    if let Some(known) = known {
        let shared = known.shared_prefetches.iter().find(|it| it.0 == consumer.channel);
        channel["global_prefetch_count"] = shared.map_or(0, |it| it.1).into();
        if let Some(id) = &known.client_id {
            channel["client_id"] = json!(id);
        }
    }
    channel["connection_name"] = connection.into();
    channel["node"] = json!(node.name);
    channel["number"] = consumer.channel.into();
    channel["user"] = json!(consumer.user);
    let arguments = to_json(consumer.arguments.view());
    let mut answer = json!({
        "consumer_tag": consumer.tag, "channel_details": channel, "arguments": arguments,
        "queue": {"vhost": consumer.vhost, "name": consumer.queue},
        "ack_required": !consumer.no_ack, "exclusive": consumer.exclusive,
        "active": consumer.is_active,
        "activity_status": if consumer.is_active { "up" } else { "waiting" },
        "prefetch_count": consumer.prefetch, "consumer_timeout": consumer.timeout_ms.unwrap_or(0),
        "messages_unacknowledged": consumer.unacked_messages,
    });
    if let Some(progress) = &consumer.stream {
        // The names are those that RabbitMQ gives the consumers of its stream protocol.
        answer["offset"] = progress.offset.into();
        answer["offset_lag"] = progress.lag.into();
    }
    answer
}
