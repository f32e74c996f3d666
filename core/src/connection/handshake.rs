//! Class `connection`: from the protocol header to an open vhost.

use alloc::format;
use alloc::string::String;

use super::heartbeat::Heartbeat;
use super::link::Capabilities;
use super::sasl::{MECHANISMS, Mechanism};
use super::{Connection, Context, Phase};
use crate::exception::{ReplyCode, Result, raise};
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
}

impl Connection {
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
            mechanisms: LongBytes(MECHANISMS.as_bytes()),
            locales: LongBytes(b"en_US"),
        };
        self.link.send(0, start);
        self.phase = Phase::AwaitStartOk;
    }

    /// Handles a method on channel 0. `payload` is its encoding.
    pub(super) fn handle_connection_method(
        &mut self,
        method: Method,
        payload: &[u8],
        cx: &mut Context,
    ) -> Result {
        match (self.phase, method) {
            (_, Method::ConnectionClose(_)) => {
                self.link.send(0, ConnectionCloseOk {});
                self.end(CloseReason::Requested, Phase::Draining, cx);
            }
            (Phase::AwaitStartOk, Method::ConnectionStartOk(it)) => self.log_in(it, payload, cx)?,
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

    fn log_in(&mut self, start_ok: ConnectionStartOk, payload: &[u8], cx: &mut Context) -> Result {
        self.link.capabilities = Capabilities::of(start_ok.client_properties);
        let Some(mechanism) = Mechanism::named(start_ok.mechanism) else {
            raise!(CommandInvalid, "unknown authentication mechanism '{}'", start_ok.mechanism);
        };
        let Some((user, password)) = mechanism.credentials(start_ok.response.0) else {
            raise!(SyntaxError, "the {} response is malformed", mechanism.name());
        };
        let in_frame = FRAME_HEADER_BYTES + (password.as_ptr().addr() - payload.as_ptr().addr());
        let start = self.parsed_bytes + in_frame as u64;
        cx.actions.push_back(Action::CheckPassword {
            connection: self.link.id,
            user: user.into(),
            password: Secret(password.into()),
            password_bytes: start..start + password.len() as u64,
            hash: cx
                .config
                .users
                .iter()
                .find(|it| it.name == user)
                .and_then(|it| it.password.clone()),
        });
        self.link.user = user.into();
        self.phase = Phase::AwaitPassword(mechanism);
        Ok(())
    }

    pub fn handle_password(&mut self, valid: bool, cx: &mut Context) {
        let Phase::AwaitPassword(mechanism) = self.phase else { return };
        let user = &*self.link.user;
        let is_remote = !self.link.peer.ip().to_canonical().is_loopback();
        if !valid {
            self.refuse(mechanism, format!("wrong name or password for user '{user}'"), cx);
        } else if is_remote && cx.config.loopback_users.iter().any(|name| name == user) {
            self.refuse(mechanism, format!("user '{user}' can only connect via localhost"), cx);
        } else {
            let Config { channel_max, frame_max_bytes: frame_max, heartbeat_s, .. } = cx.config;
            self.link.send(0, ConnectionTune { channel_max, frame_max, heartbeat: heartbeat_s });
            self.phase = Phase::AwaitTuneOk;
        }
    }

    /// The cause goes to the log alone, so that a refusal reveals nothing about the user.
    fn refuse(&mut self, mechanism: Mechanism, cause: String, cx: &mut Context) {
        let mut next = Phase::Draining;
        if self.link.capabilities.authentication_failure_close {
            let refusal = ReplyCode::AccessRefused.because(format_args!(
                "Login was refused using authentication mechanism {}. \
                 For details see the broker logfile.",
                mechanism.name()
            ));
            self.send_close(&refusal, MethodId::default());
            next = Phase::AwaitCloseOk;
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
        self.link.vhost = vhost;
        self.link.send(0, ConnectionOpenOk::default());
        self.phase = Phase::Open;
        cx.log(Event::ConnectionOpened {
            connection: self.link.id,
            peer: self.link.peer,
            user: (*self.link.user).into(),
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
