//! Class `connection`: from the protocol header to an open vhost.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;

use super::heartbeat::Heartbeat;
use super::link::{Capabilities, SHOVEL_CAPABILITY};
use super::sasl::Mechanism;
use super::{Connection, Context, Phase};
use crate::exception::{ReplyCode, Result, raise};
use crate::host::manage::LimitKind;
use crate::host::{Action, CloseReason, Config, Event, Secret};
use crate::wire::*;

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
fn server_properties(config: &Config) -> OwnedTable {
    let capabilities: OwnedTable = CAPABILITIES.iter().map(|it| (it, Value::Bool(true))).collect();
    OwnedTable::new()
        .with("capabilities", Value::Table(capabilities.view()))
        .with("cluster_name", Value::text("leveret"))
        .with("platform", Value::text(concat!("Leveret ", env!("CARGO_PKG_VERSION"))))
        .with("product", Value::text("RabbitMQ"))
        .with("version", Value::text(&config.reported_version))
        .with("leveret_version", Value::text(env!("CARGO_PKG_VERSION")))
        .with(SHOVEL_CAPABILITY, Value::Bool(true))
}

impl Connection {
    pub fn certify(&mut self, user: &str) {
        if matches!(self.phase, Phase::AwaitHeader) {
            Rc::make_mut(&mut self.link.login).certify(user);
        }
    }

