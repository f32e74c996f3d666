//! Class `connection`: from the protocol header to an open vhost.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;

use super::heartbeat::Heartbeat;
use super::sasl::Mechanism;
use super::state::{Capabilities, ConnectionState, SHOVEL_CAPABILITY};
use crate::access::Principal;
use crate::context::Context;
use crate::exception::{ReplyCode, Result, raise};
use crate::host::manage::LimitKind;
use crate::host::{Action, CloseReason, Config, Event, Secret};
use crate::session::connection_counts::ConnectionCounts;
use crate::session::login::TokenLogin;
use crate::session::{Proof, activity};
use crate::wire::*;

/// A name that is refused may be a token, so the log and events get too little of it to use.
const MAX_REFUSED_NAME_BYTES: usize = 64;

/// What the clients of the earlier AMQP 0-9 send. They speak the same methods.
const PROTOCOL_HEADER_0_9: &[u8; 8] = b"AMQP\x01\x01\x00\x09";
const MIN_FRAME_MAX_BYTES: u32 = 4096;

const CAPABILITIES: &[&str] = &[
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "authentication_failure_close",
    "per_consumer_qos",
    "connection.blocked",
    "consumer_priorities",
    "direct_reply_to",
];

/// Clients pick their behaviour by `product` and `version`, so those say RabbitMQ.
fn server_properties(Context { config, engine, .. }: &Context) -> OwnedTable {
    let capabilities: OwnedTable = CAPABILITIES.iter().map(|it| (it, Value::Bool(true))).collect();
    OwnedTable::new()
        .with("capabilities", Value::Table(capabilities.view()))
        .with("cluster_name", Value::text(engine.settings().broker_name()))
        .with("platform", Value::text(concat!("Leveret ", env!("CARGO_PKG_VERSION"))))
        .with("product", Value::text("RabbitMQ"))
        .with("version", Value::text(&config.reported_version))
        .with("leveret_version", Value::text(env!("CARGO_PKG_VERSION")))
        .with(SHOVEL_CAPABILITY, Value::Bool(true))
}

/// What the handshake needs next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    ProtocolHeader,
    StartOk,
    /// The host's answer.
    PasswordCheck,
    TuneOk,
    Open,
}

/// How the handshake goes on.
#[derive(Debug)]
pub(super) enum Step {
    Await(Awaited),
    Opened,
    Refuse { reason: CloseReason, has_sent_close: bool },
}

pub(super) fn handle_method(
    awaited: Awaited,
    method: Method,
    state: &mut ConnectionState,
    counts: &mut ConnectionCounts,
    cx: &mut Context,
) -> Result<Step> {
    match (awaited, method) {
        (Awaited::StartOk, Method::ConnectionStartOk(it)) => log_in(it, state, cx),
        (Awaited::TuneOk, Method::ConnectionTuneOk(it)) => tune(it, state, cx),
        (Awaited::Open, Method::ConnectionOpen(it)) => open(it, state, counts, cx),
        _ => raise!(CommandInvalid, "unexpected '{}' during the handshake", method.name()),
    }
}

pub(super) fn greet(header: &[u8; 8], state: &mut ConnectionState, cx: &Context) -> Step {
    if header != PROTOCOL_HEADER && header != PROTOCOL_HEADER_0_9 {
        state.output.frames().extend_from_slice(PROTOCOL_HEADER);
        return Step::Refuse { reason: CloseReason::WrongProtocol, has_sent_close: false };
    }
    let properties = server_properties(cx);
    let start = ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: properties.view(),
        mechanisms: LongBytes(Mechanism::offer(!state.login.certified_names.is_empty()).as_bytes()),
        locales: LongBytes(b"en_US"),
    };
    state.send(0, start);
    Step::Await(Awaited::StartOk)
}

fn log_in(
    start_ok: ConnectionStartOk,
    state: &mut ConnectionState,
    cx: &mut Context,
) -> Result<Step> {
    state.capabilities = Capabilities::of(start_ok.client_properties);
    let Some(mechanism) = Mechanism::named(start_ok.mechanism) else {
        raise!(CommandInvalid, "unknown authentication mechanism '{}'", start_ok.mechanism);
    };
    let login = Rc::make_mut(&mut state.login);
    (login.mechanism, login.client_properties) =
        (mechanism.name(), start_ok.client_properties.to_owned());
    if login.is_local {
        return Ok(offer_tuning(state, cx));
    } else if mechanism == Mechanism::External {
        let certified = login.certified_user(cx.engine.settings());
        login.user = certified.clone().unwrap_or_default();
        return Ok(match (certified, cx.engine.settings().user(&login.user)) {
            (None, _) => refuse("EXTERNAL needs a verified client certificate".into(), state, cx),
            (Some(user), None) => {
                let cause = format!("the certificate names the unknown user '{user}'");
                refuse(cause, state, cx)
            }
            _ => offer_tuning(state, cx),
        });
    }
    let Some((user, password)) = mechanism.credentials(start_ok.response.0) else {
        raise!(SyntaxError, "the {} response is malformed", mechanism.name());
    };
    cx.actions.push(Action::CheckPassword {
        connection: state.id,
        peer: login.peer,
        user: user.into(),
        password: Secret(password.into()),
        hash: cx.engine.settings().user(user).and_then(|it| it.password.clone()),
    });
    login.user = user.into();
    Ok(Step::Await(Awaited::PasswordCheck))
}

