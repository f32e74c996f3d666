//! A client's handshake, as a `connect` step.

use std::net::SocketAddr;

use leveret_core::manage::Token;
use leveret_core::recording::checkpoint::ConnectionState;
use leveret_core::wire::{
    ConnectionStartOk, Frame, FrameKind, Method, PROTOCOL_HEADER, Table, Value,
};
use leveret_core::{Config, Now};

use super::frames::Sent;
use super::methods::text;
use super::tape::Stream;
use crate::scenario::Op;
use crate::scenario::definitions::vhost_field;
use crate::scenario::op::{CAPABILITIES, Connect, Greeting, SHOVEL_CAPABILITY, UpdateSecret};

const OLDER_HEADER: &[u8] = b"AMQP\x01\x01\x00\x09";
const PARTS: u8 = 4;

/// Also returns where the handshake ends, or where the client left its usual course.
pub(super) fn connect(stream: &Stream, config: &Config) -> (Connect, usize) {
    let mut op = Connect {
        certified: stream.certified.as_ref().map(text),
        handshake: Some(0),
        ..from(stream.peer)
    };
    if stream.sent.starts_with(OLDER_HEADER) {
        op.greeting = Greeting::Older;
    } else if !stream.sent.starts_with(PROTOCOL_HEADER) {
        return (op, 0);
    }
    let (mut parts, mut end) = (1, PROTOCOL_HEADER.len());
    while let Ok(Some(frame @ Frame { kind: FrameKind::Method, channel: 0, .. })) =
        Frame::parse(&stream.sent[end..], usize::MAX)
    {
        match (parts, Method::decode(frame.payload)) {
            (1, Ok(Method::ConnectionStartOk(it))) => add_login(&mut op, it),
            (2, Ok(Method::ConnectionTuneOk(it))) => {
                add_tuning(&mut op, (it.channel_max, it.frame_max, it.heartbeat), config);
            }
            (3, Ok(Method::ConnectionOpen(it))) => op.vhost = vhost_field(it.vhost),
            _ => break,
        }
        (parts, end) = (parts + 1, end + frame.size_bytes());
    }
    (Connect { handshake: (parts < PARTS).then_some(parts), ..op }, end)
}

/// As [`connect`], for a connection that was open at a checkpoint.
pub(super) fn resumed(it: &ConnectionState, config: &Config) -> (Connect, usize) {
    let mut op = Connect { vhost: vhost_field(&it.vhost), ..from(it.peer) };
    add_user(&mut op, it.user.as_bytes());
    add_client_properties(&mut op, it.client_properties.view());
    add_tuning(&mut op, (it.channel_max, it.frame_max_bytes as u32, it.heartbeat_s), config);
    if it.mechanism == "EXTERNAL" {
        (op.mechanism, op.certified) = (Some(it.mechanism.clone()), Some(text(&it.user)));
    }
    (op, PROTOCOL_HEADER.len())
}

/// A token of which the host would say the same at this time.
pub(super) fn token(outcome: Result<&Token, &String>, now: Now) -> UpdateSecret {
    let it = match outcome {
        Ok(token) => token,
        Err(cause) => {
            let cause = Some(text(cause));
            return UpdateSecret {
                token: Some(0),
                wrong_password: true,
                cause,
                ..Default::default()
            };
        }
    };
    UpdateSecret {
        user: Some(text(&it.user)),
        token: Some(it.expires_at_ms.saturating_sub(now.wall_ms)),
        scopes: it.scopes.iter().map(text).collect(),
        ..Default::default()
    }
}

/// A recording has no secrets, so the login and each `update-secret` get one that the host judges
/// as it did. Only a token is ever checked again.
pub(super) fn add_secrets(checks: &[UpdateSecret], connect: &mut Connect, sent: &mut [Sent]) {
    let Some((UpdateSecret { user, token, scopes, wrong_password, .. }, later)) =
        checks.split_first()
    else {
        return;
    };
    (connect.token, connect.scopes, connect.wrong_password) =
        (*token, scopes.clone(), *wrong_password);
    user.iter().for_each(|user| add_user(connect, user.as_bytes()));
    let updates = sent.iter_mut().filter(|it| matches!(it.op, Op::UpdateSecret(_)));
    updates.zip(later).for_each(|(sent, check)| sent.op = check.clone().into());
}

fn from(peer: SocketAddr) -> Connect {
    Connect { address: Some(peer.to_string()), ..Connect::default() }
}

fn add_tuning(
    op: &mut Connect,
    (channel_max, frame_max, heartbeat): (u16, u32, u16),
    config: &Config,
) {
    op.channel_max = Some(channel_max).filter(|&it| it != config.channel_max);
    op.frame_max = Some(frame_max).filter(|&it| it != config.frame_max_bytes);
    op.heartbeat = heartbeat;
}

fn add_user(op: &mut Connect, user: &[u8]) {
    op.user = Some(text(user)).filter(|it| it != "guest");
}

fn add_client_properties(op: &mut Connect, properties: Table<'_>) {
    let has = |name: &str| match properties.get("capabilities") {
        Some(Value::Table(it)) => it.get(name) == Some(Value::Bool(true)),
        _ => false,
    };
    op.lacks = CAPABILITIES.into_iter().filter(|it| !has(it)).map(String::from).collect();
    if op.lacks.len() == CAPABILITIES.len() {
        (op.no_capabilities, op.lacks) = (true, Vec::new());
    }
    op.shovel = has(SHOVEL_CAPABILITY);
    op.name = properties.get("connection_name").and_then(|it| it.as_str()).map(text);
}

fn add_login(op: &mut Connect, login: ConnectionStartOk<'_>) {
    add_client_properties(op, login.client_properties);
    let response = login.response.0;
    op.amqplain = login.mechanism == "AMQPLAIN";
    let user = match login.mechanism {
        "PLAIN" => Vec::from_iter(response.splitn(3, |&it| it == 0)).get(1..3).map(|it| it[0]),
        "AMQPLAIN" => Table::parse(response)
            .ok()
            .and_then(|it| it.get("PASSWORD").and(it.get("LOGIN")?.as_str().map(str::as_bytes))),
        other => return op.mechanism = Some(other.into()),
    };
    op.garbled = user.is_none();
    user.into_iter().for_each(|user| add_user(op, user));
}
