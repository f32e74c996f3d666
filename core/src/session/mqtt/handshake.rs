//! From a CONNECT to a client that has proved who it is.

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;

use super::peer::Peer;
use super::record::{NEVER_EXPIRES, Will};
use super::window::MAX_IN_FLIGHT;
use crate::context::Context;
use crate::host::{Action, Secret};
use crate::mqtt::{Connect, Property, Reader, Reason, Result, Version};
use crate::session::login::TokenLogin;
use crate::session::{Proof, activity};
use crate::wire::{OwnedTable, Value};

/// A name that is refused may be a token, so the log and events get too little of it to use.
const MAX_REFUSED_NAME_BYTES: usize = 64;
const MAX_CLIENT_ID_BYTES: usize = 1024;

/// What a client asks for.
#[derive(Debug)]
pub(super) struct Request {
    pub client_id: Rc<str>,
    pub is_id_assigned: bool,
    pub is_clean: bool,
    pub expiry_s: u32,
    pub keep_alive_s: u16,
    pub max_in_flight: u16,
    pub will: Option<Will>,
    pub token: Option<Box<TokenLogin>>,
}

pub(super) enum Login {
    /// The host has been asked.
    Checking,
    Proved,
    /// For this cause, which goes to the log alone.
    Refused(String),
}

pub(super) fn handle_connect(
    mut reader: Reader,
    peer: &mut Peer,
    cx: &mut Context,
) -> Result<(Request, Login)> {
    peer.version = Version::read(&mut reader)?;
    if let Some(max_bytes) = Connect::max_packet_bytes(reader, peer.version) {
        peer.max_packet_bytes = peer.max_packet_bytes.min(max_bytes);
    }
    let connect = Connect::parse(reader, peer.version)?;
    let number = |property| connect.properties.number(property);
    let client_id = match (connect.client_id, peer.version, connect.is_clean) {
        ("", Version::V5, _) | ("", Version::V3_1_1, true) => cx.random.unique_name("auto-").into(),
        ("", ..) => return Err(Reason::ClientIdNotValid.because("this client must give an id")),
        (id, ..) if id.len() > MAX_CLIENT_ID_BYTES => {
            return Err(Reason::ClientIdNotValid.because(format_args!(
                "a client id may have at most {MAX_CLIENT_ID_BYTES} bytes"
            )));
        }
        (id, ..) => Rc::<str>::from(id),
    };
    let names = ["client_id", "connection_name"].map(|key| (key, Value::text(&client_id)));
    peer.login.client_properties = OwnedTable::from_iter(names);
    let request = Request {
        is_id_assigned: connect.client_id.is_empty(),
        is_clean: connect.is_clean,
        expiry_s: match peer.version == Version::V5 || connect.is_clean {
            true => number(Property::SessionExpiry).unwrap_or(0),
            false => NEVER_EXPIRES,
        },
        keep_alive_s: connect.keep_alive_s,
        max_in_flight: number(Property::ReceiveMaximum)
            .map_or(u16::MAX, |it| it as u16)
            .min(MAX_IN_FLIGHT),
        will: connect.will.map(Will::of),
        token: None,
        client_id,
    };
    Ok((request, log_in(connect, peer, cx)))
}

fn log_in(connect: Connect, peer: &mut Peer, cx: &mut Context) -> Login {
    let (login, settings, name) =
        (&mut peer.login, cx.engine.settings(), connect.user.unwrap_or_default());
    let default_vhost = cx.config.vhosts.first().map_or("/", String::as_str);
    let (vhost, user) = name
        .rsplit_once(':')
        .filter(|_| settings.user(name).is_none())
        .unwrap_or((default_vhost, name));
    (login.vhost, login.user) = (vhost.into(), user.into());
    let password = connect.password.filter(|it| !it.is_empty());
    if let Some(password) = password {
        login.mechanism = "PLAIN";
        cx.actions.push(Action::CheckPassword {
            connection: peer.id,
            peer: login.peer,
            user: user.into(),
            password: Secret(password.into()),
            hash: settings.user(user).and_then(|it| it.password.clone()),
        });
        return Login::Checking;
    }
    let (mechanism, known) = match login.certified_user(settings) {
        Some(certified) => ("EXTERNAL", Some(certified)),
        None => ("ANONYMOUS", cx.config.mqtt_anonymous_user.as_deref().map(Box::from)),
    };
    login.mechanism = mechanism;
    match known.filter(|it| user.is_empty() || **it == *user) {
        Some(known) if settings.user(&known).is_some() => {
            login.user = known;
            admit(peer, cx)
        }
        Some(unknown) => refuse(
            |_| {
                format!("the certificate or mqtt_anonymous_user names the unknown user '{unknown}'")
            },
            peer,
            cx,
        ),
        None if user.is_empty() => {
            refuse(|_| "there is no user name, and no anonymous login".into(), peer, cx)
        }
        None => refuse(|user| format!("there is no password for user '{user}'"), peer, cx),
    }
}

pub(super) fn handle_proof(
    proof: Proof,
    request: &mut Request,
    peer: &mut Peer,
    cx: &mut Context,
) -> Login {
    match proof {
        Proof::Password { valid: true } => admit(peer, cx),
        Proof::Password { .. } => {
            refuse(|user| format!("wrong name or password for user '{user}'"), peer, cx)
        }
        Proof::Token(outcome) => match outcome.and_then(|it| Ok(TokenLogin::new(it, cx.now)?)) {
            Ok(token) => {
                peer.login.user = (*token.bearer.token.user).into();
                request.token = Some(token.into());
                admit(peer, cx)
            }
            Err(cause) => refuse(|_| format!("the token is refused: {cause}"), peer, cx),
        },
    }
}

fn admit(peer: &mut Peer, cx: &mut Context) -> Login {
    if peer.login.is_remote && cx.config.loopback_users.iter().any(|it| **it == *peer.login.user) {
        return refuse(|user| format!("user '{user}' can only connect via localhost"), peer, cx);
    }
    activity::note_login(&peer.login, None, &mut cx.engine);
    Login::Proved
}

fn refuse(explain: impl FnOnce(&str) -> String, peer: &mut Peer, cx: &mut Context) -> Login {
    let user = &mut peer.login.user;
    *user = user[..user.floor_char_boundary(MAX_REFUSED_NAME_BYTES)].into();
    let cause = explain(user);
    activity::note_login(&peer.login, Some(&cause), &mut cx.engine);
    Login::Refused(cause)
}