pub(super) fn handle_proof(proof: Proof, state: &mut ConnectionState, cx: &mut Context) -> Step {
    if matches!(proof, Proof::Password { valid: true }) {
        return offer_tuning(state, cx);
    }
    let user = &mut Rc::make_mut(&mut state.login).user;
    *user = user[..user.floor_char_boundary(MAX_REFUSED_NAME_BYTES)].into();
    let cause = match proof {
        Proof::Password { .. } => format!("wrong name or password for user '{}'", state.login.user),
        Proof::Token(outcome) => match outcome.and_then(|it| Ok(TokenLogin::new(it, cx.now)?)) {
            Ok(token) => {
                Rc::make_mut(&mut state.login).user = (*token.bearer.token.user).into();
                state.token = Some(token.into());
                return offer_tuning(state, cx);
            }
            Err(cause) => format!("the token is refused: {cause}"),
        },
    };
    refuse(cause, state, cx)
}

/// Goes on with a client that has proved who it is.
fn offer_tuning(state: &mut ConnectionState, cx: &mut Context) -> Step {
    let user = &*state.login.user;
    if !state.login.is_local && cx.config.loopback_users.iter().any(|name| name == user) {
        if state.capabilities.link {
            return refuse(format!("a link cannot log in as user '{user}'"), state, cx);
        } else if state.login.is_remote {
            return refuse(format!("user '{user}' can only connect via localhost"), state, cx);
        }
    }
    activity::note_login(&state.login, None, &mut cx.engine);
    let Config { channel_max, frame_max_bytes: frame_max, heartbeat_s, .. } = cx.config;
    state.send(0, ConnectionTune { channel_max, frame_max, heartbeat: heartbeat_s });
    Step::Await(Awaited::TuneOk)
}

/// The cause goes to the log alone, so that a refusal reveals nothing about the user.
fn refuse(cause: String, state: &mut ConnectionState, cx: &mut Context) -> Step {
    activity::note_login(&state.login, Some(&cause), &mut cx.engine);
    let has_sent_close = state.capabilities.authentication_failure_close;
    if has_sent_close {
        let refusal = ReplyCode::AccessRefused.because(format_args!(
            "Login was refused using authentication mechanism {}. \
                 For details see the broker logfile.",
            state.login.mechanism
        ));
        state.send_close(&refusal, MethodId::default());
    }
    Step::Refuse { reason: CloseReason::LoginRefused(cause), has_sent_close }
}

fn tune(tune: ConnectionTuneOk, state: &mut ConnectionState, cx: &Context) -> Result<Step> {
    state.channel_max = negotiate("channel_max", tune.channel_max, cx.config.channel_max)?;
    let frame_max = negotiate("frame_max", tune.frame_max, cx.config.frame_max_bytes)?;
    if frame_max < MIN_FRAME_MAX_BYTES {
        raise!(
            NotAllowed,
            "negotiated frame_max = {frame_max} is lower than the minimum allowed value \
                 ({MIN_FRAME_MAX_BYTES})"
        );
    }
    state.frame_max_bytes = frame_max as usize;
    state.heartbeat = Heartbeat::new(tune.heartbeat, cx.now.monotonic_ms);
    Ok(Step::Await(Awaited::Open))
}

fn open(
    open: ConnectionOpen,
    state: &mut ConnectionState,
    counts: &mut ConnectionCounts,
    cx: &mut Context,
) -> Result<Step> {
    let Some(vhost) = cx.engine.topology().find_vhost(open.vhost) else {
        raise!(NotAllowed, "vhost {} not found", open.vhost);
    };
    Rc::make_mut(&mut state.login).vhost = open.vhost.into();
    let (login, settings) = (&state.login, cx.engine.settings());
    let (user, name) = (&*login.user, open.vhost);
    if !state.is_admitted(settings) {
        raise!(NotAllowed, "access to vhost '{name}' refused for user '{user}'");
    } else if let Some(limit) = counts.reached_limit(LimitKind::VhostConnections, login, settings) {
        raise!(
            NotAllowed,
            "access to vhost '{name}' refused for user '{user}': connection limit ({limit}) is reached"
        );
    } else if let Some(limit) = counts.reached_limit(LimitKind::UserConnections, login, settings) {
        raise!(
            NotAllowed,
            "connection refused for user '{user}': user connection limit ({limit}) is reached"
        );
    }
    counts.add(LimitKind::VhostConnections, login);
    counts.add(LimitKind::UserConnections, login);
    cx.totals.connections_opened += 1;
    state.principal = Principal::new(vhost, state.grant(&mut cx.engine), Some(state.id));
    state.send(0, ConnectionOpenOk::default());
    activity::note_connection("connection.created", &state.login, &mut cx.engine);
    cx.actions.log(Event::ConnectionOpened {
        client_id: None,
        connection: state.id,
        peer: state.login.peer,
        user: (*state.login.user).into(),
        vhost: open.vhost.into(),
    });
    Ok(Step::Opened)
}

/// A client that asks for 0 has no limit of its own, and gets the offer.
fn negotiate<T>(name: &str, asked: T, offered: T) -> Result<T>
where
    T: Copy + Default + Ord + core::fmt::Display,
{
    if asked > offered {
        raise!(
            NotAllowed,
            "negotiated {name} = {asked} is higher than the maximum allowed value ({offered})"
        );
    }
    Ok(if asked == T::default() { offered } else { asked })
}