    pub(super) fn greet(&mut self, header: &[u8; 8], cx: &mut Context) {
        if header != PROTOCOL_HEADER && header != PROTOCOL_HEADER_0_9 {
            self.link.output.frames().extend_from_slice(PROTOCOL_HEADER);
            return self.end(CloseReason::WrongProtocol, Phase::Draining, cx);
        }
        let properties = server_properties(&cx.config);
        let start = ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.view(),
            mechanisms: LongBytes(
                Mechanism::offer(!self.link.login.certified_names.is_empty()).as_bytes(),
            ),
            locales: LongBytes(b"en_US"),
        };
        self.link.send(0, start);
        self.phase = Phase::AwaitStartOk;
    }

    /// Handles a method on channel 0.
    pub(super) fn handle_connection_method(&mut self, method: Method, cx: &mut Context) -> Result {
        match (self.phase, method) {
            (_, Method::ConnectionClose(_)) => {
                self.link.send(0, ConnectionCloseOk {});
                self.end(CloseReason::Requested, Phase::Closing, cx);
            }
            (Phase::AwaitStartOk, Method::ConnectionStartOk(it)) => self.log_in(it, cx)?,
            (Phase::AwaitTuneOk, Method::ConnectionTuneOk(it)) => self.tune(it, cx)?,
            (Phase::AwaitOpen, Method::ConnectionOpen(it)) => self.open(it, cx)?,
            (Phase::Open, Method::ConnectionUpdateSecret(_)) => {
                // A password is checked once, at login, and does not expire.
                self.link.send(0, ConnectionUpdateSecretOk {});
            }
            (Phase::Open, _) => {
                raise!(ChannelError, "unexpected method in connection state running")
            }
            _ => raise!(CommandInvalid, "unexpected '{}' during the handshake", method.name()),
        }
        Ok(())
    }

    fn log_in(&mut self, start_ok: ConnectionStartOk, cx: &mut Context) -> Result {
        self.link.capabilities = Capabilities::of(start_ok.client_properties);
        let Some(mechanism) = Mechanism::named(start_ok.mechanism) else {
            raise!(CommandInvalid, "unknown authentication mechanism '{}'", start_ok.mechanism);
        };
        let login = Rc::make_mut(&mut self.link.login);
        (login.mechanism, login.client_properties) =
            (mechanism, start_ok.client_properties.to_owned());
        if mechanism == Mechanism::External {
            let certified = login.certified_user(&cx.vhosts.settings);
            login.user = certified.clone().unwrap_or_default();
            match (certified, cx.vhosts.settings.user(&login.user)) {
                (None, _) => self.refuse("EXTERNAL needs a verified client certificate".into(), cx),
                (Some(user), None) => {
                    let cause = format!("the certificate names the unknown user '{user}'");
                    self.refuse(cause, cx)
                }
                _ => self.welcome(cx),
            }
            return Ok(());
        }
        let Some((user, password)) = mechanism.credentials(start_ok.response.0) else {
            raise!(SyntaxError, "the {} response is malformed", mechanism.name());
        };
        cx.actions.push_back(Action::CheckPassword {
            connection: self.link.id,
            user: user.into(),
            password: Secret(password.into()),

            hash: cx.vhosts.settings.user(user).and_then(|it| it.password.clone()),
        });
        login.user = user.into();
        self.phase = Phase::AwaitPassword;
        Ok(())
    }

    pub fn handle_password(&mut self, valid: bool, cx: &mut Context) {
        match (self.phase, valid) {
            (Phase::AwaitPassword, true) => self.welcome(cx),
            (Phase::AwaitPassword, false) => self
                .refuse(format!("wrong name or password for user '{}'", self.link.login.user), cx),
            _ => {}
        }
    }

    /// Goes on with a client that has proved who it is.
    fn welcome(&mut self, cx: &mut Context) {
        let user = &*self.link.login.user;
        let is_remote = !self.link.login.peer.ip().to_canonical().is_loopback();
        if is_remote && cx.config.loopback_users.iter().any(|name| name == user) {
            return self.refuse(format!("user '{user}' can only connect via localhost"), cx);
        }
        let Config { channel_max, frame_max_bytes: frame_max, heartbeat_s, .. } = cx.config;
        self.link.send(0, ConnectionTune { channel_max, frame_max, heartbeat: heartbeat_s });
        self.phase = Phase::AwaitTuneOk;
    }

    /// The cause goes to the log alone, so that a refusal reveals nothing about the user.
    fn refuse(&mut self, cause: String, cx: &mut Context) {
        let mut next = Phase::Draining;
        if self.link.capabilities.authentication_failure_close {
            let refusal = ReplyCode::AccessRefused.because(format_args!(
                "Login was refused using authentication mechanism {}. \
                 For details see the broker logfile.",
                self.link.login.mechanism.name()
            ));
            self.send_close(&refusal, MethodId::default());
            next = Phase::Closing;
        }
        self.end(CloseReason::LoginRefused(cause), next, cx);
    }

    fn tune(&mut self, tune: ConnectionTuneOk, cx: &Context) -> Result {
        self.link.channel_max = negotiate("channel_max", tune.channel_max, cx.config.channel_max)?;
        let frame_max = negotiate("frame_max", tune.frame_max, cx.config.frame_max_bytes)?;
        if frame_max < MIN_FRAME_MAX_BYTES {
            raise!(
                NotAllowed,
                "negotiated frame_max = {frame_max} is lower than the minimum allowed value \
                 ({MIN_FRAME_MAX_BYTES})"
            );
        }
        self.link.frame_max_bytes = frame_max as usize;
        self.heartbeat = Heartbeat::new(tune.heartbeat, cx.now.monotonic_ms);
        self.phase = Phase::AwaitOpen;
        Ok(())
    }

    fn open(&mut self, open: ConnectionOpen, cx: &mut Context) -> Result {
        let Some(vhost) = cx.vhosts.find_vhost(open.vhost) else {
            raise!(NotAllowed, "vhost {} not found", open.vhost);
        };
        Rc::make_mut(&mut self.link.login).vhost = open.vhost.into();
        let (login, settings) = (&self.link.login, &mut cx.vhosts.settings);
        let (user, name) = (&*login.user, open.vhost);
        if !settings.admits(user, name) {
            raise!(NotAllowed, "access to vhost '{name}' refused for user '{user}'");
        } else if let Some(limit) =
            cx.census.reached_limit(LimitKind::VhostConnections, login, settings)
        {
            raise!(
                NotAllowed,
                "access to vhost '{name}' refused for user '{user}': connection limit ({limit}) is reached"
            );
        } else if let Some(limit) =
            cx.census.reached_limit(LimitKind::UserConnections, login, settings)
        {
            raise!(
                NotAllowed,
                "connection refused for user '{user}': user connection limit ({limit}) is reached"
            );
        }
        cx.census.add(LimitKind::VhostConnections, login);
        cx.census.add(LimitKind::UserConnections, login);
        cx.totals.connections_opened += 1;
        (self.link.vhost, self.link.grant) = (vhost, settings.grant(user, name));
        self.link.send(0, ConnectionOpenOk::default());
        self.phase = Phase::Open;
        cx.log(Event::ConnectionOpened {
            connection: self.link.id,
            peer: self.link.login.peer,
            user: (*self.link.login.user).into(),
            vhost: open.vhost.into(),
        });
        Ok(())
    }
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
